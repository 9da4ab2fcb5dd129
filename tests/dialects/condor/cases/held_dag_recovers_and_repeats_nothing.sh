#!/bin/bash
. "$CASES/lib"
program judge <<'END'
./step after "$@"
exit "$2"
END
cat >pause.dag <<'END'
JOB first node.sub
JOB slow node.sub
JOB shaky node.sub
SCRIPT PRE shaky step before $JOB
SCRIPT POST shaky judge $JOB $RETURN
RETRY shaky 2 UNLESS-EXIT 2
PARENT first CHILD slow
PARENT slow CHILD shaky
END
printf '%s\n' 1 1 1 >shaky.status
touch slow.gate
submit_dag pause.dag
await has_started slow
slow=$(condor_q -constraint "DAGManJobId == $id && DAGNodeName == \"slow\"" -af ClusterId)
condor_hold "$id" >/dev/null
await has_status "$id" 5
verdict "the node runs on" has_status "$slow" 2
rm slow.gate
await is_gone "$slow"
condor_q -constraint "DAGManJobId == $id" -af DAGNodeName
trace
condor_release "$id" >/dev/null
finish_dag
cat trace
rescued pause.dag.rescue001
