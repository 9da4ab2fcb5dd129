"""A restored backup meets nothing of what happened after it was taken."""

import shutil
import signal
from pathlib import Path

import pytest

from spooler.api import Client
from tests.cluster import Cluster, eventually, is_running

QSUB = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "/dev/null", "-b", "y")
PAUSE = "echo $$ > pid.$JOB_ID; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def own(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        yield cluster


def submit(cluster, command, *options, env=None):
    return int(cluster.run(*QSUB, *options, command, check=True, env=env).stdout.split()[0])


def states(cluster, *jobs):
    return [job.state for job in Client(cluster.home).wait(*jobs, timeout=60)]


def pid_of(cluster, job):
    file = cluster.folder / f"pid.{job}"
    return int(eventually(lambda: file.exists() and file.read_text().strip()))


def by_command(cluster):
    cluster.bpspool("restore", "backup", check=True)


def by_copying(cluster):
    """The files that SQLite kept beside the old store are left where they are."""
    shutil.copy(cluster.folder / "backup", cluster.home / "store.sqlite")


def on_a_new_master(cluster):
    cluster.bpspool("down", check=True)
    for file in (*cluster.home.glob("store.sqlite*"), cluster.home / "watermark"):
        file.unlink()
    shutil.rmtree(cluster.home / "agent")
    by_copying(cluster)


@pytest.mark.parametrize("restore", [by_command, by_copying, on_a_new_master])
def test_each_restore_of_one_backup_runs_its_jobs_as_new_attempts(own, restore):
    note = "echo $BPSPOOL_ATTEMPT $TMPDIR $RESTARTED >> runs"
    held = submit(own, note, "-h")
    own.bpspool("backup", "backup", check=True)
    new = []
    for round_ in range(3):
        if round_:
            own.kill()
            restore(own)
            own.up()
        own.run("qrls", held, check=True)
        new.append(submit(own, note))
        assert states(own, held, new[-1]) == ["succeeded"] * 2
    runs = map(str.split, (own.folder / "runs").read_text().splitlines())
    attempts, folders, restarted = zip(*runs, strict=True)
    assert (len(set(attempts)), len(set(folders)), set(restarted)) == (6, 6, {"0"})
    assert new[0] < new[1] and (new[1] < new[2] or restore is on_a_new_master)


def test_what_still_runs_goes_on_and_what_the_backup_lacks_is_ended(own):
    going_on = submit(own, PAUSE)
    over = submit(own, PAUSE.replace("go ", "stop "))
    pid_of(own, going_on), pid_of(own, over)
    own.bpspool("backup", "backup", check=True)
    (own.folder / "stop").touch()
    assert states(own, over) == ["succeeded"]
    forgotten = pid_of(own, submit(own, PAUSE))
    own.bpspool("down", check=True)
    by_command(own)
    own.up()
    assert states(own, over) == ["failed"]
    assert "restored from a backup" in own.bpspool("why", over).stdout
    eventually(lambda: not is_running(forgotten))
    (own.folder / "go").touch()
    assert states(own, going_on) == ["succeeded"]


def test_a_node_that_returns_ends_its_old_attempt_and_leaves_the_new_one_alone(tmp_path):
    with Cluster(tmp_path, nodes=1, slots=1) as own:
        on_node = {"BPSPOOL_PLACEMENT": "node"}
        alone = f'echo $$ >> $TMPDIR/pids; {PAUSE}; test "$(cat $TMPDIR/pids)" = $$'
        job = submit(own, alone, "-h", env=on_node)
        own.bpspool("backup", "backup", check=True)
        own.run("qrls", job, check=True)
        old = pid_of(own, job)
        own.agents["node1"].send_signal(signal.SIGSTOP)
        try:
            own.bpspool("down", check=True)
            by_command(own)
            own.bpspool("up", "--slots", 1, check=True)
            (own.folder / f"pid.{job}").unlink()
            own.run("qrls", job, check=True)
            pid_of(own, job)
        finally:
            own.agents["node1"].send_signal(signal.SIGCONT)
        eventually(lambda: not is_running(old))
        (own.folder / "go").touch()
        assert states(own, job) == ["succeeded"]


def test_a_trace_holds_nothing_of_a_run_that_the_backup_lacks(own):
    held = submit(own, "/bin/ls $(cat word)", "-h")
    own.bpspool("backup", "backup", check=True)
    (own.folder / "word").write_text("/usr")
    own.run("qrls", held, check=True)
    forgotten = submit(own, "/bin/ls")
    states(own, held, forgotten)
    assert "ls /usr" in own.bpspool("trace", held, check=True).stdout
    own.bpspool("down", check=True)
    by_command(own)
    own.up()
    (own.folder / "word").write_text("/etc")
    own.run("qrls", held, check=True)
    states(own, held)
    trace = own.bpspool("trace", held, check=True).stdout
    assert "ls /etc" in trace and "ls /usr" not in trace
    assert not (own.home / f"agent/traces/{forgotten}").exists()


def test_a_user_log_goes_on_after_a_restore(own):
    (own.folder / "job.sub").write_text("executable = /bin/true\nlog = log\nqueue\n")
    own.bpspool("backup", "backup", check=True)
    for _ in range(2):
        own.run("condor_submit", "job.sub", check=True)
        own.run("condor_wait", "-wait", 60, "log", check=True)
        own.bpspool("down", check=True)
        by_command(own)
        own.up()
    ends = [line for line in (own.folder / "log").read_text().split("\n") if line[:4] == "005 "]
    assert [line.split()[1] for line in ends] == ["(001.000.000)", "(1001.000.000)"]


def test_restore_refuses_what_is_unsafe_and_can_be_undone(own):
    own.bpspool("backup", "backup", check=True)
    later = submit(own, "true", "-h", "-N", "later")
    assert "is running" in own.bpspool("restore", "backup").stderr
    own.kill()
    sound = (own.folder / "backup").read_bytes()
    unfit = {"empty": b"", "text": b"hello\n" * 999, "cut": sound[: len(sound) // 2]}
    for name, content in unfit.items():
        (own.folder / name).write_bytes(content)
    for name in (*unfit, "absent"):
        done = own.bpspool("restore", name)
        assert done.returncode == 1 and done.stderr.startswith(f"bpspool: {name} ")
        assert len(done.stderr.splitlines()) == 1
    assert not [*own.home.glob("replaced-*"), *own.home.glob("restoring-*")]
    said = own.bpspool("restore", "backup", check=True).stderr
    (kept,) = own.home.glob("replaced-*")
    assert str(kept) in said and Path(own.home / "store.sqlite").stat().st_mode & 0o77 == 0
    own.bpspool("restore", kept, check=True)
    own.up()
    assert Client(own.home).job(later).name == "later"
