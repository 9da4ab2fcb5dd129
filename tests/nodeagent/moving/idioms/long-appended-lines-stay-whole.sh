#!/bin/bash
# The log has no name, so no node can open it and the lines must travel.
exec 3>> log 4< log; rm log
for letter in a b c; do
    line=$(head -c 20000 /dev/zero | tr '\0' $letter)
    ./heavy run perl -e 'syswrite STDOUT, "$ARGV[0]\n" for 1..100' "$line" >&3 &
done
wait
awk '{ seen[$0]++ } END { for (line in seen) print length(line), seen[line] }' <&4
./heavy run printf unfinished >&3; cat <&4
