"""The master's side of the links: it lets in each node that shows its ticket."""

import hmac
import time
from collections.abc import Mapping

import msgspec

from nodeagent.relay.link import FrameKind, Join, Link
from nodeagent.relay.router import Router


class HubServer:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._tickets: Mapping[str, bytes] = {}
        self._last_heard: dict[str, float] = {}

    def set_tickets(self, tickets: Mapping[str, bytes]) -> None:
        before, self._tickets = self._tickets, tickets
        for node, link in list(self._router.links.items()):
            if tickets.get(node) != before.get(node):
                link.drop()

    def silences(self) -> dict[str, float]:
        """The seconds since each node was last heard."""
        heard = self._last_heard | {node: link.heard for node, link in self._router.links.items()}
        now = time.monotonic()
        return {node: now - then for node, then in heard.items()}

    def new_link(self) -> Link:
        return Link(self._on_frame, self._on_lost)

    def _on_lost(self, link: Link) -> None:
        if link.host:
            self._last_heard[link.host] = link.heard
        self._router.remove_link(link)

    def _on_frame(self, link: Link, kind: FrameKind, end: int, payload: memoryview) -> None:
        if link.host:
            self._router.on_frame(link, kind, end, payload)
            return
        join = msgspec.msgpack.decode(payload, type=Join)
        ticket = self._tickets.get(join.node)
        if kind is not FrameKind.JOIN or not ticket or not hmac.compare_digest(ticket, join.ticket):
            link.drop()
            return
        if older := self._router.links.get(join.node):
            older.drop()
        link.send(FrameKind.PING, 0)
        self._router.add_link(join.node, link)
