"""One end of a data connection: the agent's socket to a ghost or a keeper, with a bounded queue."""

import asyncio
import errno
import socket
from collections import deque
from collections.abc import Callable

from nodeagent.relay.link import Payload

MAX_PACKET = 132 << 10  # native/lib/stream/channel.h has the same number.
_QUEUE_BYTES = 8 << 20  # Well above what a ghost or a keeper leaves unacknowledged.
_SEND_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 512 << 10
_BATCH_PACKETS = 64
_TRY_LATER = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM)
_inbox = memoryview(bytearray(MAX_PACKET))


class LocalEnd:
    """`must_pause` says whether reading has to wait, and then calls its argument later."""

    def __init__(
        self,
        connection: socket.socket,
        forward: Callable[[Payload], None],
        must_pause: Callable[[Callable[[], None]], bool],
        on_broken: Callable[[], None],
    ) -> None:
        self._socket = connection
        self._forward, self._must_pause, self._on_broken = forward, must_pause, on_broken
        self._loop = asyncio.get_running_loop()
        self._queue: deque[bytes] = deque()
        self._queued = 0
        self._is_open = True
        self._size_left = self._packets_left = 0
        self._on_traffic: Callable[[], None] | None = None
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._listen()

    def watch(self, size: int, packets: int, on_traffic: Callable[[], None]) -> None:
        """Calls back once, when either amount has passed in the two directions together."""
        self._size_left, self._packets_left, self._on_traffic = size, packets, on_traffic

    def deliver(self, packet: Payload) -> None:
        self._count(len(packet))
        if not self._queue:
            if self._write(packet):
                return
            self._loop.add_writer(self._socket.fileno(), self._drain)
        self._queue.append(bytes(packet))
        self._queued += len(packet)
        if self._queued > _QUEUE_BYTES:
            self._on_broken()

    def close(self) -> None:
        """Drops what is queued: the sender repeats it on the next connection."""
        self._is_open = False
        self._loop.remove_reader(self._socket.fileno())
        if self._queue:
            self._loop.remove_writer(self._socket.fileno())
        self._socket.close()

    def _count(self, size: int) -> None:
        self._size_left -= size
        self._packets_left -= 1
        if self._on_traffic and (self._size_left <= 0 or self._packets_left <= 0):
            self._loop.call_soon(self._on_traffic)
            self._on_traffic = None

    def _listen(self) -> None:
        if self._is_open:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def _read(self) -> None:
        if self._must_pause(self._listen):
            self._loop.remove_reader(self._socket.fileno())
            return
        total = 0
        for _ in range(_BATCH_PACKETS):
            try:
                size = self._socket.recv_into(_inbox)
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # Reported once, ahead of the packets that are still there to read.
            if not size:
                self._on_broken()
                return
            self._count(size)
            self._forward(_inbox[:size])
            total += size
            if total >= _BATCH_BYTES or not self._is_open:
                return

    def _write(self, packet: Payload) -> bool:
        try:
            self._socket.send(packet)
        except OSError as error:
            return error.errno not in _TRY_LATER  # A hangup is left for the reader to report.
        return True

    def _drain(self) -> None:
        while self._queue and self._write(self._queue[0]):
            self._queued -= len(self._queue.popleft())
        if not self._queue:
            self._loop.remove_writer(self._socket.fileno())
