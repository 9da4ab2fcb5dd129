"""An upgrade from protocol 1. The folder protocol-1 is what that release left on a testbed.

Job 1 has ended, with a trace. Job 2 is held, and the array 3 waits for it. Job 4 is a held DAG, of
whose nodes A is done, B is the held job 6, and C has yet to be submitted. Jobs 7 and 8 run on
node1, and only 8 is rerunnable. node2 is idle.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import pytest
import zmq

from spooler.api import Client
from tests.cluster import Cluster, eventually, is_running
from tests.testbed import Testbed, obstacle

OLD = Path(__file__).with_name("protocol-1")
# Like a warden, it holds its record and states its pid there. Unlike one, it obeys no request.
STUCK_WARDEN = """
import fcntl, os, signal, struct, subprocess, sys
record = open(sys.argv[1], "wb", buffering=0)
fcntl.flock(record, fcntl.LOCK_EX)
record.write(struct.pack("=i", int(sys.argv[2]) or os.getpid()))
signal.signal(64, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(child.pid, flush=True)
sys.stdin.read()
child.kill()
"""


def lay_store(home, is_backup=False):
    with closing(sqlite3.connect(home / "store.sqlite", isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.executescript((OLD / "store.sql").read_text())
        if not is_backup:
            database.execute("PRAGMA journal_mode = WAL")


def lay_agent(directory, journal):
    (directory / "records").mkdir(parents=True)
    (directory / "lock").touch()
    shutil.copy(OLD / journal, directory / "journal")
    return directory


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.stat().st_size)
    return {each: each.read_bytes() for each in files if not each.name.endswith("-shm")}


@contextmanager
def old_warden(directory, stated_pid=0):
    """Gives its pid and its child's."""
    argv = [sys.executable, "-c", STUCK_WARDEN, directory / "records/9.2.1,warden,0,,0"]
    with subprocess.Popen([*argv, str(stated_pid)], stdin=-1, stdout=-1) as warden:
        yield warden.pid, int(warden.stdout.readline())


@contextmanager
def old_agent(join, endpoint):
    invitation = json.loads(join.read_text())
    with zmq.Context() as context, context.socket(zmq.DEALER) as line:
        line.rcvtimeo, line.linger = 60_000, 0
        line.curve_serverkey = invitation["spooler_key"].encode()
        line.curve_publickey = invitation["public_key"].encode()
        line.curve_secretkey = invitation["secret_key"].encode()
        line.connect(endpoint)
        yield line


def old_hello(*attempts):
    holdings = [{"attempt": attempt, "step": 0} for attempt in attempts]
    return b"\1" + msgspec.msgpack.encode([{"type": "Hello", "holdings": holdings}])


def states(cluster):
    return {job.id: job.state for job in Client(cluster.home).jobs(ended=10)}


@pytest.fixture
def stopped(tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    yield cluster
    cluster.bpspool("down")


@pytest.fixture
def joinable(tmp_path):
    """Its join file for node1 is of protocol 1."""
    with Cluster(tmp_path, nodes=0) as cluster:
        invitation = json.loads(cluster.bpspool("node", "invite", "node1", check=True).stdout)
        (tmp_path / "node1.join").write_text(json.dumps(invitation | {"version": 1}))
        yield cluster


@pytest.mark.parametrize("command", [("up",), ("serve", "spooler")], ids=" ".join)
def test_a_spooler_names_old_tasks_and_changes_nothing(stopped, command):
    lay_store(stopped.home)
    before = contents(stopped.home)
    refused = stopped.bpspool(*command)
    (line,) = (refused.stdout + refused.stderr).splitlines()
    assert refused.returncode
    assert all(part in line for part in (": 7, 8;", "old build back", "--end-old-tasks"))
    assert contents(stopped.home) == before


def test_old_tasks_end_as_lost_once_their_old_agent_has_killed_them(stopped):
    lay_store(stopped.home)
    stopped.bpspool("up", "--end-old-tasks", "--listen", "127.0.0.1:0", check=True)
    stopped.bpspool("down", check=True)
    stopped.up()  # They have been given up for good.
    with old_agent(OLD / "node1.join", stopped.status()["spooler"]["endpoint"]) as line:
        line.send(old_hello([8, 0, 1]))
        forget = [{"type": "Forget", "attempt": [8, 0, 1]}]
        assert line.recv() == b"\1" + msgspec.msgpack.encode(forget)
        assert states(stopped)[8] == "running"
        line.send(old_hello())
        eventually(lambda: states(stopped)[7] == "failed")
    assert states(stopped)[8] != "running"
    assert "upgraded while it ran" in stopped.bpspool("why", 7).stdout


def test_an_old_agent_is_refused_by_name_until_it_is_replaced(joinable):
    join, log = joinable.folder / "node1.join", joinable.home / "spooler.log"
    with old_agent(join, joinable.status()["spooler"]["endpoint"]) as line:
        line.send(old_hello())
        eventually(lambda: "refused node1: its agent is of an older build" in log.read_text())
    assert "bpspool node upgrade" in joinable.status()["nodes"][1]["reason"]
    checks = json.loads(joinable.bpspool("doctor", "--json").stdout)["checks"]
    (check,) = (each for each in checks if "node1" in each["nodes"])
    assert (check["level"], check["check"]) == ("problem", "version")
    lay_agent(joinable.agent_directory("node1"), "idle-journal")
    joinable.start_agent("node1")
    joinable.await_nodes(["node1"])
    assert joinable.status()["nodes"][1]["reason"] == ""


def test_an_agent_names_old_tasks_and_ends_them_only_when_told(joinable):
    directory = lay_agent(joinable.agent_directory("node1"), "busy-journal")
    command = ("bpspool", "agent", "--join", "node1.join")
    with old_warden(directory) as pids:
        before = contents(directory)
        refused = joinable.run(*command)
        (line,) = refused.stderr.splitlines()
        assert refused.returncode
        assert all(part in line for part in ("8, 9.2;", "old build back", "--end-old-tasks"))
        assert contents(directory) == before
        assert all(map(is_running, pids))
        joinable.agents["node1"] = joinable.start(*command, "--end-old-tasks")
        joinable.await_nodes(["node1"])
        assert not any(map(is_running, pids))


@pytest.mark.skipif(bool(obstacle()), reason=obstacle())
def test_a_record_cannot_have_root_kill_another_process(joinable):
    directory = lay_agent(joinable.agent_directory("node1"), "idle-journal")
    with subprocess.Popen(["cat"], stdin=-1) as bystander, old_warden(directory, bystander.pid):
        command = ("bpspool", "agent", "--join", "node1.join", "--end-old-tasks")
        joinable.agents["node1"] = joinable.start(*command)
        joinable.await_nodes(["node1"])
        assert bystander.poll() is None


def test_a_backup_opens_though_old_tasks_ran_when_it_was_taken(stopped):
    (taken := stopped.folder / "taken").mkdir()
    lay_store(taken, is_backup=True)
    stopped.bpspool("restore", taken / "store.sqlite", check=True)
    stopped.bpspool("up", "--listen", "127.0.0.1:0", check=True)
    eventually(lambda: states(stopped)[7] == "failed")
    expected = ["succeeded", "held", "blocked", "held", "succeeded", "held"]
    assert [states(stopped)[job] for job in range(1, 7)] == expected


@pytest.mark.skipif(bool(obstacle()), reason=obstacle())
def test_all_that_waited_runs_after_the_upgrade(tmp_path):
    with Testbed(nodes=2, bare=True) as testbed:
        home = testbed.folder / "alice"
        lay_store(tmp_path)  # SQLite would resolve the link that leads into the testbed.
        shutil.copy(tmp_path / "store.sqlite", testbed.home)
        (traces := testbed.agent_directory() / "traces").mkdir(parents=True)
        shutil.copy(OLD / "trace-1", traces / "1")
        shutil.copytree(OLD / "alice", home, dirs_exist_ok=True)
        (home / "upgraded").touch()  # Job 8 ends at once when it finds this.
        testbed.run("chown", "-R", "alice:", "/home/alice", check=True)
        testbed.bpspool("up", "--slots", 0, "--end-old-tasks", check=True)
        for name in testbed.nodes:
            shutil.copy(OLD / f"{name}.join", testbed.folder)
            testbed.start_agent(name)
        testbed.run("qrls", 2, user="alice", check=True)
        testbed.run("condor_release", "-all", user="alice", check=True)
        ends = {job.id: job.state for job in testbed.client.wait(2, 3, 4, 7, 8, timeout=120)}
        assert ends == dict.fromkeys((2, 3, 4, 8), "succeeded") | {7: "failed"}
        assert (home / "out").read_text() == "held\ntask 1\ntask 2\n"
        assert (home / "dag.out").read_text() == "A\nB\nC\n"
        assert "1 to node2" in testbed.bpspool("trace", 1, check=True).stdout
