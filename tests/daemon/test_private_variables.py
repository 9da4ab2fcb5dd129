"""However alice gives a job a variable, bob cannot read its value."""

import pytest

from tests.cluster import eventually
from tests.testbed import Testbed, obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())

SECRET = "hunter2"
PROGRAM = """rm -rf got go d.dag* sub.dag*
printf '#!/bin/sh\\necho "$TOKEN" > ~alice/got\\n' > n.sh; chmod +x n.sh
echo 'until [ -e ~alice/go ]; do sleep 0.05; done' >> n.sh
sub() { printf '%s\\n' 'executable = n.sh' 'log = log' "$@" queue > n.sub; }
"""
LISTINGS = """ps axeww; condor_q -allusers -l; condor_q -allusers -nobatch; condor_history -l
qstat -j '*'; qstat -xml -j '*'; qacct -j; bpspool jobs --all --json; bpspool ps
$BPSPOOL_HOME/agent/commands/pbs/qstat -f; cat /home/alice/*.condor.sub /home/alice/*.dag.*"""
WAYS = {
    "sub-dag": """sub 'getenv = TOKEN'; printf 'JOB n n.sub\\nENV SET TOKEN=no\\n' > sub.dag
        echo 'SUBDAG EXTERNAL s sub.dag' > d.dag
        condor_submit_dag -insert_env "|A=1|TOKEN=$S" d.dag; condor_wait d.dag.dagman.log""",
    "macro": """sub 'environment = "TOKEN=$ENV(S)"' '+Token = "$ENV(S)"' \
        'description = $(environment)'
        condor_submit n.sub; condor_wait log""",
    "parallel": """sub 'universe = parallel' 'machine_count = 2' 'environment = "TOKEN=$ENV(S)"'
        condor_submit n.sub; condor_wait log""",
    "qsub": 'qsub -sync y -cwd -v "A=1,TOKEN=$S" n.sh',
    "qrsh": 'qrsh -cwd -v "TOKEN=$S" ./n.sh',
    "pbs": '$BPSPOOL_HOME/agent/commands/pbs/qsub -W block=true -v "TOKEN=$S" n.sh',
}


@pytest.fixture(scope="module")
def hosts():
    with Testbed(nodes=1) as running:
        running.shell("alice", f"umask 077; echo '{SECRET};x' > secret")
        yield running


@pytest.mark.parametrize("way", WAYS)
def test_the_job_gets_the_whole_value_and_no_other_user_sees_it(hosts, way):
    def seen():
        return hosts.attempt("bob", f"set +e\n{LISTINGS}")[1]

    hosts.shell("alice", "rm -f got log")
    with hosts.start_shell(
        "alice", f"export S=$(cat secret)\n{PROGRAM}{WAYS[way]} >/dev/null"
    ) as alice:
        try:
            eventually(lambda: hosts.attempt("alice", "test -s got")[0] == 0 or alice.poll())
            assert hosts.shell("alice", "cat got") == f"{SECRET};x"
            running = seen()
        finally:
            hosts.shell("alice", "touch go")
    assert "n.sh" in running
    assert SECRET not in running + seen()
