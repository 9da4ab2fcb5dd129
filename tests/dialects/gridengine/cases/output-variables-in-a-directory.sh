#!/bin/bash
. "$CASES/lib"
mkdir logs
script job.sh 'echo "$SGE_STDOUT_PATH $SGE_STDERR_PATH"'
submit a -o logs -e logs job.sh
submit b -o :joined -j y job.sh
finish $a $b
show logs/*.o* joined
