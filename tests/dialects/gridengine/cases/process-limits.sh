#!/bin/bash
. "$CASES/lib"
script job.sh 'ulimit -s; ulimit -t; ulimit -Ht; ulimit -c'
submit a -o out -l h_stack=16M,s_cpu=50,h_cpu=60,h_core=0 job.sh
finish $a
show out
