"""Short programs that follow each other on a node share a keeper's proxy, and nothing else."""

import os
from contextlib import suppress

import psutil
import pytest

from nodeagent.process.pid_namespaces import probe
from tests.cluster import eventually
from tests.nodeagent.moving.jobs import Job, run

pytestmark = pytest.mark.skipif(not probe(os.geteuid() != 0)[0], reason="no pid namespaces")

ONE_NODE = {"nodes": ("node1",)}
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def proxies(cluster, job):
    """Those of the job's keepers on node1."""
    found = []
    for each in psutil.Process(cluster.agents["node1"].pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [each] * (each.cmdline() == ["keeper", f"{job.id}.0.1"])
    return found


def test_each_program_has_its_own_status_environment_limits_and_pid(pair):
    script = """for i in 1 2 3 4 5 6; do
        (umask 00$i; ulimit -n 10$i; export V$i=x; echo $BASHPID > pid
         exec perl -e 'open F, "pid"; print <F> == $$ ? "own" : "other";
             printf " %o %s %s", umask, join("", grep /^V\\d$/, keys %ENV), `ulimit -n;`;
             exit shift' $i)
        echo "status $?"
    done"""
    lines = (f"own {i} V{i} 10{i}\nstatus {i}\n" for i in range(1, 7))
    assert run(pair, script, **ONE_NODE).output == "".join(lines)


def test_the_cpu_time_of_all_the_programs_is_accounted(pair):
    job = run(pair, "for i in 1 2 3 4 5; do perl -e '1 until (times)[0] > 0.1'; done", **ONE_NODE)
    record = eventually(lambda: pair.run("qacct", "-j", job.id).stdout)
    assert (
        float(dict(line.split(None, 1) for line in record.splitlines()[1:])["cpu"].rstrip("s "))
        >= 0.5
    )


def test_a_spare_that_is_killed_costs_no_program(pair):
    job = Job(pair, f"perl -e 1; echo ran; {AWAIT_GO}; perl -e 'print qq(again\\n)'", **ONE_NODE)
    job.shows("ran")
    for proxy in proxies(pair, job):
        with suppress(psutil.NoSuchProcess):
            proxy.kill()
    eventually(lambda: not proxies(pair, job))
    job.go()
    assert (job.finish(), job.status) == ("ran\nagain\n", 0)


def test_a_spare_goes_away_while_its_job_runs_on(pair):
    job = Job(pair, f"perl -e 1; echo ran; {AWAIT_GO}", **ONE_NODE)
    job.shows("ran")
    eventually(lambda: not proxies(pair, job))
    eventually(lambda: not list((pair.agent_directory("node1") / "keepers").glob("*.spare")))
    job.go()
    assert job.finish() == "ran\n"
