"""One spooler and one hub with 1,000 agents, which idle, and then see the spooler killed."""

import subprocess
import sys
import time
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from benchmarks.daemons import cpu_percents, daemon, kill_spooler, start
from benchmarks.growth import Figures
from benchmarks.product import heavy
from benchmarks.systems import GridEngine
from benchmarks.timing import Failure, call, median_ms, seconds, until
from nodeagent.protocol.invitation import Invitation
from spooler.connection import Connection
from spooler.model.requests import AnyRequest, ClusterStatus, InviteNode, NodeStatus, StatusQuery

AGENTS = 1000
CROWDS = 4  # An agent needs about 10 descriptors and two threads.
IDLE_SECONDS = 20  # Two heartbeats of each.
T = TypeVar("T")


def ask(request: AnyRequest, reply: type[T]) -> T:
    (answer,) = Connection().replies(request)
    return msgspec.msgpack.decode(answer, type=reply)


def nodes() -> list[NodeStatus]:
    return ask(StatusQuery(), ClusterStatus).nodes


def await_all_up() -> None:
    while any(node.state != "up" for node in nodes()):
        time.sleep(0.2)


def links(hub: psutil.Process) -> set[tuple[object, ...]]:
    """The far ends of the connections that it has accepted."""
    sockets = hub.net_connections("tcp")
    ports = {each.laddr[1] for each in sockets if each.laddr and not each.raddr}
    return {tuple(s.raddr) for s in sockets if s.raddr and s.laddr and s.laddr[1] in ports}


def all_linked(hub: psutil.Process) -> bool:
    """Also the testbed's own nodes, and for long enough that the handshakes are over."""
    before = links(hub)
    time.sleep(3)
    return len(before) == len(nodes()) - 1 and links(hub) == before


def join(invitations: list[Invitation]) -> None:
    """The crowds end with the testbed."""
    for part in range(CROWDS):
        command = [sys.executable, "-m", "benchmarks.growth.crowd"]
        crowd = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr)
        assert crowd.stdin
        with crowd.stdin:
            crowd.stdin.write(msgspec.json.encode(invitations[part::CROWDS]))
    await_all_up()


def run_on_a_real_node() -> None:
    Path("job.sh").write_text(f"#!/bin/sh\n{heavy('uname')} -n >where\n")
    Path("where").unlink(missing_ok=True)
    call("as-user", "alice", *GridEngine.qsub, "-sync", "y", "-l", "hostname=node1", "job.sh")
    if Path("where").read_text() != "node1\n":
        raise Failure("a job's program did not run on its node")


def measure() -> Figures:
    hub = daemon("agent")
    invitations = [ask(InviteNode(f"crowd{number}"), Invitation) for number in range(AGENTS)]
    yield "agents_join_s", seconds(lambda: join(invitations))
    until(lambda: all_linked(hub))
    linked, joined = links(hub), [node.joined for node in nodes()]
    spooler_percent, hub_percent = cpu_percents([daemon("spooler"), hub], IDLE_SECONDS)
    if (links(hub), [node.joined for node in nodes()]) != (linked, joined):
        raise Failure("idle agents lost their connections")
    yield "agents_idle_percent", spooler_percent
    yield "agents_hub_percent", hub_percent
    yield "agents_hub_mb", hub.memory_info().rss / 1e6
    for command in ("qhost",), ("bpspool", "status"):
        if call(*command).count("crowd") != AGENTS:
            raise Failure(f"{' '.join(command)} does not list every node")
    yield "agents_qhost_ms", median_ms(lambda: call("qhost"), 9)
    run_on_a_real_node()
    killed = time.perf_counter()
    kill_spooler()
    start()
    await_all_up()
    yield "agents_return_s", time.perf_counter() - killed
    run_on_a_real_node()
