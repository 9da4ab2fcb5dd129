"""A job or a call that trips a bug in the core costs the others nothing but a moment."""

import os

import pytest

from spooler.api import Client
from tests.cluster import Cluster, eventually

QSUB = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "/dev/null", "-b", "y")
PAUSE = "touch began.$JOB_ID; until [ -e go ]; do sleep 0.02; done; echo $JOB_ID >> ran"

# Python loads it in each process that the test starts. A bug exists while a file has its name.
BUGS = """
import os, sys

def plant(owner, name, bug, trips):
    sound = getattr(owner, name)
    def faulty(*arguments):
        if os.path.exists(f"{os.path.dirname(__file__)}/{bug}") and trips(*arguments):
            raise ZeroDivisionError(bug)
        return sound(*arguments)
    setattr(owner, name, faulty)

if "spooler.daemon" in sys.orig_argv:
    from spooler.core import dependency, dispatch, nodes, steps, tasks
    from spooler.schedule.scheduler import Scheduler

    def bad(job):
        return job.spec.name == "bad"

    def bad_attempt(state, attempt, *_):
        return bad(state.jobs[attempt.id.job])

    plant(dependency, "bind", "submit", lambda state, job, past: bad(job))
    plant(dispatch, "_start", "start", lambda state, job, grant: bad(job))
    plant(steps, "ended", "end", bad_attempt)
    plant(Scheduler, "offer", "offer", lambda scheduler, job, *_: bad(job))
    plant(tasks, "enter", "enter", lambda state, job: bad(job))
    plant(Scheduler, "decide", "tick", lambda *_: True)
    plant(nodes, "_on_hello", "hello", lambda state, node, hello: node.name == "node1")
"""


def with_bugs(tmp_path):
    cluster = Cluster(tmp_path, nodes=0, master_slots=4)
    (tmp_path / "bugs").mkdir()
    (tmp_path / "bugs/sitecustomize.py").write_text(BUGS)
    paths = (str(tmp_path / "bugs"), os.environ.get("PYTHONPATH"))
    cluster.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return cluster


@pytest.fixture
def own(tmp_path):
    with with_bugs(tmp_path) as cluster:
        yield cluster


def plant(cluster, bug):
    (file := cluster.folder / "bugs" / bug).touch()
    return file


def submit(cluster, name, command="true", *options):
    return int(cluster.run(*QSUB, "-N", name, *options, command, check=True).stdout.split(".")[0])


def state(cluster, job):
    return Client(cluster.home).job(job).state


def outcome(cluster, job):
    return Client(cluster.home).wait(job, timeout=60)[0].state


def says_so(cluster, bug, action, status):
    doctor = cluster.bpspool("doctor")
    (line,) = (line for line in doctor.stdout.splitlines() if action in line)
    assert f"ZeroDivisionError('{bug}')" in line and doctor.returncode == status
    log = (cluster.home / "spooler.log").read_text()
    assert action in log and "Traceback" in log


def test_a_call_that_trips_a_bug_is_refused_and_running_jobs_go_on(own):
    running, pid = submit(own, "good", PAUSE), own.pid("spooler")
    plant(own, "submit")
    refused = own.run(*QSUB, "-N", "bad", "true")
    assert refused.returncode == 1 and len(refused.stderr.splitlines()) == 1
    assert "ZeroDivisionError('submit')), and refused the call" in refused.stderr
    assert submit(own, "good") == running + 1 and own.status()["spooler"]["pid"] == pid
    (own.folder / "go").touch()
    assert outcome(own, running) == "succeeded"
    assert (own.folder / "ran").read_text() == f"{running}\n"
    says_so(own, "submit", "refused the call", status=0)


def test_a_private_spooler_starts_again_too(tmp_path):
    cluster = with_bugs(tmp_path)
    del cluster.environment["BPSPOOL_HOME"]
    cluster.environment["XDG_STATE_HOME"] = str(tmp_path / "state")
    cluster.bpspool("link", tmp_path / "bin", check=True)
    plant(cluster, "start")
    try:
        (tmp_path / "bad").write_text("true\n")
        ended = cluster.bpspool("run", "bad", timeout=60)
        assert ended.returncode and "it tripped a bug in the spooler" in ended.stderr
        cluster.run(*QSUB, "-sync", "y", "true", check=True)
    finally:
        cluster.bpspool("down")


def test_a_job_that_trips_the_scheduler_is_held_until_the_bug_is_mended(own):
    innocent = submit(own, "good", "true", "-h")
    bug = plant(own, "start")
    bad = submit(own, "bad")
    assert outcome(own, submit(own, "good")) == "succeeded"
    assert state(own, bad) == "held"
    assert "it tripped a bug in the spooler" in own.bpspool("why", bad).stdout
    assert "bug" not in own.bpspool("why", innocent).stdout
    says_so(own, "start", f"held job {bad}", status=1)
    bug.unlink()
    own.run("qrls", "-h", "s", bad, check=True)
    assert outcome(own, bad) == "succeeded"
    says_so(own, "start", f"held job {bad}", status=0)


def test_a_task_whose_report_trips_a_bug_is_held_and_its_sibling_runs_on(own):
    bug = plant(own, "end")
    bad = submit(own, "bad", f"[ $SGE_TASK_ID = 1 ] || {{ {PAUSE}; }}", "-t", "1-2")
    eventually(lambda: "tripped a bug" in own.bpspool("why", bad).stdout)
    assert outcome(own, submit(own, "good")) == "succeeded"
    says_so(own, "end", f"held job {bad}", status=1)
    bug.unlink()
    (own.folder / "go").touch()
    own.run("qrls", "-h", "s", bad, check=True)
    assert outcome(own, bad) == "succeeded"
    assert (own.folder / "ran").read_text() == f"{bad}\n"


def test_jobs_that_cannot_be_restored_are_held_and_can_be_deleted(own):
    first, good, second = (submit(own, name, "true", "-h") for name in ("bad", "good", "bad"))
    own.kill()
    plant(own, "offer")
    own.up()
    says_so(own, "offer", f"held job {first}, {second}", status=1)
    own.run("qrls", good, check=True)
    assert outcome(own, good) == "succeeded"
    assert f"ended job {first}" in own.run("qdel", first).stderr
    assert (outcome(own, first), state(own, second)) == ("cancelled", "held")


def test_a_job_that_cannot_even_be_held_is_ended_and_frees_its_dependant(own):
    bad = submit(own, "bad", PAUSE)
    follower = submit(own, "good", "true", "-hold_jid", bad)
    eventually((own.folder / f"began.{bad}").exists)
    own.kill()
    plant(own, "enter")
    own.up()
    assert (outcome(own, bad), outcome(own, follower)) == ("failed", "succeeded")
    assert "it tripped a bug in the spooler" in own.bpspool("why", bad).stdout


def test_with_no_job_to_blame_the_spooler_stops_scheduling_and_still_answers(own):
    plant(own, "tick")
    job = submit(own, "good")
    assert state(own, job) == "waiting"
    eventually(lambda: "left that out" in own.bpspool("doctor").stdout)
    says_so(own, "tick", "left that out", status=1)
    own.run("qdel", job, check=True)


def test_a_node_whose_greeting_trips_a_bug_is_left_out(own):
    plant(own, "hello")
    own.start_agent("node1")
    eventually(lambda: "left that out" in (own.home / "spooler.log").read_text())
    assert outcome(own, submit(own, "good")) == "succeeded"
    says_so(own, "hello", "left that out", status=1)
