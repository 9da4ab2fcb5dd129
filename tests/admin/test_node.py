import os

import pytest

from tests.cluster import Cluster, eventually, is_running


@pytest.fixture
def small(tmp_path):
    with Cluster(tmp_path, nodes=1) as cluster:
        yield cluster


def submit(cluster, script):
    options = {"input": script, "env": {"BPSPOOL_PLACEMENT": "node"}, "check": True}
    return cluster.run("qsub", "-terse", "-j", "y", "-o", os.devnull, **options).stdout.strip()


def test_a_drained_node_takes_no_work_until_it_is_resumed(small):
    small.bpspool("node", "drain", "node[1-1]", "--reason", "new disk", check=True)
    job = submit(small, "true")
    assert small.ask("why", job)["job"]["state"] == "waiting"
    assert small.status()["nodes"][1]["reason"] == "new disk"
    small.bpspool("node", "resume", "node1", check=True)
    assert small.bpspool("wait", job).returncode == 0


def test_one_unknown_name_leaves_all_nodes_alone(small):
    for verb in ("drain", "remove"):
        assert "no node 'node2'" in small.bpspool("node", verb, "node[1-2]").stderr
    assert small.status()["nodes"][1]["state"] == "up"


def test_removal_needs_force_while_tasks_run_and_revokes_the_key(small):
    pid = small.folder / "pid"
    job = submit(small, f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600")
    eventually(pid.exists)
    assert "--force" in small.bpspool("node", "remove", "node1").stderr
    small.bpspool("node", "remove", "node1", "--force", check=True)
    assert not is_running(int(pid.read_text()))
    assert small.bpspool("wait", job).returncode != 0
    assert "node1 was removed" in small.bpspool("why", job).stdout
    assert small.agents["node1"].wait(60) == 0

    again = small.bpspool("agent", "--join", small.folder / "node1.join")
    assert again.returncode == 1
    assert "refuses this node's key" in again.stderr
    assert len(small.status()["nodes"]) == 1
