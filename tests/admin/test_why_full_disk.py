"""A program that meets a full disk may have nowhere to say so. `bpspool why` names the disk."""

import shlex

import pytest

from tests.testbed import Testbed, obstacle
from tests.trust.work import last_job

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())

WRITE = "perl -e 'syswrite STDOUT, q(x) x 99999; syswrite STDOUT, q(x) or exit 1'"
FILL = "mount -t tmpfs -o size=8k tmpfs {0}; ! cat /dev/zero > {0}/fill"


@pytest.fixture(scope="module")
def hosts():
    with Testbed(nodes=1) as running:
        running.shell("root", "mkdir ~alice/full")
        running.shell("root", FILL.format("~alice/full"))
        yield running


def failure(hosts, script, command):
    hosts.shell("alice", f"cat > job.sh <<'END'\n{script}\nEND")
    assert hosts.attempt("alice", command)[0]
    (reason,) = hosts.ask("why", last_job(hosts))["reasons"]
    return reason


@pytest.mark.parametrize(
    ("script", "command", "path"),
    [
        ("echo result", "qsub -sync y -cwd -j y -o full/log job.sh", "full/log"),
        (WRITE, "qsub -sync y -cwd -o full/moved-log job.sh", "full/moved-log"),
        (f"{WRITE} > full/out", "qsub -sync y -cwd job.sh", "full/out"),
        (f"{WRITE} >> full/appended", "bpspool run job.sh", "full/appended"),
        ("echo result", "bpspool run job.sh > full/said 2>&1", "full/said"),
        ("echo result > kept", "cd full; bpspool run ../job.sh", "full"),
    ],
)
def test_it_names_the_full_disk_and_the_cure(hosts, script, command, path):
    reason = failure(hosts, script, command)
    assert f"/home/alice/{path}" in reason["cause"]
    assert "free some space" in reason["cure"]


def test_a_full_disk_that_the_job_does_not_write_to_is_not_named(hosts):
    assert failure(hosts, "perl -e 'exit 3' < full/fill", "bpspool run job.sh")["cause"] == (
        "exit status 3"
    )


def test_a_trace_on_a_full_disk_says_that_it_may_lack_programs(hosts):
    traces = '"$BPSPOOL_HOME/agent/traces"'
    hosts.shell("root", FILL.format(traces))
    try:
        assert "traces" in failure(hosts, "exit 3", "bpspool run job.sh")["cause"]
        job = last_job(hosts)
        assert "is full" in hosts.shell("alice", f"bpspool trace {job}")
    finally:
        hosts.shell("root", f"umount {traces}")


def test_a_node_whose_own_disk_is_full_is_named_and_its_programs_stay(hosts):
    agent = "$(dirname $(find /var/lib -name scoreboards))"
    fill = "rm -f records/spare-*; mount -o remount,size=1m $(stat -c %m .); ! cat /dev/zero > fill"
    hosts.shell("root", f"cd {agent}; {fill}", "node1")
    try:
        script = "for i in $(seq 20); do perl -e 'sleep 1' & done; wait"
        hosts.shell("alice", f"bpspool run sh -c {shlex.quote(script)}")
    finally:
        hosts.shell("root", f"rm {agent}/fill", "node1")
    reasons = [each["reason"] for each in hosts.ask("trace", last_job(hosts))["programs"]]
    assert any("node1" in reason and "No space left" in reason for reason in reasons if reason)
