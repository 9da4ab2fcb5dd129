"""An agent's socket to one ghost or keeper: whole packets both ways, and a bounded queue."""

import asyncio
import contextlib
import errno
import os
import socket
from collections import deque
from collections.abc import Iterator

from nodeagent.migrate.frames import Kind, Payload, Peer
from nodeagent.migrate.packets import MAX_PACKET

_QUEUE_BYTES = 8 << 20  # Well above what a ghost or a keeper leaves unacknowledged.
_SEND_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 512 << 10
_BATCH_PACKETS = 64
_TRY_LATER = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM)
_inbox = memoryview(bytearray(MAX_PACKET))


def packet_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


@contextlib.contextmanager
def short_address(path: str) -> Iterator[str]:
    """A socket's address holds 107 bytes, and an agent's directory may have a longer name."""
    parent, _, name = path.rpartition("/")
    folder = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


class Port:
    """One end of a circuit. It is in `ports` for as long as the circuit lasts."""

    def __init__(
        self, connection: socket.socket, circuit: int, hub: Peer, ports: dict[int, "Port"]
    ) -> None:
        self.circuit = circuit
        self.hub = hub
        self._socket = connection
        self._ports = ports
        self._loop = asyncio.get_running_loop()
        self._queue: deque[bytes] = deque()
        self._queued = 0
        ports[circuit] = self
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._listen()

    @property
    def is_open(self) -> bool:
        return self.circuit in self._ports

    def on_packet(self, packet: memoryview) -> None:
        self.hub.send(Kind.DATA, self.circuit, packet)

    def on_hangup(self) -> None:
        self.hub.send(Kind.CLOSE, self.circuit)

    def on_closed(self) -> None:
        pass

    def deliver(self, packet: Payload) -> None:
        if not self._queue:
            if self._write(packet):
                return
            self._loop.add_writer(self._socket.fileno(), self._drain)
        self._queue.append(bytes(packet))
        self._queued += len(packet)
        if self._queued > _QUEUE_BYTES:
            self.close()
            self.hub.send(Kind.CLOSE, self.circuit)

    def close(self) -> None:
        """Drops what is queued: the sender repeats it on the next circuit."""
        if self._ports.pop(self.circuit, None):
            self._loop.remove_reader(self._socket.fileno())
            if self._queue:
                self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self.on_closed()

    def _listen(self) -> None:
        if self.is_open:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def _read(self) -> None:
        if self.hub.hold(self.circuit, self._listen):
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
                self.close()
                self.on_hangup()
                return
            self.on_packet(_inbox[:size])
            total += size
            if total >= _BATCH_BYTES or not self.is_open:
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
