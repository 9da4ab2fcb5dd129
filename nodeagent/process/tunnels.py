"""Starts the tunnels (native/tunnel/) that carry busy data connections, each as its job's owner.

A tunnel does an agent's work, so it lies outside the job's limits and ends with the agent.
"""

import asyncio
import contextlib
import functools
import os
import re
import signal
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodeagent.process import record
from nodeagent.process.launcher import Launcher, encode_order
from nodeagent.protocol.attempt import User
from nodeagent.protocol.system_calls import memfd_create, pidfd_open, pidfd_send_signal

_AGENT_FD, _NETWORK_FD = 4, 5  # native/tunnel/tunnel.h has the same numbers.
_READY = b"ready"
_LONGEST_LINE = 1024


class Tunnel:
    """The agent's socket to one."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    async def ready(self) -> None:
        """Waits for its handshake. Raises OSError with the reason if that fails."""
        if (line := await self.said()) != _READY:
            raise OSError(line.decode(errors="replace") or "its tunnel has ended")

    async def said(self) -> bytes:
        """Is empty once it has ended."""
        return await asyncio.get_running_loop().sock_recv(self._socket, _LONGEST_LINE)

    def hand(self, local_end: socket.socket) -> None:
        socket.send_fds(self._socket, [b"\0"], [local_end.fileno()])


@contextlib.contextmanager
def run_tunnel(
    launcher: Launcher,
    user: User,
    connections: Sequence[socket.socket],
    key: bytes | None = None,
    is_client: bool = False,
) -> Iterator[Tunnel]:
    """Takes over one connection with a key, or two without. Raises OSError."""
    settings = {"key": key, "is_client": is_client, "library": libssl()}
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        with theirs, os.fdopen(memfd_create("order"), "wb", 0) as order:
            order.write(bytes(record.SIZE) + encode_order(launcher.tunnel_order(user) | settings))
            numbered = dict(enumerate((each.fileno() for each in connections), _NETWORK_FD))
            pid = launcher.spawn(
                ("tunnel",), order.fileno(), numbered | {_AGENT_FD: theirs.fileno()}
            )
        for each in connections:
            each.close()
        process = pidfd_open(pid)
        ours.setblocking(False)
        try:
            yield Tunnel(ours)
        finally:
            with contextlib.suppress(ProcessLookupError):
                pidfd_send_signal(process, signal.SIGKILL)  # Its owner may have stopped it.
            asyncio.get_running_loop().add_reader(process, _reap, pid, process)


def _reap(pid: int, process: int) -> None:
    asyncio.get_running_loop().remove_reader(process)
    with contextlib.suppress(ChildProcessError):  # A hunt for a job's strays reaps it too.
        os.waitpid(pid, os.WNOHANG)
    os.close(process)


@functools.cache
def libssl() -> bytes:
    """The OpenSSL that this interpreter has loaded, or the system's if it has its own built in."""
    loaded = re.search(rb"/.*/libssl\.so[.\d]*", Path("/proc/self/maps").read_bytes())
    return loaded[0] if loaded else b"libssl.so.3"
