"""Carries many connections over one stream of bytes: the standard input and output of an ssh.

ssh's own forwarding is often forbidden, and this needs no more than the right to run a command.
The host's side opens the channels. Each has a window, so one that is not read holds up no other.
"""

import asyncio
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from itertools import count

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

WINDOW_BYTES = 2 << 20
FRAME_BYTES = 128 << 10
PING_SECONDS, SILENCE_SECONDS = 2, 12
FLUSH_SECONDS = 2
_HEADER = struct.Struct("<BII")  # The kind, the channel, and a count of bytes.


class FrameKind(IntEnum):
    OPEN = 1
    DATA = 2  # Only this one is followed by its bytes.
    TAKEN = 3
    CLOSE = 4
    PING = 5
    LEAVE = 6  # From the master: end the agent and its jobs.


class _Channel:
    def __init__(self) -> None:
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue()  # Empty bytes stand for the end.
        self.room = WINDOW_BYTES
        self.has_room = asyncio.Event()


class Multiplexer:
    """`dial` makes the connection for a channel that the far side opens, or raises OSError."""

    def __init__(
        self, stream: Connection, dial: Callable[[], Awaitable[Connection]] | None = None
    ) -> None:
        self.told_to_leave = asyncio.Event()
        self._reader, self._writer = stream
        self._dial = dial
        self._channels: dict[int, _Channel] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._numbers = count(1)
        self._turn = asyncio.Lock()
        self._heard = time.monotonic()

    async def run(self) -> None:
        """Until the stream ends. Raises TimeoutError if it falls silent instead."""
        reading = asyncio.create_task(self._read_frames())
        try:
            while not (await asyncio.wait([reading], timeout=PING_SECONDS))[0]:
                if time.monotonic() - self._heard > SILENCE_SECONDS:
                    raise TimeoutError
                self.send(FrameKind.PING)
            for channel in self._channels.values():
                channel.arrived.put_nowait(b"")
            await self.flush()
        finally:
            for task in (reading, *self._tasks):
                task.cancel()

    async def flush(self) -> None:
        """Gives the channels that are closing a moment to pass their last bytes on."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=FLUSH_SECONDS)

    def open(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def given() -> Connection:
            return reader, writer

        number = next(self._numbers)
        self.send(FrameKind.OPEN, number)
        self._start(number, given)

    def send(self, kind: FrameKind, number: int = 0, size: int = 0, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(kind, number, size) + data)

    async def _read_frames(self) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                kind, number, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                if kind not in _KINDS or (kind == FrameKind.DATA and size > FRAME_BYTES):
                    return
                data = await self._reader.readexactly(size) if kind == FrameKind.DATA else b""
                self._heard, channel = time.monotonic(), self._channels.get(number)
                if kind == FrameKind.LEAVE:
                    self.told_to_leave.set()
                elif kind == FrameKind.OPEN and self._dial and not channel:
                    self._start(number, self._dial)
                elif channel and kind == FrameKind.TAKEN:
                    channel.room += size
                    channel.has_room.set()
                elif channel and kind in (FrameKind.DATA, FrameKind.CLOSE):
                    channel.arrived.put_nowait(data)

    def _start(self, number: int, connect: Callable[[], Awaitable[Connection]]) -> None:
        channel = self._channels[number] = _Channel()
        task = asyncio.create_task(self._carry(number, channel, connect))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _carry(
        self, number: int, channel: _Channel, connect: Callable[[], Awaitable[Connection]]
    ) -> None:
        with suppress(OSError):
            reader, writer = await connect()
            ways = (self._pass_on(number, channel, reader), self._deliver(number, channel, writer))
            tasks = [asyncio.create_task(way) for way in ways]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                writer.close()
                for task in tasks:
                    task.cancel()
        del self._channels[number]
        self.send(FrameKind.CLOSE, number)

    async def _pass_on(self, number: int, channel: _Channel, reader: asyncio.StreamReader) -> None:
        """Channels take turns, so that a heartbeat never waits behind much of a download."""
        with suppress(OSError):
            while data := await reader.read(FRAME_BYTES):
                while channel.room < len(data):
                    channel.has_room.clear()
                    await channel.has_room.wait()
                channel.room -= len(data)
                async with self._turn:
                    await self._writer.drain()
                    self.send(FrameKind.DATA, number, len(data), data)

    async def _deliver(self, number: int, channel: _Channel, writer: asyncio.StreamWriter) -> None:
        """After a failed write the connection's last bytes may still be there to pass on."""
        taken = 0
        while data := await channel.arrived.get():
            with suppress(OSError):
                if not writer.is_closing():
                    writer.write(data)
                    await writer.drain()
            if (taken := taken + len(data)) >= WINDOW_BYTES // 4:
                self.send(FrameKind.TAKEN, number, taken)
                taken = 0


_KINDS = frozenset(FrameKind)
