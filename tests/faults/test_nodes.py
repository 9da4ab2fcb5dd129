"""Agents that are killed, and nodes on which everything fails."""

import pytest

from spooler.api import Client, Submission
from tests.cluster import Cluster, eventually
from tests.faults.jobs import Probe

ON_NODE2 = '[ "${BPSPOOL_AGENT##*/}" = node2 ]'


@pytest.fixture
def own(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def array(cluster, script, tasks):
    return Submission(
        script=script, tasks=range(1, tasks + 1), placement="node", directory=cluster.folder
    )


def states(cluster):
    return [node["state"] for node in cluster.status()["nodes"][1:]]


def test_restarted_agents_adopt_their_programs(tmp_path):
    with Cluster(tmp_path, nodes=1) as own:
        probes = [Probe(own, place, placement=place, after="exit 7") for place in ("auto", "node")]
        for probe in probes:
            probe.started()
        own.agents["node1"].kill()
        own.agents["node1"].wait()
        own.kill("agent")
        own.start_agent("node1")
        own.up()
        for probe in probes:
            probe.finish()
            assert Client(own.home).wait(probe.id)[0].status == 7 and len(probe.starts) == 1


def test_black_hole_is_stopped_before_any_other_task_ends_and_is_then_drained(own):
    client = Client(own.home)
    script = f"if {ON_NODE2}; then exit 1; fi; until [ -e go ]; do sleep 0.1; done"
    job = client.submit(array(own, script, 200))
    eventually(lambda: states(own) == ["up", "drained", "up"])
    (own.folder / "go").touch()
    (ended,) = client.wait(job)
    assert 5 <= ended.failed <= 20
    assert states(own) == ["up", "drained", "up"]
    assert "bpspool node resume node2" in own.status()["nodes"][2]["reason"]
    assert "node2 is drained" in (own.home / "spooler.log").read_text()


@pytest.mark.parametrize("script", ["exit 1", "exit $((BPSPOOL_TASK > 20 && BPSPOOL_TASK < 70))"])
def test_jobs_that_simply_fail_drain_no_node(own, script):
    client = Client(own.home)
    client.wait(client.submit(array(own, "true", 12)))
    client.wait(client.submit(array(own, script, 120)))
    assert states(own) == ["up"] * 3  # At once: a node that still rests would come back by itself.
    assert "drained" not in (own.home / "spooler.log").read_text()
