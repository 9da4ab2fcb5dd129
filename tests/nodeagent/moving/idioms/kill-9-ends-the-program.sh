#!/bin/sh
. "$CASES/waits"
./heavy beat beats &
eventually test -s beats
kill -0 $! && echo alive
kill -KILL $!; wait $!; echo "status $?"
ends beats && echo "it runs no more"
