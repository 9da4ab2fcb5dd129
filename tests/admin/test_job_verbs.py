import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from spooler.api import Client
from tests.cluster import eventually


@pytest.fixture
def qsub(cluster, tmp_path):
    def submit(*words):
        done = cluster.run("qsub", "-terse", "-cwd", *words, cwd=tmp_path, check=True)
        return int(done.stdout.partition(".")[0])

    return submit


def test_wait_shows_an_arrays_progress_and_exits_as_its_failed_task(cluster, qsub):
    job = qsub("-t", "1-4", "-b", "y", "test $SGE_TASK_ID != 3 || exit 5")
    done = cluster.bpspool("wait", job, "--json")
    assert done.returncode == 5
    assert "4/4 ended, 1 failed" in done.stderr
    assert json.loads(done.stdout)[0]["succeeded"] == 3


def test_wait_draws_its_progress_on_a_terminal(cluster, qsub):
    job = qsub("-t", "1-2", "-b", "y", "false")
    ours, theirs = pty.openpty()
    with cluster.start("bpspool", "wait", job, stderr=theirs, env={"TERM": "xterm"}) as waiting:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # That is how a terminal ends.
            while part := os.read(ours, 4096):
                drawn += part
    os.close(ours)
    assert waiting.returncode == 1
    assert b"2/2 ended, 2 failed, 0 running" in drawn and b"see `bpspool why" in drawn


def test_logs_follow_a_job_to_its_end(cluster, qsub, tmp_path):
    text = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; echo bad >&2"
    job = qsub("-N", "talk", "-b", "y", text)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with cluster.start("bpspool", "logs", "-f", job, **pipes) as logs:
        assert logs.stdout.readline() == "one\n"
        (tmp_path / "go").touch()
        assert logs.communicate() == ("two\n", "bad\n")
    assert cluster.bpspool("logs", job).stdout == "one\ntwo\n"


@pytest.mark.parametrize(
    ("options", "cause", "cure"),
    [
        (("-h",), "user hold", "qrls"),
        (("-a", "209901010000"), "not to start before 2099", "qalter"),
        (("-l", "arch=nosuch"), "no known node", 'requirement TARGET.GridEngineArch == "nosuch"'),
        (("-o", "absent/out"), "absent/out", "qmod -cj"),
    ],
)
def test_why_gives_the_cause_and_the_cure(cluster, qsub, options, cause, cure):
    job = qsub(*options, "-b", "y", "true")
    eventually(lambda: any(cause in each["cause"] for each in cluster.ask("why", job)["reasons"]))
    found = cluster.ask("why", job)
    assert any(cure in reason["cure"] for reason in found["reasons"]), found
    cluster.bpspool("cancel", job, check=True)


def test_jobs_and_top_list_a_job_with_its_whole_name(cluster, qsub):
    job = qsub("-h", "-N", "n" * 200, "-b", "y", "true")
    for verb in (("jobs",), ("jobs", "--tree"), ("top",)):
        assert "n" * 200 in cluster.bpspool(*verb, check=True).stdout
    assert job in [each["id"] for each in cluster.ask("top")["jobs"]]
    cluster.bpspool("cancel", job, check=True)


@pytest.mark.parametrize(
    "words",
    [
        ("why", "999999"),
        ("wait", "999999"),
        ("logs", "x"),
        ("jobs", "--nosuch"),
        ("run", "--slots", "0", "x"),
        ("nosuch",),
        ("up", "--listen", "nowhere"),
        ("agent", "--join", "/dev/null"),
        ("node", "invite", "../x"),
        ("link", "/proc/x"),
        ("backup", "/proc/x"),
    ],
)
def test_bad_input_gets_one_line_and_a_failure(cluster, words):
    done = cluster.bpspool(*words)
    assert done.returncode
    assert done.stderr.startswith("bpspool: ") and len(done.stderr.splitlines()) == 1


def test_the_shell_can_complete_verbs(cluster):
    asking = {"_BPSPOOL_COMPLETE": "complete_bash", "COMP_WORDS": "bpspool wh", "COMP_CWORD": "1"}
    assert cluster.bpspool(env=asking).stdout.split() == ["why"]


def test_link_never_replaces_another_qsub(cluster, tmp_path):
    (tmp_path / "qsub").write_text("the site's own")
    assert "another program" in cluster.bpspool("link", tmp_path).stderr
    assert (tmp_path / "qsub").read_text() == "the site's own"


def test_verbs_take_an_id_as_qsub_prints_it(cluster, qsub):
    job = qsub("-h", "-t", "1-3", "-b", "y", "true")
    ids = (f"{job}.1-3:1", f"{job}[].master", f"{job}.3f.example.org")
    assert [each["id"] for each in cluster.ask("jobs", *ids)] == [job]
    for some_tasks in (f"{job}.1-2:1", f"{job}.2"):
        assert "not a whole job" in cluster.bpspool("cancel", some_tasks).stderr
    cluster.bpspool("cancel", ids[1], check=True)


def test_logs_follow_one_task_while_the_others_go_on(cluster, qsub):
    job = qsub("-t", "1-2", "-b", "y", "echo $SGE_TASK_ID; test $SGE_TASK_ID = 2 || sleep 600")
    assert cluster.bpspool("logs", "-f", f"{job}.2", check=True).stdout == "2\n"
    cluster.bpspool("cancel", job, check=True)


def test_wait_times_out_although_the_job_keeps_changing(cluster, qsub):
    job = qsub("-t", "1-1000000", "-o", "/dev/null", "-j", "y", "-b", "y", "true")
    try:
        assert cluster.bpspool("wait", job, "--timeout", "0.1").returncode == 124
    finally:
        cluster.run("qdel", job, check=True)


def test_a_claim_that_no_node_can_meet_is_warned(cluster):
    done = cluster.bpspool("claim", "--count", "9", "--timeout", "0")
    assert "no known node can run it: it could run with 3 nodes" in done.stderr


def test_a_claim_is_withdrawn_when_its_command_is_killed(cluster):
    client = Client(cluster.home)
    before = {info.id for info in client.jobs()}
    with cluster.start("bpspool", "claim", 'Machine == "absent"') as waiting:
        (claim,) = eventually(lambda: {info.id for info in client.jobs()} - before)
        waiting.terminate()
    assert client.wait(claim, timeout=60)[0].state == "cancelled"


def test_a_backup_does_not_replace_a_pipe(cluster, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "ordinary file" in cluster.bpspool("backup", tmp_path / "pipe").stderr
    assert (tmp_path / "pipe").is_fifo()
