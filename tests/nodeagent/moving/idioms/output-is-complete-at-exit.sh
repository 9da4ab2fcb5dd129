#!/bin/sh
for i in $(seq 30); do
    ./heavy bytes 300000 > out
    wc -c < out
done | uniq -c
{ ./heavy bytes 200000; echo; echo after; } | (./gauge full; tail -n 1)
