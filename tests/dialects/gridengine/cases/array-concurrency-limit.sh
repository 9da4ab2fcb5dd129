#!/bin/bash
. "$CASES/lib"
script job.sh 'echo start $SGE_TASK_ID >> log' 'sleep 0.1' 'echo end $SGE_TASK_ID >> log'
submit a -t 1-3 -tc 1 job.sh
finish $a
show log
