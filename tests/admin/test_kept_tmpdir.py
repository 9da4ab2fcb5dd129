"""Which jobs keep their TMPDIR, and when it goes."""

import os
from pathlib import Path

import pytest

from nodeagent.process.expiry import UNFINISHED
from tests.cluster import Cluster, eventually

QSUB = ("qsub", "-cwd", "-sync", "y")
RUN = ("bpspool", "run")


def run_job(cluster, folder, command, status, fills=True, **options):
    fill = 'echo 42 > "$TMPDIR/result"' if fills else ""
    (folder / "job.sh").write_text(f'echo "$TMPDIR" > where\n{fill}\nexit {status}\n')
    done = cluster.run(*command, "job.sh", cwd=folder, **options)
    assert done.returncode == status
    return done, Path((folder / "where").read_text().strip())


def why(cluster):
    return cluster.bpspool("why", cluster.ask("jobs", "--all")[-1]["id"]).stdout


@pytest.mark.parametrize(
    ("command", "status", "placement"),
    [(RUN, 0, "auto"), (RUN, 1, "node"), (QSUB, 1, "auto"), (QSUB, 1, "node")],
)
def test_results_are_kept_and_why_says_where(cluster, tmp_path, command, status, placement):
    env = {"BPSPOOL_PLACEMENT": placement}
    done, tmpdir = run_job(cluster, tmp_path, command, status, env=env)
    assert f": {tmpdir}\n" in why(cluster)
    assert (str(tmpdir) in done.stderr) == (command == RUN and status != 0)
    assert (tmpdir / "result").read_text() == "42\n"
    assert os.listdir(tmpdir.parent) == ["tmp"]


@pytest.mark.parametrize(
    ("command", "status", "fills"), [(RUN, 0, False), (RUN, 1, False), (QSUB, 0, True)]
)
def test_nothing_else_is_left_behind(cluster, tmp_path, command, status, fills):
    done, tmpdir = run_job(cluster, tmp_path, command, status, fills)
    assert not tmpdir.parent.exists()
    assert "TMPDIR" not in why(cluster) + done.stderr


def test_it_outlasts_an_epilog_and_goes_when_its_time_is_up_despite_a_restart(tmp_path):
    epilog = '[queues."all.q"]\nepilog = "/bin/true"\n'
    with Cluster(tmp_path, nodes=1, settings=epilog) as own:
        _, lasting = run_job(own, tmp_path, QSUB, 1, env={"BPSPOOL_PLACEMENT": "node"})
        own.configure(f"tmpdir_days = {2 / 86_400:f}\n{epilog}")
        own.bpspool("reload", check=True)
        _, brief = run_job(own, tmp_path, QSUB, 1)
        own.kill("agent")
        own.kill("spooler")
        own.up()
        eventually(lambda: not brief.parent.exists())
        assert (lasting / "result").exists()


def test_a_lost_nodes_tmpdir_is_named_and_the_master_removes_it(tmp_path):
    (tmp_path / "job.sh").write_text('touch "$TMPDIR/result"; echo "$TMPDIR" > where; sleep 999')
    with Cluster(tmp_path, nodes=1, settings=f"lease = 1\ntmpdir_days = {1 / 86_400:f}\n") as own:
        own.run("qsub", "-cwd", "job.sh", env={"BPSPOOL_PLACEMENT": "node"}, check=True)
        where = tmp_path / "where"
        tmpdir = Path(eventually(lambda: where.exists() and where.read_text().strip()))
        own.agents["node1"].kill()
        own.bpspool("wait", 1)
        assert f": {tmpdir}\n" in why(own)
        eventually(lambda: not tmpdir.parent.exists())
        own.start_agent("node1")  # It ends the script, which its warden has only paused.
        own.await_nodes()


def test_an_agent_that_dies_while_it_notes_the_time_still_removes_it(tmp_path):
    (tmp_path / "job.sh").write_text('touch "$TMPDIR/result"; echo "$TMPDIR" > where; exit 1')
    with Cluster(tmp_path, nodes=1, settings=f"tmpdir_days = {1 / 86_400:f}\n") as own:
        note = own.agent_directory() / "kept" / UNFINISHED
        os.mkfifo(note)
        own.run("qsub", "-cwd", "job.sh", check=True)
        waits_in = Path(f"/proc/{own.pid('agent')}/wchan")
        eventually(lambda: waits_in.read_text() in ("wait_for_partner", "fifo_open"))
        own.kill("agent")
        own.kill("spooler")
        note.unlink()
        note.touch()
        own.up()
        tmpdir = Path((tmp_path / "where").read_text().strip())
        eventually(lambda: not tmpdir.parent.exists())
