#!/bin/sh
. "$CASES/waits"
./heavy append beats first
for signal in TERM KILL; do
    for delay in 0 0.001 0.002 0.005 0.01; do
        ./heavy beat beats &
        sleep $delay  # It spreads the kills over the steps of a start.
        kill -$signal $!; wait $!; printf '%s ' $?
    done
    echo
done
# A start that was still on its way has arrived once later ones have run in every slot.
for slot in 1 2 3 4 5 6; do ./heavy; done
ends beats && echo "none runs"
