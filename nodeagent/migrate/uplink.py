"""A node's side of its link: it dials the hub, and dials again whenever the link is lost."""

import asyncio
import contextlib
from collections.abc import Callable

from nodeagent.migrate import packets
from nodeagent.migrate.certificate import node_context
from nodeagent.migrate.frames import Join, Kind, Payload, encode
from nodeagent.migrate.link import Link
from nodeagent.migrate.station import Station
from nodeagent.protocol.messages import Hub

_DIAL_SECONDS, _HANDSHAKE_SECONDS = 3, 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class Uplink:
    def __init__(self, node: str, host: str, station: Station, lease: float) -> None:
        self.lease = lease
        self.heard = 0.0
        self._node = node
        self._host = host
        self._station = station
        self._link: Link | None = None
        self._aim: tuple[Hub, bytes] | None = None
        self._dialler: asyncio.Task[None] | None = None

    def aim(self, hub: Hub, ticket: bytes) -> None:
        if self._aim != (hub, ticket):
            self.close()
            self._aim = hub, ticket
            self._dialler = asyncio.create_task(self._stay_linked(hub, ticket))

    def close(self) -> None:
        if self._dialler:
            self._dialler.cancel()
        if self._link:
            self._link.drop()

    def ping(self) -> None:
        if self._link:
            self._link.ping(self.lease)

    def send(self, kind: Kind, circuit: int, payload: Payload = b"") -> None:
        if self._link:
            self._link.send(kind, circuit, payload)
        elif kind is Kind.OPEN:
            line = f"{self._node} has lost contact with the master"
            self._station.send(Kind.DATA, circuit, packets.refusal(line, self.lease))
            self._station.send(Kind.CLOSE, circuit)

    def hold(self, circuit: int, resume: Callable[[], None]) -> bool:
        return self._link.hold(circuit, resume) if self._link else False

    async def _stay_linked(self, hub: Hub, ticket: bytes) -> None:
        pause = _FIRST_PAUSE
        while True:
            heard = self.heard
            with contextlib.suppress(OSError):
                await self._serve_link(hub, ticket)
            pause = _FIRST_PAUSE if self.heard > heard else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _serve_link(self, hub: Hub, ticket: bytes) -> None:
        lost = asyncio.Event()

        def on_lost(link: Link) -> None:
            if link is self._link:
                self._link = None
                self._station.break_circuits()
            lost.set()

        def on_connected() -> Link:
            """The hub may have a thousand handshakes to do, and dialling again would add one."""
            if not deadline.expired():
                deadline.reschedule(loop.time() + _HANDSHAKE_SECONDS)
            return Link(self._on_frame, on_lost)

        loop = asyncio.get_running_loop()
        async with asyncio.timeout(_DIAL_SECONDS) as deadline:
            context = node_context(hub.certificate)
            _, link = await loop.create_connection(on_connected, self._host, hub.port, ssl=context)
        if not lost.is_set():
            link.trust("the hub")
            link.send(Kind.JOIN, 0, encode(Join(self._node, ticket)))
            self._link = link
            await lost.wait()

    def _on_frame(self, link: Link, kind: Kind, circuit: int, payload: memoryview) -> None:
        self.heard = link.heard
        self._station.send(kind, circuit, payload)
