"""What a released version stored opens whole. Each release adds a file here, and edits none."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from spooler.api import Client
from tests.cluster import Cluster
from tests.testbed import Testbed, obstacle

DUMPS = sorted(Path(__file__).parent.glob("format-*.sql"))
pytestmark = pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)


def restore(dump, home):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(dump.read_text())
        (home / "store.sqlite").write_bytes(database.serialize())


def test_jobs_accounts_nodes_and_definitions_are_all_there(dump, tmp_path):
    cluster = Cluster(tmp_path, nodes=0)
    restore(dump, cluster.home)
    cluster.bpspool("up", "--slots", 0, "--listen", "127.0.0.1:0", check=True)
    try:
        cluster.bpspool("link", tmp_path / "bin", check=True)
        jobs = Client(cluster.home).jobs(ended=10)
        states = ["failed", "succeeded", "held", "blocked", "blocked", "held"]
        assert [job.state for job in jobs] == states
        assert "exit_status  3" in cluster.run("qacct", "-j", "failed", check=True).stdout
        assert cluster.run("qacct", "-j", 2, check=True).stdout.count("taskid") == 3
        assert "h_rt=600" in cluster.run("qstat", "-j", 3, check=True).stdout
        assert "allocation_rule    2" in cluster.run("qconf", "-sp", "pairs", check=True).stdout
        assert "bad fan" in str(cluster.status()["nodes"])
    finally:
        cluster.bpspool("down")


@pytest.mark.skipif(bool(obstacle()), reason=obstacle())
def test_the_waiting_jobs_of_each_dialect_run(dump):
    with Testbed(nodes=2, bare=True) as testbed:
        restore(dump, testbed.home)
        testbed.up()
        testbed.start_agent("node2")
        testbed.run("qrls", 3, user="alice", check=True)
        testbed.run("condor_release", "-all", user="alice", check=True)
        assert all(job.state == "succeeded" for job in testbed.client.wait(3, 4, 5, 6))
        home = testbed.folder / "alice"
        assert (home / "out").read_text() == "hello from held\ntask 1\ntask 2\n"
        assert (home / "pbs.out").read_text() == "pbs\n"
        assert (home / "condor.1").read_text() == "proc 1\n"
