"""What a script leaves running goes on under `bpspool run`, and is killed under qsub."""

import os
import signal
import subprocess

import pytest

from tests.cluster import Cluster, eventually, is_running, outer_pid

WAITER = """#!/usr/bin/perl
use POSIX;
if (@ARGV) { fork and exit; setsid; open STDOUT, ">/dev/null"; open STDERR, ">/dev/null" }
open my $file, ">new"; print $file $$; close $file; rename "new", "pid";
select undef, undef, undef, 0.02 until -e "go";
open $file, ">done";
"""
NOHUP = "nohup ./waiter >/dev/null 2>&1 &"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "waiter").write_text(WAITER)
    (tmp_path / "waiter").chmod(0o755)
    yield tmp_path
    (tmp_path / "go").touch()


def write(folder, text):
    (folder / "job.sh").write_text(text)
    return "job.sh"


def last_job(cluster):
    return cluster.ask("jobs", "--all")[-1]


def waiter_pid(folder):
    eventually((folder / "pid").exists)
    return outer_pid((folder / "pid").read_text(), folder)


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ((), NOHUP),
        (("--stay", "waiter"), f"setsid {NOHUP}"),
        ((), "./waiter daemon"),
        (("--placement", "master"), "./waiter daemon"),
        (("--placement", "node"), NOHUP),
    ],
)
def test_run_returns_with_the_script_and_the_job_ends_with_its_programs(
    cluster, folder, options, line
):
    name = write(folder, f"{line}\necho started; exit 3")
    done = cluster.bpspool("run", *options, name, cwd=folder, timeout=30)
    job = last_job(cluster)
    assert (done.returncode, done.stdout, job["state"]) == (3, "started\n", "running")
    assert f"job {job['id']} goes on" in done.stderr
    (folder / "go").touch()
    assert cluster.bpspool("wait", job["id"]).returncode == 3
    assert (folder / "done").exists()


def test_a_leftover_that_holds_the_output_still_writes_to_it(cluster, folder):
    name = write(folder, "(./waiter; echo late) 2>/dev/null &")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with cluster.start("bpspool", "run", name, cwd=folder, **pipes) as run:
        assert run.wait() == 0 and "goes on" in run.stderr.read()
        (folder / "go").touch()
        assert run.stdout.read() == "late\n"


def test_leftovers_survive_a_hangup_until_the_job_is_cancelled(cluster, folder):
    command = ("bpspool", "run", write(folder, NOHUP))
    with cluster.start(*command, cwd=folder, start_new_session=True) as run:
        assert run.wait() == 0
    pid, job = waiter_pid(folder), last_job(cluster)["id"]
    os.killpg(run.pid, signal.SIGHUP)
    assert "left waiter running" in cluster.bpspool("why", job).stdout
    assert is_running(pid)
    cluster.bpspool("cancel", job, check=True)
    cluster.bpspool("wait", job)
    assert (last_job(cluster)["state"], is_running(pid)) == ("cancelled", False)


@pytest.mark.parametrize("trap", ["", "trap 'exit 0' INT"])
def test_ctrl_c_ends_the_leftovers_too(cluster, folder, trap):
    name = write(folder, f"{trap}\nsetsid {NOHUP}\nwait")
    with cluster.start(
        *("env", "--default-signal", "bpspool", "run", name), cwd=folder, start_new_session=True
    ) as run:
        pid = waiter_pid(folder)
        os.killpg(run.pid, signal.SIGINT)
    assert not is_running(pid)
    assert last_job(cluster)["state"] != "running"


def test_a_leftover_that_ends_at_once_earns_no_message(cluster, folder):
    name = write(folder, "exec > >(read line; read end; echo $line > copy); echo hello")
    done = cluster.bpspool("run", name, cwd=folder)
    assert (done.returncode, done.stderr, (folder / "copy").read_text()) == (0, "", "hello\n")


def test_leftovers_outlast_a_restart_of_the_agent_and_the_spooler(folder):
    with Cluster(folder, nodes=1) as own:
        own.bpspool("run", write(folder, NOHUP), check=True)
        waiter_pid(folder)
        own.kill("agent")
        own.kill("spooler")
        own.up()
        assert last_job(own)["state"] == "running"
        (folder / "go").touch()
        assert own.bpspool("wait", 1).returncode == 0
        assert (folder / "done").exists()


def test_qsub_kills_leftovers_and_why_names_them(cluster, folder):
    name = write(folder, f"{NOHUP}\nuntil [ -e pid ]; do :; done")
    cluster.run("qsub", "-cwd", "-sync", "y", name, cwd=folder, check=True)
    assert not is_running(waiter_pid(folder))
    assert "had not waited for: waiter\n" in cluster.bpspool("why", last_job(cluster)["id"]).stdout
