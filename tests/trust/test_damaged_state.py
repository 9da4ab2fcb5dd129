"""A restored, damaged or full spooler says what is wrong, and leaves no job hanging."""

import re
import sqlite3
from contextlib import closing

from spooler.api import JobState
from tests.cluster import Cluster, eventually
from tests.testbed import SPOOL, Testbed
from tests.trust.work import host_of, work


def test_cluster_restored_by_hand_runs_old_and_new_jobs(tmp_path):
    def submit(name, *options):
        argv = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "/dev/null", *options)
        return cluster.run(*argv, input=f"echo {name} >> ran", check=True).stdout.split()[0]

    with Cluster(tmp_path, nodes=1) as cluster:
        held = submit("held", "-h")
        cluster.bpspool("backup", "backup", check=True)
        cluster.run("qrls", held, check=True)
        for name in "abc":
            submit(name, "-sync", "y")
        cluster.bpspool("wait", held, check=True)
        (tmp_path / "ran").unlink()
        cluster.bpspool("down", check=True)
        restore = "rm spool/store.sqlite*; install -m 600 backup spool/store.sqlite"
        cluster.run("sh", "-ec", restore, check=True)
        cluster.up()
        cluster.run("qrls", held, check=True)
        cluster.bpspool("wait", "--timeout", 30, held, submit("new1"), submit("new2"), check=True)
        assert sorted((tmp_path / "ran").read_text().split()) == ["held", "new1", "new2"]


def test_damaged_or_emptied_store_is_named_and_never_becomes_a_new_cluster(tmp_path):
    with Cluster(tmp_path, nodes=0) as cluster:
        store = cluster.home / "store.sqlite"
        cluster.run("qsub", "-h", input="true", check=True)
        cluster.bpspool("down", check=True)
        with closing(sqlite3.connect(store)) as database:
            database.execute("pragma wal_checkpoint(truncate)")
        with store.open("r+b") as file:
            file.seek(2 * 4096)
            file.write(b"y\n" * 2 * 4096)
        damaged = cluster.bpspool("up")
        assert damaged.returncode != 0 and "backup" in damaged.stderr

        cluster.bpspool("down")
        cluster.run("sh", "-ec", "rm -f spool/store.sqlite-*; : > spool/store.sqlite", check=True)
        emptied = cluster.bpspool("up")
        assert emptied.returncode != 0 and "store.sqlite" in emptied.stderr


def test_doctor_sees_that_the_spoolers_disk_is_full():
    with Testbed(nodes=0, bare=True) as testbed:
        testbed.shell("root", f"mount -t tmpfs -o size=6m,mode=755 tmpfs {SPOOL}")
        testbed.shell("root", "bpspool up --slots 1")
        testbed.shell("alice", "echo true | qsub -sync y")
        testbed.attempt("root", f"cat /dev/zero > {SPOOL}/fill")
        assert testbed.attempt("alice", "echo true | qsub")[0] != 0
        status, said = testbed.attempt("root", "bpspool doctor")
        assert status == 1 and re.search("disk|space", said)


def test_forced_removal_of_a_node_ends_its_jobs():
    with Testbed(nodes=1) as testbed:
        for script in (work("moved"), "touch idle; sleep 1000"):
            testbed.run("qsub", "-cwd", user="alice", input=script, check=True)
        host_of(testbed, "moved")
        eventually((testbed.folder / "alice/idle").exists)
        testbed.bpspool("node", "remove", "node1", "--force", check=True)
        assert [job.state for job in testbed.client.wait(1, 2, timeout=20)] == [JobState.FAILED] * 2
