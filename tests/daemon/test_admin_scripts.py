"""Nothing that a user chose becomes code in a script that root runs."""

import pytest

from tests.cluster import eventually
from tests.testbed import Testbed, obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())


@pytest.fixture(scope="module")
def hosts():
    with Testbed(nodes=2) as running:
        yield running


def define(hosts, prolog="NONE", epilog="NONE"):
    hosts.shell(
        "root",
        f"""rm -f /tmp/seen
        qconf -mattr queue prolog "$(cat <<'END'\n{prolog}\nEND\n)" all.q
        qconf -mattr queue epilog "$(cat <<'END'\n{epilog}\nEND\n)" all.q""",
    )


def script(hosts, text):
    hosts.shell("root", f"cat > /tmp/script <<'END'\n#!/bin/sh\n{text}\nEND\nchmod 755 /tmp/script")


@pytest.mark.parametrize("stage", ["prolog", "epilog"])
def test_job_whose_name_is_not_plain_never_starts_and_closes_no_queue(hosts, stage):
    define(hosts, **{stage: "root@/usr/bin/touch /tmp/seen.$job_name"})
    job = hosts.shell("alice", "qsub -terse -cwd -N 'a$(id)' -b y touch ran")
    eventually(lambda: "$job_name is 'a$(id)'" in hosts.attempt("alice", f"bpspool why {job}")[1])
    hosts.attempt("alice", f"qdel {job}; bpspool wait {job}")
    assert "another name" in hosts.shell("alice", f"bpspool why {job}")
    assert hosts.attempt("alice", "test -e ran")[0] == 1
    assert "marked" not in hosts.shell("root", "qstat -explain E")
    assert not any(row.endswith(" E") for row in hosts.shell("root", "qstat -f").splitlines())


def test_ordinary_prolog_is_given_a_name_with_a_space_and_a_quote(hosts):
    script(hosts, 'echo "$# $2" > /tmp/seen')
    define(hosts, prolog="root@/tmp/script $job_id $job_name $stdout_path")
    hosts.shell("alice", """echo true > "Ann's run.sh"; qsub -sync y -cwd Ann*run.sh""")
    assert hosts.shell("root", "cat /tmp/seen") == "3 Ann's run.sh"


def test_renaming_a_running_job_does_not_dodge_the_epilog(hosts):
    script(hosts, 'echo "$1 $JOB_NAME" > /tmp/seen')
    define(hosts, epilog="root@/tmp/script $job_name")
    hosts.shell("alice", "echo 'qalter -N \"a;b\" $JOB_ID' | qsub -sync y -cwd")
    assert hosts.shell("root", "cat /tmp/seen") == "UNDEFINED a;b"


def test_htcondor_environment_does_not_reach_roots_script(hosts):
    script(hosts, '{ env; echo "$1"; } > /tmp/seen')
    define(hosts, prolog="root@/tmp/script $sge_root")
    names = ("SGE_ROOT", "JOB_ID", "QUEUE", "PE", "PATH", "BASH_ENV", "PYTHONPATH", "JOB_NAME")
    chosen = " ".join(f"{name}=/home/alice/mine" for name in names)
    hosts.shell(
        "alice",
        f"""printf 'executable = /bin/true\\nenvironment = "{chosen}"\\nlog = log\\nqueue\\n' > s
        condor_submit s; condor_wait log""",
    )
    seen = hosts.shell("root", "cat /tmp/seen").splitlines()
    assert [line for line in seen if "/home/alice/mine" in line] == []
    assert "JOB_NAME=true" in seen and seen[-1].endswith("/gridengine")
