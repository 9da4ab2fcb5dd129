"""What the master's agent does with first packets that no node or ghost would send."""

import socket
import ssl
import struct

import pytest
from msgspec.msgpack import encode

from nodeagent.migration import ghosts
from nodeagent.protocol import layout
from nodeagent.protocol.master_port import SocketKind, send_sockets
from nodeagent.protocol.messages import Tickets
from nodeagent.relay.certificate import node_context
from nodeagent.relay.link import FrameKind, Join
from tests.nodeagent.stand_in import PATIENCE


def join(hub, port, payload):
    """What the hub answers to a first frame."""
    connection = socket.create_connection(port.getsockname(), PATIENCE)
    with node_context(hub.certificate).wrap_socket(connection) as link:
        link.sendall(struct.pack("<IBQ", len(payload), FrameKind.JOIN, 0) + payload)
        try:
            return link.recv(100)
        except (ssl.SSLError, ConnectionError):
            return b""


def test_hub_admits_only_a_node_with_its_own_ticket(stand_in):
    master = stand_in
    master.start("master")
    master.send(Tickets({"node1": b"node1", "node3": b"third"}))
    master.settle()
    wrong = (encode(Join("node3", b"node1")), encode(Join("node2", b"node2")), b"x" * 5000)
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel,
    ):
        channel.connect(str(master.directory / layout.HANDOVER_SOCKET))
        send_sockets(channel, SocketKind.LISTENERS, [port])
        assert join(master.hello.hub, port, encode(Join("node3", b"third")))
        for payload in wrong:
            assert join(master.hello.hub, port, payload) == b""


@pytest.mark.parametrize(
    "greeting", [b"O", encode({"type": "Ask", "attempt": "job"}), b"\xff" * 100_000], ids=len
)
def test_damaged_greeting_is_refused(stand_in, greeting):
    stand_in.start("master")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as ghost:
        ghost.settimeout(PATIENCE)
        ghost.connect(str(stand_in.directory / ghosts.SOCKET))
        ghost.send(greeting)
        assert b"names no job" in ghost.recv(1000)
        assert ghost.recv(1000) == b""
