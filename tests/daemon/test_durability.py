"""Whatever is killed, and whenever, no job is lost and none runs twice."""

import os
import shutil
import sqlite3
import subprocess
import threading

import pytest

from spooler.api import Client, Submission
from tests.cluster import Cluster, eventually, is_running

QSUB = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "/dev/null")
PAUSE = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo ran >> log"


@pytest.fixture
def own(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        yield cluster


def started(cluster):
    file = cluster.folder / "pid"
    return int(eventually(lambda: file.exists() and file.read_text().strip()))


@pytest.mark.parametrize("daemon", ["spooler", "agent"])
def test_a_job_that_ends_while_a_daemon_is_dead_is_collected(own, daemon):
    waiting = own.start(*QSUB, "-sync", "y", "-b", "y", PAUSE, stdout=subprocess.PIPE)
    pid = started(own)
    own.kill(daemon)
    (own.folder / "go").touch()
    eventually(lambda: not is_running(pid))
    own.up()
    assert waiting.communicate()[0] == "1\n" and waiting.returncode == 0
    assert (own.folder / "log").read_text() == "ran\n"


def test_bpspool_run_outlives_the_spooler(own):
    (own.folder / "job.sh").write_text(f"{PAUSE}; exit 7\n")
    run = own.start("bpspool", "run", "job.sh")
    started(own)
    own.kill()
    own.up()
    (own.folder / "go").touch()
    assert run.wait() == 7
    assert (own.folder / "log").read_text() == "ran\n"


def test_a_job_never_looks_gone_while_the_spooler_is_away(own):
    own.run(*QSUB, "-h", "-b", "y", "true", check=True)
    own.kill()
    assert own.run("qstat", "-j", "1", env={"BPSPOOL_TIMEOUT": "0"}).returncode == 2
    asking = own.start("qstat", "-j", "1", stdout=subprocess.DEVNULL)
    own.up()
    assert asking.wait() == 0


def test_every_printed_id_runs_exactly_once_through_many_kills(own):
    ids, stop = [], threading.Event()

    def submit():
        while not stop.is_set():
            ids.append(int(own.run(*QSUB, "-b", "y", "echo $JOB_ID >> log", check=True).stdout))

    submitters = [threading.Thread(target=submit) for _ in range(3)]
    for thread in submitters:
        thread.start()
    for _ in range(5):
        goal = len(ids) + 15
        eventually(lambda goal=goal: len(ids) >= goal)
        own.kill()
        own.up()
    stop.set()
    for thread in submitters:
        thread.join()
    assert {info.status for info in Client(own.home).wait(*ids)} == {0}
    assert sorted(ids) == list(range(1, len(ids) + 1))
    assert sorted(map(int, (own.folder / "log").read_text().split())) == sorted(ids)


def test_a_backup_taken_while_jobs_run_restores_the_queue(own, tmp_path):
    own.run(*QSUB, "-b", "y", PAUSE, check=True)
    own.run(*QSUB, "-h", "-N", "kept", "-b", "y", "true", check=True)
    started(own)
    own.bpspool("backup", tmp_path / "copy", check=True)
    restored = Cluster(tmp_path / "restored", nodes=0)
    shutil.copy(tmp_path / "copy", restored.home / "store.sqlite")
    restored.bpspool("up", "--slots", "0", "--listen", "127.0.0.1:0", check=True)
    try:
        assert Client(restored.home).job(2).name == "kept"
    finally:
        restored.bpspool("down")


def test_the_history_keeps_to_its_limit_and_ids_are_never_reused(own):
    client = Client(own.home)
    client.wait(*client.submit_many([Submission(["true"])] * 5))
    own.configure("history_jobs = 2")
    own.bpspool("down")
    own.up()
    eventually(lambda: len(client.jobs(ended=10)) == 2)
    assert client.submit(Submission(["true"])) == 6


def test_a_store_from_a_newer_release_is_left_alone(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    with sqlite3.connect(cluster.home / "store.sqlite") as database:
        database.execute("PRAGMA user_version = 999")
    done = cluster.bpspool("up")
    assert done.returncode == 1
    assert "format 999" in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
def test_a_full_disk_refuses_new_jobs_and_harms_no_old_one(tmp_path):
    cluster = Cluster(tmp_path, nodes=0, master_slots=1)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", cluster.home], check=True)
    try:
        cluster.configure("")
        with cluster:
            cluster.run(*QSUB, "-b", "y", PAUSE, check=True)
            cluster.run(*QSUB, "-b", "y", "echo next >> log", check=True)
            started(cluster)
            filler = cluster.home / "filler"
            subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
            refused = cluster.run(*QSUB, "-b", "y", "true")
            assert refused.returncode and "disk is full" in refused.stderr
            (tmp_path / "go").touch()
            assert Client(cluster.home).wait(1, timeout=60)[0].status == 0
            filler.unlink()
            assert cluster.run(*QSUB, "-sync", "y", "-b", "y", "true").stdout.startswith("3\n")
            assert (tmp_path / "log").read_text() == "ran\nnext\n"
    finally:
        subprocess.run(["umount", "-l", cluster.home], check=True)


@pytest.mark.parametrize(
    ("dialect", "options"), [("gridengine", ("-sync", "y")), ("pbs", ("-W", "block=true"))]
)
def test_a_waiting_qsub_outlives_the_spooler_its_script_and_its_directory(own, dialect, options):
    own.bpspool("link", own.folder / dialect, "--dialect", dialect, check=True)
    (gone := own.folder / "gone").mkdir()
    (gone / "job.sh").write_text(f"#!/bin/sh\ncd {own.folder}; {PAUSE}; exit 7\n")
    quiet = ("-o", "/dev/null", "-e", "/dev/null")
    waiting = own.start(own.folder / dialect / "qsub", *options, *quiet, "job.sh", cwd=gone)
    started(own)
    shutil.rmtree(gone)
    own.kill()
    own.up()
    (own.folder / "go").touch()
    assert waiting.wait() == 7


def test_a_tree_can_be_listed_and_cancelled_after_its_root_has_left_the_history(own):
    own.run(*QSUB, "-sync", "y", "-b", "y", "qsub -h -b y true", check=True)
    own.run(*QSUB, "-sync", "y", "-b", "y", "true", check=True)
    own.configure("history_jobs = 1")
    own.kill()
    own.up()
    eventually(lambda: own.run("qacct", "-j", "1").returncode)
    assert [each["id"] for each in own.ask("jobs", "--tree")] == [2]
    own.bpspool("cancel", "--tree", 1, check=True)
    assert Client(own.home).job(2).state == "cancelled"
