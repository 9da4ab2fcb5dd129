#!/bin/bash
spin='1 until (times)[0] + (times)[1] >= 0.3'
TIMEFORMAT='%U %S'
{ time ./heavy run perl -e "$spin"; } 2> direct
{ time sh -c '(./heavy run perl -e "$0"; true); true' "$spin"; } 2> nested
awk '{ print FILENAME, ($1 + $2 >= 0.25) }' direct nested
