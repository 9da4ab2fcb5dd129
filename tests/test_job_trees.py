import os
import signal

from spooler.api import Client
from tests.cluster import Cluster, eventually

QSUB = ("qsub", "-terse", "-cwd", "-j", "y", "-o", "/dev/null")
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def test_a_tree_of_depth_5_and_fan_out_4_finishes_on_2_slots(tmp_path):
    (tmp_path / "tree.sh").write_text(
        '#!/bin/sh\n#$ -cwd -j y -o /dev/null\n[ "$1" = 1 ] && exec echo >> leaves\n'
        "for _ in 1 2 3 4; do qsub -sync y tree.sh $(($1 - 1)) & done; wait\n"
    )
    with Cluster(tmp_path, nodes=1, slots=2) as cluster:
        cluster.run("qsub", "-sync", "y", "tree.sh", "5", check=True)
    assert len((tmp_path / "leaves").read_text()) == 4**4


def test_hold_tree_waits_for_the_children_of_a_job_that_has_ended(cluster, tmp_path):
    client = Client(cluster.home)
    child = " ".join(QSUB) + " -h -b y true"
    root = int(cluster.run(*QSUB, "-sync", "y", "-b", "y", child, cwd=tmp_path).stdout)
    alone, whole = (
        int(cluster.run(*QSUB, option, root, "-b", "y", "true", cwd=tmp_path).stdout)
        for option in ("-hold_jid", "-hold_tree")
    )
    client.wait(alone)
    assert client.job(whole).state == "blocked"
    client.release(root, tree=True)
    assert client.wait(whole)[0].status == 0


def test_a_parent_finds_bpspool_on_its_path_and_why_says_what_it_waits_for(cluster, tmp_path):
    script = f"bpspool wait $({' '.join(QSUB)} -l arch=nosuch -b y true)"
    root = int(cluster.run(*QSUB, input=script, cwd=tmp_path).stdout)
    eventually(lambda: len(cluster.ask("why", root)["reasons"]) > 1)
    waits, stuck = cluster.ask("why", root)["reasons"]
    assert waits["cause"].endswith(f"waits for the jobs below it ({root + 1})")
    assert stuck["cause"].startswith(f"job {root + 1} cannot start: no known node")
    Client(cluster.home).cancel(root, tree=True)


def test_a_child_that_joins_a_held_tree_is_held(cluster, tmp_path):
    client = Client(cluster.home)
    script = f"{AWAIT_GO}; {' '.join(QSUB)} -b y true"
    root = int(cluster.run(*QSUB, "-b", "y", script, cwd=tmp_path).stdout)
    next(info for info in client.events(root) if info.running)
    client.hold(root, tree=True)
    (tmp_path / "go").touch()
    client.wait(root)
    assert client.tree(root)[1].state == "held"
    client.cancel(root, tree=True)


def test_a_parent_that_was_lost_finds_its_children_again(tmp_path):
    (tmp_path / "parent.sh").write_text(
        f"for _ in 1 2; do {' '.join(QSUB)} -sync y -b y 'echo >> ran' >> ids; done\n"
        f"echo $PPID > warden; {AWAIT_GO}\n"
    )
    with Cluster(tmp_path, nodes=1) as cluster:
        cluster.run(*QSUB, "-r", "y", "parent.sh", check=True)
        warden = tmp_path / "warden"
        os.kill(int(eventually(lambda: warden.exists() and warden.read_text())), signal.SIGKILL)
        eventually(lambda: len((tmp_path / "ids").read_text().split()) == 4)
        (tmp_path / "go").touch()
        assert [info.status for info in Client(cluster.home).wait(1, tree=True)] == [0, 0, 0]
    assert (tmp_path / "ids").read_text().split() == ["2", "3", "2", "3"]
    assert (tmp_path / "ran").read_text() == "\n\n"
