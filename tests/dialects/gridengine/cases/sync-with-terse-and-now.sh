#!/bin/bash
. "$CASES/lib"
try 'qsub -o /dev/null -j y -sync y -N a -b y "kill \$\$"'
try 'qsub -o /dev/null -j y -sync y -t 1-2 -tc 1 -N a -b y "exit \$SGE_TASK_ID"'
qsub -o /dev/null -j y -sync y -terse -b y true | tr -d 0-9 | wc -c
