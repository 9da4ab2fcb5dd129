#!/bin/bash
. "$CASES/lib"
script job.sh true
for range in 1:4 5-2 1,3 1-4:2,7 1-3x; do try "qsub -h -t $range job.sh"; done
try 'qsub -h -t 1-4 -tc x job.sh'
