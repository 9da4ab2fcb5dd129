"""Two real tunnels, or one and an impostor."""

import mmap
import os
import random
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from msgspec.msgpack import encode

from nodeagent.directory import NATIVE
from nodeagent.process import record
from nodeagent.process.tunnels import libssl
from nodeagent.relay.certificate import hub_context
from tests.nodeagent.native.ends import LONGEST_PACKET, spawned

KEY = bytes(range(32))


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def pair(held, kind=socket.SOCK_STREAM):
    return [held.enter_context(end) for end in socket.socketpair(socket.AF_UNIX, kind)]


@contextmanager
def tunnel(network, is_client, key=KEY, library=None):
    """Gives the agent's socket to it."""
    owner = {"uid": os.getuid(), "gid": os.getgid()}
    order = {"owner": owner, "as_agent": True, "key": key, "is_client": is_client}
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, os.fdopen(os.memfd_create("order"), "wb", 0) as file:
        file.write(bytes(record.SIZE) + encode(order | {"library": library or libssl()}))
        network.setblocking(False)
        with spawned(["tunnel"], {}, {record.DESCRIPTOR: file, 4: theirs, 5: network}):
            theirs.close()
            network.close()
            ours.settimeout(60)
            yield ours


class Rings:
    """The side of lib/base/rings.c that is not the tunnel's. It wakes the tunnel at each step."""

    SIZE, FIRST = 1 << 20, 64 << 10
    WRITTEN_IN, READ_IN, WRITTEN_OUT, READ_OUT = 16, 24, 0, 8  # Each has what is awaited after it.

    def __init__(self, memory, connection):
        self.bytes, self.connection = mmap.mmap(memory, 0), connection
        self.counts = memoryview(self.bytes).cast("Q")
        os.close(memory)
        connection.settimeout(60)

    def _wait_until(self, count, wanted):
        self.counts[count + 1] = wanted
        with suppress(ConnectionError):
            self.connection.send(b"\0")
            while self.counts[count] < wanted and self.connection.recv(1):
                continue
        return self.counts[count] >= wanted

    def send(self, piece):
        at = self.counts[self.WRITTEN_OUT]
        assert self._wait_until(self.READ_OUT, max(0, at + len(piece) - self.SIZE))
        head = piece[: self.SIZE - at % self.SIZE]
        for place, part in (at % self.SIZE, head), (0, piece[len(head) :]):
            self.bytes[self.FIRST + place : self.FIRST + place + len(part)] = part
        self.counts[self.WRITTEN_OUT] += len(piece)
        self.connection.send(b"\0")

    def receive(self):
        """Is empty at the end."""
        at = self.counts[self.READ_IN]
        self._wait_until(self.WRITTEN_IN, at + 1)
        length = min(self.counts[self.WRITTEN_IN] - at, self.SIZE - at % self.SIZE)
        start = self.FIRST + self.SIZE + at % self.SIZE
        piece = self.bytes[start : start + length]
        self.counts[self.READ_IN] += length
        return piece


def local_ends(held, agent):
    """The rings of the channel, and of a view."""
    assert agent.recv(200) == b"ready"
    ours, theirs = pair(held, socket.SOCK_SEQPACKET)
    socket.send_fds(agent, [b"\0"], [theirs.fileno()])
    theirs.close()
    first, second, view = socket.recv_fds(ours, 1, 3)[1]
    return Rings(first, ours), Rings(second, held.enter_context(socket.socket(fileno=view)))


def test_bytes_arrive_whole_and_in_order_up_to_the_senders_end(held):
    agents = [held.enter_context(tunnel(end, bool(at))) for at, end in enumerate(pair(held))]
    sender, receiver = (local_ends(held, agent) for agent in agents)
    draw = random.Random(1)
    sizes = (1, 16, 16376, 16384, 70_000, LONGEST_PACKET)
    pieces = [draw.randbytes(draw.choice(sizes)) for _ in range(200)]

    def send():
        for piece in pieces:
            sender[1].send(piece[:9])
            sender[0].send(piece)
        sender[0].connection.close()

    threading.Thread(target=send).start()
    assert b"".join(iter(receiver[0].receive, b"")) == b"".join(pieces)
    heads = b"".join(iter(receiver[1].receive, b""))
    assert len(heads) > 100 and b"".join(piece[:9] for piece in pieces).startswith(heads)
    assert [agent.recv(1) for agent in agents] == [b"", b""]


def test_another_key_gets_in_at_neither_end(held):
    near, far = pair(held)
    client = held.enter_context(tunnel(near, True, bytes(32)))
    server = held.enter_context(tunnel(far, False))
    for agent in (client, server):
        assert agent.recv(200).startswith(b"the TLS handshake failed")


@pytest.mark.parametrize("is_client", [True, False])
def test_plain_tls_without_the_key_does_not_get_in(held, tmp_path, is_client):
    near, far = pair(held)
    agent = held.enter_context(tunnel(near, is_client))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if is_client:
        context, _ = hub_context(tmp_path / "impostor.pem")
    with suppress(OSError):
        held.enter_context(context.wrap_socket(far, server_side=is_client))
    assert agent.recv(200).startswith(b"the TLS handshake failed")


def test_missing_library_is_named(held):
    agent = held.enter_context(tunnel(pair(held)[0], True, library="/nowhere/libssl.so"))
    assert agent.recv(200).startswith(b"cannot use OpenSSL: /nowhere/libssl.so")


@pytest.mark.skipif(not os.path.exists("/usr/include/openssl/ssl.h"), reason="needs libssl-dev")
def test_declarations_are_those_of_openssls_headers():
    source = """
        #include <openssl/err.h>
        #include <openssl/ssl.h>
        #include "libssl.h"
        #define NUMBER(name, value) _Static_assert(name == value, #name);
        #define CALL(result, name, ...) \\
            _Static_assert(__builtin_types_compatible_p(typeof(&name), typeof(libssl.name)), #name);
        LIBSSL_NUMBERS(NUMBER) LIBSSL_CALLS(CALL)
    """
    command = ["cc", "-fsyntax-only", f"-I{NATIVE.parent / 'tunnel'}", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
