#!/bin/bash
. "$CASES/lib"
script job.sh 'echo start $SGE_TASK_ID >> log' 'until [ -e go.$SGE_TASK_ID ]; do sleep 0.02; done' \
    'echo end $SGE_TASK_ID >> log'
submit a -t 1-3 -tc 1 job.sh
for task in 1 2 3; do await grep "start $task" log; settle; touch go.$task; done
finish $a
show log
