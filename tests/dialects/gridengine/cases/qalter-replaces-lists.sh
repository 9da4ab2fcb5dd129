#!/bin/bash
. "$CASES/lib"
script job.sh 'echo "A=$A B=$B $*"'
submit a -h -o out -v A=1,B=2 -l h_rt=50,mem_free=1M job.sh old
qalter -v A=3 -l h_rt=70 $a -- new >/dev/null
detail $a 'hard resource_list'
qrls $a >/dev/null; finish $a
show out
