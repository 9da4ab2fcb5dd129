#!/bin/sh
# Small writes to a pipe are atomic, also when a slow reader lets it fill.
{
    for tag in a b c d; do ./heavy count "$tag-with-a-line-of-some-length" 20000 & done
    wait
} | (./gauge full; dd bs=512 status=none) |
    awk 'NF != 2 || $2 != ++seen[$1] { bad++ } END { print NR, "lines,", bad + 0, "torn" }'
