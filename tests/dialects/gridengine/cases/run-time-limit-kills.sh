#!/bin/bash
. "$CASES/lib"
script job.sh 'echo begun' 'sleep 60' 'echo survived'
submit a -o out -l h_rt=0:0:1 job.sh
finish $a
show out
account $a failed exit_status
