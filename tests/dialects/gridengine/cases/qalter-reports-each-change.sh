#!/bin/bash
. "$CASES/lib"
script job.sh true
submit a -h job.sh
submit b -h -t 1-3 job.sh
for options in '-a 203001010000' '-ac a=b' '-wd /tmp' '-e x' '-i x' '-j y' '-m e' '-M a@b' -notify \
    '-P x' '-pe smp 2' '-q all.q' '-soft -q all.q' '-soft -l h_rt=4' '-r y' '-S /bin/sh' -V \
    '-w v' '-tc 2' '-h u' '-h x' '-N a -A b -o c -l h_rt=4 -p -1' -nosuch; do
    try "qalter $options \$a"
done
try 'qalter -A x $a -- one two'
try 'qalter -tc 2 $b'
try 'qalter -A x $b.2'
try 'qalter -hold_jid $b,9999999 $a' | sed "s/jobs: $b\$/jobs: <b>/"
