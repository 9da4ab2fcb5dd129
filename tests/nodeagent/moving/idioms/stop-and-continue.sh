#!/bin/sh
. "$CASES/waits"
./heavy beat beats &
eventually test -s beats
kill -STOP $!
eventually is_stopped beats && echo stopped
size=$(wc -c < beats)
kill -CONT $!
eventually is_longer beats $size && echo continued
kill $!; wait $!; echo "status $?"
