"""One TLS connection between a node and the hub, which carries the frames of all their traffic."""

import asyncio
import fcntl
import mmap
import socket
import struct
import termios
import time
from collections.abc import Callable
from enum import IntEnum
from typing import cast

import msgspec

from nodeagent.protocol.pings import SILENT_PINGS, ping_interval

Payload = bytes | memoryview


class FrameKind(IntEnum):
    JOIN = 1  # A node's first frame, with a Join.
    PING = 2
    CONTROL = 3  # A message for the agent at the far end.
    DATA = 4  # One packet for an end of a data connection.
    CLOSE = 5  # That connection is broken.


class Join(msgspec.Struct, frozen=True):
    node: str
    ticket: bytes


_HEADER = struct.Struct("<IBQ")
_KINDS = {kind.value: kind for kind in FrameKind}
_STRANGER_BYTES = 1 << 10
_BUFFER_BYTES = 1 << 20
_CONGESTED_BYTES = 1 << 20
_LAST_ACK = struct.Struct("56xI")  # tcp_info.tcpi_last_ack_recv: milliseconds ago.
_TURN_SECONDS = 0.1


class Link(asyncio.BufferedProtocol):
    """Its owner sets `on_frame`, whose payload is valid only during the call, and `on_lost`."""

    def __init__(
        self,
        on_frame: Callable[["Link", FrameKind, int, memoryview], None],
        on_lost: Callable[["Link"], None],
    ) -> None:
        self.host: str | None = None  # The far end, once it is trusted.
        self.path = ""  # Of the Unix socket that it has dialled, if it goes through ssh.
        self.heard = time.monotonic()
        self._on_frame = on_frame
        self._on_lost = on_lost
        self._transport: asyncio.Transport | None = None
        self._buffer = memoryview(bytearray(_STRANGER_BYTES))
        self._filled = 0
        self._outgoing = bytearray()
        self._congested = False
        self._behind = False  # Frames wait in the buffer for the next turn, and reading waits too.
        self._held: list[Callable[[], None]] = []

    def trust(self, host: str) -> None:
        """Names the far end, and from now on accepts frames of any size from it."""
        self.host = host

    def send(self, kind: FrameKind, end_number: int, payload: Payload = b"") -> None:
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outgoing += _HEADER.pack(len(payload), kind, end_number)
        self._outgoing += payload

    def hold(self, resume: Callable[[], None]) -> bool:
        """Whether a sender must pause. If so, `resume` is called later."""
        if self._congested:
            self._held.append(resume)
        return self._congested

    def connection(self) -> socket.socket | None:
        return self._transport.get_extra_info("socket") if self._transport else None

    def backlog(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else 0

    def ping(self, lease: float) -> None:
        """Drops a cut link: a new one is up sooner than TCP's next retransmission.

        An agent that is only busy gets longer, since reopening its connections would add to that.
        """
        silence, limit = time.monotonic() - self.heard, SILENT_PINGS * ping_interval(lease)
        lost = silence > lease / 2 or (silence > limit and self._unacknowledged_for() > limit)
        if lost and not self._behind:
            self.drop()
        elif self.host is not None:
            self.send(FrameKind.PING, 0)

    def _unacknowledged_for(self) -> float:
        """The seconds since the far host's kernel last answered, if it owes an answer."""
        connection = self.connection()
        if not connection or self.path:
            return 0
        if not any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))):
            return 0
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_ACK.size)
        return float(_LAST_ACK.unpack(info)[0]) / 1000

    def drop(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.abort()
            self._on_lost(self)
            self.resume_writing()

    def _flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, bytearray()
        if self._transport:
            self._transport.write(outgoing)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_CONGESTED_BYTES)
        if (connection := transport.get_extra_info("socket")).family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        held, self._held = self._held, []
        for resume in held:
            resume()

    def get_buffer(self, sizehint: int) -> memoryview:
        if self.host is not None and len(self._buffer) < _BUFFER_BYTES:
            # Unlike a bytearray, it costs an idle link only the page that its pings touch.
            larger = memoryview(mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE))
            larger[: self._filled] = self._buffer[: self._filled]
            self._buffer = larger
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self.heard = time.monotonic()
        self._filled += nbytes
        self._take_frames()

    def _take_frames(self) -> None:
        """A thousand frames may each start a process, and pings and leases must go on meanwhile."""
        buffer, start, filled = self._buffer, 0, self._filled
        turn_end, behind = time.monotonic() + _TURN_SECONDS, False
        while self._transport and filled - start >= _HEADER.size:
            if behind := time.monotonic() > turn_end:
                asyncio.get_running_loop().call_soon(self._take_frames)
                break
            length, kind, end_number = _HEADER.unpack_from(buffer, start)
            limit = _STRANGER_BYTES if self.host is None else _BUFFER_BYTES
            if kind not in _KINDS or _HEADER.size + length > limit:
                self.drop()
                break
            end = start + _HEADER.size + length
            if end > filled:
                break
            try:
                self._on_frame(self, _KINDS[kind], end_number, buffer[end - length : end])
            except (msgspec.DecodeError, UnicodeDecodeError):
                self.drop()
            start = end
        self._filled = filled - start if self._transport else 0
        if start:
            buffer[: self._filled] = buffer[start : start + self._filled]
        if self._transport and behind != self._behind:
            self._behind = behind
            if behind:
                self._transport.pause_reading()
            else:
                self._transport.resume_reading()
