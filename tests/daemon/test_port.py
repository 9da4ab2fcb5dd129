"""The master's one port, which the spooler and the master's agent hold together."""

import asyncio
import resource
import socket
import ssl
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest
import zmq

from nodeagent.protocol.master_port import MAX_STRANGERS, Purpose
from nodeagent.relay.dialling import host_and_port
from spooler.daemon.node_port import NodePort
from tests.cluster import Cluster, eventually

LISTEN, OPEN = psutil.CONN_LISTEN, psutil.CONN_ESTABLISHED


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, nodes=1) as running:
        yield running


def address(cluster):
    return host_and_port(cluster.status()["spooler"]["endpoint"])


def held(pid, status):
    return [each for each in psutil.Process(pid).net_connections("tcp") if each.status == status]


def spooler_greets(connection):
    connection.sendall(Purpose.CONTROL.value)
    return connection.recv(1) == Purpose.CONTROL.value


def hub_greets(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(connection) as link:
        return link.version() == "TLSv1.3"


def moves_a_program(cluster):
    script = '"$BPSPOOL_AGENT/bin/ghost" --on node1 -- echo moved'
    return cluster.bpspool("run", "--", "sh", "-c", script).stdout == "moved\n"


def is_closed(connection):
    with suppress(ConnectionResetError):
        while connection.recv(1 << 10):
            pass
    return True


def test_a_node_dials_one_port_and_opens_none(cluster):
    assert moves_a_program(cluster)
    port, node = address(cluster), cluster.agents["node1"].pid
    for daemon in ("spooler", "agent"):
        assert [tuple(each.laddr) for each in held(cluster.pid(daemon), LISTEN)] == [port]
    assert [tuple(each.raddr) for each in held(node, OPEN)] == [port, port]
    assert not held(node, LISTEN)


def test_the_masters_agent_does_not_go_through_the_port(cluster):
    dialled = [tuple(each.raddr) for each in held(cluster.pid("agent"), OPEN)]
    assert address(cluster) not in dialled
    assert (cluster.home / "control.sock").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("dead", "greets"), [("spooler", hub_greets), ("agent", spooler_greets)])
def test_either_daemon_serves_new_connections_alone(cluster, dead, greets):
    port = address(cluster)
    cluster.kill(dead)
    with socket.create_connection(port, 60) as connection:
        assert greets(connection)
    cluster.up()
    assert address(cluster) == port
    assert moves_a_program(cluster)


def test_a_connection_waits_for_a_spooler_that_is_away(cluster):
    port = address(cluster)
    cluster.kill("spooler")
    with socket.create_connection(port, 60) as connection:
        connection.sendall(Purpose.CONTROL.value)
        own = connection.getsockname()
        eventually(lambda: own in [tuple(each.raddr) for each in held(cluster.pid("agent"), OPEN)])
        cluster.up()
        assert connection.recv(1) == Purpose.CONTROL.value


def test_a_link_outlives_the_spooler(cluster):
    assert moves_a_program(cluster)
    port, agent = address(cluster), cluster.pid("agent")

    def accepted():
        return {each.raddr for each in held(agent, OPEN) if tuple(each.laddr) == port}

    (link,) = accepted()
    cluster.kill("spooler")
    cluster.up()
    assert moves_a_program(cluster)
    assert link in accepted()


def test_the_address_can_change_while_the_agent_holds_the_port(cluster):
    _, port = address(cluster)
    cluster.kill("spooler")
    cluster.bpspool("up", "--listen", f"0.0.0.0:{port}", check=True)
    for greets in (spooler_greets, hub_greets):
        with socket.create_connection(("127.0.0.2", port), 60) as connection:
            assert greets(connection)


@pytest.mark.parametrize("listen", ["192.0.2.1:6444", "no.such.address:6444"])
def test_a_wrong_address_is_refused_and_leaves_the_port_open(cluster, listen):
    port = address(cluster)
    cluster.kill("spooler")
    assert f"cannot listen on {listen}" in cluster.bpspool("up", "--listen", listen).stderr
    with socket.create_connection(port, 60) as connection:
        assert hub_greets(connection)
    cluster.up()


def test_strangers_are_closed_and_keep_no_node_out(cluster):
    port = address(cluster)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        idle = []
        for opening in (b"GET / HTTP/1.0\r\n\r\n", *[b"", Purpose.LINK.value] * 3 * MAX_STRANGERS):
            idle.append(stack.enter_context(socket.create_connection(port, 60)))
            idle[-1].sendall(opening)
        eventually(lambda: len(held(cluster.pid("agent"), OPEN)) < 2 * MAX_STRANGERS + 9, 8)
        cluster.agents["node1"].terminate()
        cluster.agents["node1"].wait()
        cluster.start_agent("node1")
        assert moves_a_program(cluster)
        assert all(map(is_closed, idle[:3]))


def test_a_refused_key_is_logged_with_its_address(cluster):
    join = cluster.folder / "gone.join"
    join.write_text(cluster.bpspool("node", "invite", "gone", check=True).stdout)
    cluster.bpspool("node", "remove", "gone", check=True)
    assert "refuses this node's key" in cluster.bpspool("agent", "--join", join).stderr
    eventually(lambda: "an agent at 127.0.0.1: its" in (cluster.home / "spooler.log").read_text())


def test_a_nodes_disconnect_is_told_even_after_thousands_of_strangers(tmp_path, monkeypatch):
    def come_and_go(endpoint, spooler_key, keys):
        for _ in range(2100):
            with socket.create_connection(host_and_port(endpoint), 60) as connection:
                assert spooler_greets(connection)
        with context.socket(zmq.DEALER) as line:
            line.curve_serverkey = spooler_key
            line.curve_publickey, line.curve_secretkey = keys
            line.immediate, line.linger = True, 0
            line.connect(endpoint)
            assert line.poll(60_000, zmq.POLLOUT)

    async def serve():
        (public, secret), keys = zmq.curve_keypair(), zmq.curve_keypair()
        told = asyncio.Queue()
        observer = SimpleNamespace(on_disconnect=lambda: told.put_nowait(None))
        port = NodePort(tmp_path, secret.decode(), observer)
        port.names[keys[0].decode()] = "node1"
        port.listen("127.0.0.1:0")
        await asyncio.to_thread(come_and_go, port.endpoint, public, keys)
        await asyncio.wait_for(told.get(), 60)
        assert told.empty()  # A stranger must not make the spooler ask a pilot's site.

    context = zmq.Context()
    monkeypatch.setattr(zmq, "Context", lambda: context)  # A spooler never closes its own.
    try:
        asyncio.run(serve())
    finally:
        context.destroy(linger=0)
