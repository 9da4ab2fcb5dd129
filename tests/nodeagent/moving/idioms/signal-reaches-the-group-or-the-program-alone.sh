#!/bin/bash
. "$CASES/waits"
set -m
./heavy run sh -c 'trap : USR1; ./heavy trap USR1 append ready x pause & wait; wait' &
eventually test -e ready
kill -USR1 -- -$!; wait
./heavy run sh -c './heavy append started x await go append survived x & wait' &
eventually test -e started
kill $!; wait $!; echo "status $?"
touch go; eventually test -e survived && echo "its child lives on"
