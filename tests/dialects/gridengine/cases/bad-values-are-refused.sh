#!/bin/bash
. "$CASES/lib"
script job.sh true
: > empty.sh
for options in '-pe smp x' '-pe smp 0' '-m x' '-r x' '-w x' '-p x' '-l h_rt=' '-l h_rt=1:2' \
    '-l num_proc=x' '-l hostname=nosuch' '-l H_RT=5' '-q all.q@nosuch' '-soft -l nosuch=1' \
    '-N ""' '-o ""' '-v =x' '-hold_jid ""' '-hold_jid 1.2' -inherit; do
    try "qsub -h $options job.sh"
done
try 'qsub empty.sh'
try 'qsub /bin/true'
for line in '-N' '-j x' 'word' '-N a b' -help; do
    script directive.sh "#\$ $line" true
    try 'qsub -h directive.sh'
done
