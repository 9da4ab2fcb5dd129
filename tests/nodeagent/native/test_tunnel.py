"""Two real tunnels, or one and an impostor."""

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


def local_end(held, agent):
    assert agent.recv(200) == b"ready"
    ours, theirs = pair(held, socket.SOCK_SEQPACKET)
    socket.send_fds(agent, [b"\0"], [theirs.fileno()])
    theirs.close()
    ours.settimeout(60)
    return ours


def test_packets_arrive_whole_and_in_order_up_to_the_senders_end(held):
    agents = [held.enter_context(tunnel(end, bool(at))) for at, end in enumerate(pair(held))]
    sender, receiver = (local_end(held, agent) for agent in agents)
    draw = random.Random(1)
    sizes = (1, 16, 16380, 16384, 70_000, LONGEST_PACKET)
    packets = [draw.randbytes(draw.choice(sizes)) for _ in range(200)]

    def send():
        for packet in packets:
            sender.send(packet)
        sender.close()

    threading.Thread(target=send).start()
    assert list(iter(lambda: receiver.recv(2 * LONGEST_PACKET), b"")) == packets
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
