#!/bin/bash
# job.sh KEY KIND SECONDS: notes its start and its end, and whether another run of it is alive.
set -o pipefail
note() { echo "$1 $KEY $BPSPOOL_ATTEMPT" >>"$HOME/notes"; }
KEY=$1

note start
exec 9>>"$HOME/locks/$KEY"
flock -n 9 || note overlap
if [ "$2" = stream ]; then
    # Three programs move. `alone` is flock under a name that no rule keeps on the master.
    sum=$(exec 9>&-; seq 30000 | /home/alone -n -E 77 "$HOME/locks/$KEY.moved" \
        sh -c "head -c 50000; sleep $3; cat" | gzip -1 | gzip -d | cksum)
    status=$?
    [ $status = 77 ] && note overlap
    [ $status = 0 ] || exit $status
    [ "$sum" = "$(</home/sum)" ] || note damaged
elif [ "$3" != 0 ]; then
    sleep "$3"
fi
note done
