"""Makes direct connections, and keeps the tunnel of each until it ends or is closed.

A node dials the master's port, and opens with the connection's one-time name. The master gives
what arrives to a tunnel: its own end's, or one that joins two nodes. The name only sorts the
arrivals. It is the key, which the two ends alone use, that lets a tunnel in.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Coroutine
from functools import partial

from nodeagent.process.launcher import Launcher
from nodeagent.process.tunnels import Tunnel, run_tunnel
from nodeagent.protocol.attempt import User
from nodeagent.protocol.master_port import (
    HANDSHAKE_SECONDS,
    MAX_STRANGERS,
    NAME_BYTES,
    Purpose,
    WaitingList,
    descriptor_share,
)
from nodeagent.relay.dialling import dial_again
from nodeagent.relay.link import Link

log = logging.getLogger(__name__)

_OPENING_BYTES = 1 + NAME_BYTES


class DirectConnections:
    """`uplink` gives a node's link to the hub, if it has one. It is None on the master."""

    def __init__(self, launcher: Launcher, uplink: Callable[[], Link | None] | None) -> None:
        self._launcher, self._uplink = launcher, uplink
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[int | bytes, asyncio.Task[None]] = {}  # By end, or by name if joining.
        self._ready: dict[int, Tunnel] = {}
        self._expected: dict[bytes, asyncio.Queue[socket.socket]] = {}
        room = min(MAX_STRANGERS, descriptor_share())
        self._nameless = WaitingList(self._turn_away, room, HANDSHAKE_SECONDS)
        self._last_trouble = ""

    def open(
        self,
        end: int,
        user: User,
        name: bytes,
        key: bytes,
        on_ready: Callable[[], None],
        on_ended: Callable[[], None],
    ) -> None:
        """Neither callback is called after `close`."""

        async def carry() -> None:
            with contextlib.ExitStack() as held:
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    connections = await self._meet(name, 1, held)
                    started = run_tunnel(self._launcher, user, connections, key, bool(end % 2))
                    tunnel = held.enter_context(started)
                    await tunnel.ready()
                self._ready[end] = tunnel
                on_ready()
                await tunnel.said()

        self._run(end, carry, on_ended)

    def join(self, user: User, name: bytes) -> None:
        """On the master: passes the bytes between two nodes."""

        async def carry() -> None:
            with contextlib.ExitStack() as held:
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    connections = await self._meet(name, 2, held)
                await held.enter_context(run_tunnel(self._launcher, user, connections)).said()

        self._run(name, carry, lambda: None)

    def switch(self, end: int, local_end: socket.socket) -> None:
        """Gives a tunnel that is ready its ghost's or keeper's socket. Raises OSError."""
        if not (tunnel := self._ready.pop(end, None)):
            raise ConnectionResetError
        tunnel.hand(local_end)

    def close(self, which: int | bytes) -> None:
        if isinstance(which, int):
            self._ready.pop(which, None)
        if task := self._tasks.pop(which, None):
            task.cancel()

    def close_all(self) -> None:
        self._nameless.clear()
        for which in list(self._tasks):
            self.close(which)

    def take(self, connection: socket.socket) -> None:
        """Serves the master's port."""
        self._nameless.add(connection)
        self._loop.add_reader(connection, self._read_name, connection, bytearray())

    def _read_name(self, connection: socket.socket, opening: bytearray) -> None:
        try:
            part = connection.recv(_OPENING_BYTES - len(opening))
        except BlockingIOError:
            return
        except OSError:
            part = b""
        opening += part
        if arrivals := self._expected.get(bytes(opening[1:])):
            self._nameless.remove(connection)
            self._loop.remove_reader(connection)
            arrivals.put_nowait(connection)
        elif not part or len(opening) == _OPENING_BYTES:
            self._nameless.drop(connection)

    def _turn_away(self, connection: socket.socket) -> None:
        self._loop.remove_reader(connection)
        connection.close()

    async def _meet(
        self, name: bytes, count: int, held: contextlib.ExitStack
    ) -> list[socket.socket]:
        if self._uplink:
            connection = held.enter_context(await dial_again(self._uplink()))
            await self._loop.sock_sendall(connection, Purpose.DIRECT.value + name)
            return [connection]
        arrivals = self._expected[name] = asyncio.Queue()
        try:
            return [held.enter_context(await arrivals.get()) for _ in range(count)]
        finally:
            self._expected.pop(name, None)
            while not arrivals.empty():
                arrivals.get_nowait().close()

    def _run(
        self,
        which: int | bytes,
        carry: Callable[[], Coroutine[None, None, None]],
        on_ended: Callable[[], None],
    ) -> None:
        self.close(which)
        task = self._tasks[which] = self._loop.create_task(carry())
        task.add_done_callback(partial(self._on_done, which, on_ended))

    def _on_done(
        self, which: int | bytes, on_ended: Callable[[], None], task: asyncio.Task[None]
    ) -> None:
        error = None if task.cancelled() else task.exception()
        if self._tasks.get(which) is not task:
            return
        self.close(which)
        if error and (trouble := str(error) or "the far end was silent") != self._last_trouble:
            self._last_trouble = trouble
            log.warning("a busy stream has no direct connection, and stays slow: %s", trouble)
        on_ended()
