"""Carries the connections of commands on a node, such as qsub in a job, to the spooler."""

import asyncio
import itertools
import socket
import time
from collections import Counter
from collections.abc import Callable
from typing import cast

from nodeagent.protocol.messages import ClientClosed, ClientData, ClientOpened, FromAgent
from nodeagent.sockets import peer_credentials

MAX_CLIENTS_A_USER = 8192
MAX_UNREAD = 256 << 20  # Bytes of answers that one command may leave unread.
BYTES_A_SECOND = 32 << 20  # From one user, so that a flood does not fill the node's link.


class Forwarder:
    """Commands wait while the spooler is away, and are cut off when a byte may have been lost."""

    def __init__(self, send: Callable[[FromAgent], None]) -> None:
        self.send = send
        self.clients: dict[int, _ForwardedClient] = {}
        self.by_user: Counter[int] = Counter()
        self.busy_until: dict[int, float] = {}
        self.is_open = False
        self.numbers = itertools.count(time.time_ns() // 1000)  # Unlike an earlier agent's.

    async def serve(self, listener: socket.socket) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        return await loop.create_unix_server(
            lambda: _ForwardedClient(self), sock=listener, backlog=socket.SOMAXCONN
        )

    def set_open(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            for client in list(self.clients.values()):
                if is_open:
                    client.announce()
                else:
                    client.transport.close()

    def deliver(self, message: ClientData | ClientClosed) -> None:
        client = self.clients.get(message.client)
        if not client or client.transport.is_closing():
            if isinstance(message, ClientData):
                self.send(ClientClosed(message.client))
        elif isinstance(message, ClientClosed):
            client.announced = False
            client.transport.close()
        elif client.transport.get_write_buffer_size() > MAX_UNREAD:
            client.transport.abort()
        else:
            client.transport.write(message.data)


class _ForwardedClient(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self._number = next(forwarder.numbers)
        self._early = b""
        self.announced = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        _, self._uid, self._gid = peer_credentials(transport.get_extra_info("socket"))
        self._forwarder.clients[self._number] = self
        self._forwarder.by_user[self._uid] += 1
        if self._forwarder.by_user[self._uid] > MAX_CLIENTS_A_USER:
            transport.close()
        elif self._forwarder.is_open:
            self.announce()

    def announce(self) -> None:
        if self.announced or self.transport.is_closing():
            return
        self.announced = True
        self._forwarder.send(ClientOpened(self._number, self._uid, self._gid))
        if self._early:
            self._forwarder.send(ClientData(self._number, self._early))
            self._early = b""
            self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if not self.announced:
            self._early += data
            self.transport.pause_reading()
            return
        self._forwarder.send(ClientData(self._number, data))
        now, busy_until = time.monotonic(), self._forwarder.busy_until
        busy_until[self._uid] = max(busy_until.get(self._uid, 0), now) + len(data) / BYTES_A_SECOND
        if (debt := busy_until[self._uid] - now) > 0.1:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(debt, self.transport.resume_reading)

    def connection_lost(self, error: Exception | None) -> None:
        del self._forwarder.clients[self._number]
        self._forwarder.by_user[self._uid] -= 1
        if self.announced:
            self._forwarder.send(ClientClosed(self._number))
