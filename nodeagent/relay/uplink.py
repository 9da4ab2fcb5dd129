"""A node's side of its link: it dials the hub, and dials again whenever the link is lost."""

import asyncio
import contextlib

import msgspec

from nodeagent.protocol.messages import Hub
from nodeagent.relay.dialling import dial_hub
from nodeagent.relay.link import FrameKind, Join, Link
from nodeagent.relay.router import Router

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class Uplink:
    def __init__(self, node: str, endpoint: str, hub_name: str, router: Router) -> None:
        self.heard = 0.0
        self._node = node
        self._endpoint = endpoint
        self._hub_name = hub_name
        self._router = router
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
        if link := self._router.links.get(self._hub_name):
            link.drop()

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
            self._router.remove_link(link)
            lost.set()

        link = await dial_hub(self._endpoint, hub, lambda: Link(self._on_frame, on_lost))
        if not lost.is_set():
            link.send(FrameKind.JOIN, 0, msgspec.msgpack.encode(Join(self._node, ticket)))
            self._router.add_link(self._hub_name, link)
            await lost.wait()

    def _on_frame(self, link: Link, kind: FrameKind, end: int, payload: memoryview) -> None:
        self.heard = link.heard
        self._router.on_frame(link, kind, end, payload)
