#!/bin/bash
seq 20000 | { ./heavy cat > a <&0 & ./heavy cat > b <&0 & wait; }
cat a b | wc -c
seq 6 | {
    ./heavy line 0 append first x await second line 0 <&0 &
    ./heavy await first line 0 append second x <&0
    wait; cat
} | sort
