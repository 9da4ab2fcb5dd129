"""Busy streams on direct connections: their switch, their owner, and their breaks."""

import json
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.cluster import eventually
from tests.nodeagent.moving.jobs import NODES, Job, run
from tests.nodeagent.moving.test_faults import BREAKS, ECHO_UNTIL_GO, await_progress

BETWEEN_NODES = ECHO_UNTIL_GO.replace(
    "./heavy", "$ghost --on node1 -- $ghost --on node2 -- ./heavy"
)
CHAT = """
    coproc ./heavy cat
    until [ -e go ]; do
        echo $((++i)) >&${COPROC[1]}; read -u ${COPROC[0]} echo
        [ $i = $echo ] || echo wrong at $i
        echo $i >> progress
    done
    echo done
"""


def agent(cluster, name):
    return psutil.Process(cluster.pid(name) if name == "agent" else cluster.agents[name].pid)


def tunnels(cluster, name):
    found = []
    for child in agent(cluster, name).children():
        with suppress(psutil.Error):
            found += [child] if child.name() == "tunnel" else []
    return found


def await_direct(cluster, name, count=1):
    """A handshake and the load of a library read far less than this."""

    def carrying():
        with suppress(psutil.Error):
            return [each for each in tunnels(cluster, name) if each.io_counters().read_count > 150]
        return []

    eventually(lambda: len(carrying()) == count)
    return carrying()


@contextmanager
def stopped_agents(cluster):
    agents = [agent(cluster, name) for name in ("agent", *NODES)]
    try:
        for each in agents:
            each.suspend()
        yield
    finally:
        for each in agents:
            each.resume()


def assert_ends_well(cluster, job, output="0 0 0 1\n"):
    job.go()
    assert job.finish() == output
    eventually(lambda: not any(tunnels(cluster, name) for name in ("agent", *NODES)))


@pytest.mark.parametrize(
    ("script", "output"), [(ECHO_UNTIL_GO, "0 0 0 1\n"), (CHAT, "done\n")], ids=("bulk", "chat")
)
def test_busy_stream_passes_no_agent(pair, script, output):
    job = Job(pair, script, nodes=("node1",))
    for name in ("agent", "node1"):
        await_direct(pair, name)
    with stopped_agents(pair):
        await_progress(job)
        await_progress(job)
    assert_ends_well(pair, job, output)


def test_stream_between_two_nodes_passes_no_agent(pair):
    job = Job(pair, BETWEEN_NODES, stays=("ghost",))
    await_direct(pair, "node1", 2)
    await_direct(pair, "node2")
    await_direct(pair, "agent")
    with stopped_agents(pair):
        await_progress(job)
        await_progress(job)
    assert_ends_well(pair, job)


def test_short_programs_open_no_connection(fragile):
    run(fragile, "./heavy", nodes=("node1",))
    before = fragile.cables["node1"].connections
    script = "for i in 1 2 3; do seq 20000 | ./heavy cat | tail -1; done"
    assert run(fragile, script, nodes=("node1",)).output == "20000\n" * 3
    assert fragile.cables["node1"].connections == before


def kill_tunnel(name):
    return lambda cluster: tunnels(cluster, name)[0].kill()


CAUSES = BREAKS | {"node's tunnel": kill_tunnel("node1"), "master's tunnel": kill_tunnel("agent")}


def test_direct_stream_resumes_whole_and_becomes_direct_again(fragile):
    job = Job(fragile, ECHO_UNTIL_GO, nodes=("node1",))
    for cause in CAUSES.values():
        old = await_direct(fragile, "node1") + await_direct(fragile, "agent")
        cause(fragile)
        eventually(
            lambda old=old: not {*old} & {*tunnels(fragile, "node1"), *tunnels(fragile, "agent")}
        )
        await_progress(job)
    assert_ends_well(fragile, job)


def test_stream_goes_on_while_no_direct_connection_can_be_made(fragile):
    run(fragile, "./heavy", nodes=("node1",))
    cable = fragile.cables["node1"]
    cable.refuses, before = True, cable.connections
    job = Job(fragile, ECHO_UNTIL_GO, nodes=("node1",))
    eventually(lambda: cable.connections > before)
    await_progress(job)
    assert "no direct connection" in eventually((fragile.folder / "node1.log").read_text)
    assert_ends_well(fragile, job)


def test_doctor_finds_that_no_direct_connection_can_be_made(fragile):
    run(fragile, "./heavy", nodes=("node1",))
    fragile.cables["node1"].refuses = True
    checks = json.loads(fragile.run("bpspool", "doctor", "--json").stdout)["checks"]
    found = {each["nodes"][0]: each["finding"] for each in checks if each["check"] == "trial"}
    assert "no direct connection" in found["node1"] and "directly" in found["node2"]


def test_program_on_a_cut_direct_connection_is_ended_and_lost(impatient):
    script = "./heavy run sh -c 'echo $$ >&2; exec cat' < <(yes) >> /dev/null; echo status $?"
    job = Job(impatient, script, nodes=("node1",))
    await_direct(impatient, "node1")
    job.shows("\n")
    program = psutil.Process(job.pid_on_node(job.output))
    impatient.cables["node1"].cut = True
    job.shows("status 137")
    assert not program.is_running()
    impatient.cables["node1"].cut = False
