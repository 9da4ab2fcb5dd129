#!/bin/sh
. "$CASES/waits"
# The program holds the loop's pipe while the shell goes on reading it.
seq 6 | {
    exec 3<&0
    while read -r n; do
        ./heavy append started.$n x await go say "item $n" <&3 &
        eventually test -e started.$n
    done
    touch go
    wait
} | sort
