#!/bin/bash
set -m
./heavy say before raise STOP say after &
wait $!; echo "stopped: $?"
kill -CONT $!; wait -f $!; echo end
