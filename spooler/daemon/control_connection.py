"""Carries one agent's connection to ZeroMQ, which cannot adopt a socket that another accepted."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

_CHUNK_BYTES = 1 << 16
# The two ways in which a server ends its handshake (ZeroMQ's RFC 26). Neither is encrypted.
_READY, _KEY_REFUSED = b"\x05READY", b"\x05ERROR\x03400"


class ControlConnection:
    def __init__(
        self,
        outer: socket.socket,
        router_address: str,
        on_admitted: Callable[["ControlConnection"], None],
        on_closed: Callable[["ControlConnection"], None],
    ) -> None:
        """Raises OSError, and then leaves `outer` open."""
        self.address: str = outer.getpeername()[0]
        self.is_admitted = self.is_refused = False
        self._on_admitted, self._on_closed = on_admitted, on_closed
        self._loop = asyncio.get_running_loop()
        outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        outer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        inner = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            inner.connect(router_address)
        except OSError:
            inner.close()
            raise
        self._outer, self._inner = outer, inner
        self._loop.add_reader(outer, self._carry, outer, inner)
        self._loop.add_reader(inner, self._carry, inner, outer)

    def close(self) -> None:
        for end in (self._outer, self._inner):
            self._loop.remove_reader(end)
            self._loop.remove_writer(end)
            end.close()
        self._on_closed(self)

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        try:
            data = source.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        if not self.is_admitted and source is self._inner:
            self._follow_handshake(data)
        if rest := _send(target, data):
            self._loop.remove_reader(source)
            self._loop.add_writer(target, self._finish, source, target, rest)

    def _finish(self, source: socket.socket, target: socket.socket, data: bytes) -> None:
        if rest := _send(target, data):
            self._loop.add_writer(target, self._finish, source, target, rest)
        else:
            self._loop.remove_writer(target)
            self._loop.add_reader(source, self._carry, source, target)

    def _follow_handshake(self, data: bytes) -> None:
        self.is_refused |= _KEY_REFUSED in data
        if _READY in data:
            self.is_admitted = True
            self._on_admitted(self)


def _send(target: socket.socket, data: bytes) -> bytes:
    """Gives what did not fit. A broken target is closed once its own last bytes have been read."""
    with suppress(OSError):
        try:
            return data[target.send(data) :]
        except BlockingIOError:
            return data
    return b""
