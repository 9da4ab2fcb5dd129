"""A DAG whose folder is full says so, and loses nothing."""

from itertools import pairwise

import pytest

from tests.cluster import eventually
from tests.testbed import Testbed, obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())

SETUP = """cd /mnt; rm -rf ./* ~/ran ~/go
printf '#!/bin/sh\\necho $1 >> /home/alice/ran\\n' > step; chmod +x step
echo '[ $1 != b ] || until [ -e /home/alice/go ]; do sleep 0.05; done; [ $1 != bad ]' >> step
printf 'executable = step\\narguments = $(JOB)\\nqueue\\n' > s
"""
FILL = "cat /dev/zero > /mnt/fill 2>/dev/null || true"


@pytest.fixture(scope="module")
def hosts():
    with Testbed(nodes=1) as running:
        running.shell("root", "mount -t tmpfs -o size=1m,uid=4101 tmpfs /mnt")
        yield running


def fill_while_running(hosts, names):
    """Gives the job of a chain of nodes, once it is held."""
    links = pairwise(names)
    lines = [*(f"JOB {name} s" for name in names), *(f"PARENT {a} CHILD {b}" for a, b in links)]
    text = "\n".join(lines)
    said = hosts.shell(
        "alice", f"{SETUP}echo '{text}' > d.dag; BPSPOOL_PLACEMENT=master condor_submit_dag d.dag"
    )
    job = said.partition("cluster ")[2].partition(".")[0]
    eventually(lambda: hosts.attempt("alice", "grep -qx b ran")[0] == 0)
    hosts.shell("alice", f"{FILL}; touch go")
    eventually(lambda: hosts.ask("why", job, user="alice")["job"]["state"] == "held")
    assert "the disk is full: cannot write /mnt/d.dag." in hosts.shell(
        "alice", f"condor_q -hold {job}"
    )
    assert "the disk is full" in hosts.attempt("alice", f"bpspool why {job}")[1]
    return job


def test_it_is_held_and_goes_on_with_no_node_run_twice_and_no_event_lost(hosts):
    names = ["a", "b", *(f"n{number}" for number in range(20))]
    job = fill_while_running(hosts, names)
    hosts.shell("alice", f"rm /mnt/fill; condor_release {job}; bpspool wait {job}")
    assert hosts.shell("alice", "cat ran").split() == names

    def events():
        return hosts.shell("alice", "grep -Eo '^00[015] ' /mnt/d.dag.nodes.log").split()

    eventually(lambda: events() == ["000", "001", "005"] * len(names))


def test_a_rescue_file_that_had_no_room_is_written_after_the_release(hosts):
    job = fill_while_running(hosts, ["a", "b", "bad"])
    assert hosts.attempt("alice", f"rm /mnt/fill; condor_release {job}; bpspool wait {job}")[0] == 1
    assert hosts.shell("alice", "grep ^DONE /mnt/d.dag.rescue001") == "DONE a\nDONE b"
    assert hosts.shell("alice", "cat ran").split() == ["a", "b", "bad"]


def test_a_rescue_file_that_fails_for_another_cause_leaves_the_journal_of_use(hosts):
    hosts.shell(
        "alice",
        f"""{SETUP}printf 'JOB a s\\nJOB bad s\\nPARENT a CHILD bad\\n' > d.dag
        mkdir d.dag.rescue001.tmp; export BPSPOOL_PLACEMENT=master
        condor_submit_dag d.dag; condor_wait d.dag.dagman.log; grep -e -dorecovery d.dag.dagman.out
        condor_submit_dag -dorecovery d.dag; condor_wait d.dag.dagman.log""",
    )
    assert hosts.shell("alice", "cat ran").split() == ["a", "bad", "bad"]
