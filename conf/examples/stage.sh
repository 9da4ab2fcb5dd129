#!/bin/sh
# The start and stop script of the parallel environment in ./stage. It runs on the master.
set -eu

# Set this to a folder of `local` in bpspool.toml. $BPSPOOL_ATTEMPT differs for each run of each task.
staged=/scratch/stage.$BPSPOOL_ATTEMPT

start() {
    # Status 100 blames the job, which waits for its owner. Any other failure blames the node.
    if [ -n "${STAGE_IN:-}" ] && ! [ -d "$STAGE_IN" ]; then
        echo "STAGE_IN=$STAGE_IN is not a directory" >&2
        exit 100
    fi
    data=${STAGE_IN:+$(realpath "$STAGE_IN")}
    nodes=$(getnodes)

    # bpsh runs its command in the current directory, and every node has this one.
    cd /
    bpsh "$nodes" mkdir -m 700 "$staged"
    [ -z "$data" ] || bpcp -r "$data/." "$nodes:$staged" || exit 100
    echo "staged ${data:-nothing} in $staged on nodes $nodes"

    # Each NAME=VALUE line of this file becomes a variable of the job.
    echo "STAGED=$staged" >>"$BPSPOOL_EXPORTS"
}

stop() {
    # This also follows a start that failed half way. `-a` passes over a node that was lost.
    cd /
    bpsh -a sh -c 'chmod -Rf u+w "$0"; rm -rf "$0"' "$staged"
}

"$1"
