#!/bin/bash
. "$CASES/lib"
script job.sh true
submit a -h -t 1-20 job.sh
for tasks in 1-7:2 1-3 90-99 9-20; do try "qdel \$a.$tasks"; done
try 'qdel $a'
try 'qdel 0'
try 'qdel 1x'
try 'qdel -t 1'
