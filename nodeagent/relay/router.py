"""Takes each frame where it belongs: data to the far end of its connection, control to the agent.

The two ends of a data connection have numbers that differ in the lowest bit, and a frame bears the
number of the end that it goes to. A node sends all its frames to the hub.
"""

import socket
from collections.abc import Callable
from functools import partial
from typing import Protocol

from nodeagent.relay.link import FrameKind, Link, Payload
from nodeagent.relay.local_end import LocalEnd

_BACKLOG_BYTES = 64 << 20  # Past this the hub breaks a connection between two nodes.


class LinkListener(Protocol):
    def on_linked(self, host: str) -> None: ...

    def on_unlinked(self, host: str) -> None: ...

    def on_control(self, host: str, message: Payload) -> None: ...


def far_end(end: int) -> int:
    return end ^ 1


class Router:
    """`hub` is what a node calls the far end of its one link. It is None on the hub itself."""

    def __init__(self, host: str, hub: str | None, listener: LinkListener) -> None:
        self.links: dict[str, Link] = {}
        self._host, self._hub, self._listener = host, hub, listener
        self._ends: dict[int, Callable[[], None]] = {}  # With what to call when each is closed.
        self._carried: dict[int, LocalEnd] = {}  # Those of them that are not direct.
        self._hosts: dict[int, str] = {}  # On the hub: where each end is.

    def add_link(self, host: str, link: Link) -> None:
        link.trust(host)
        self.links[host] = link
        self._listener.on_linked(host)

    def remove_link(self, link: Link) -> None:
        if link.host is None or self.links.get(link.host) is not link:
            return
        del self.links[link.host]
        self._listener.on_unlinked(link.host)
        if self._hub is not None:
            self.close_ends()
        for end in [end for end, host in self._hosts.items() if host == link.host]:
            self._send(FrameKind.CLOSE, far_end(end))

    def tell(self, host: str, message: bytes) -> None:
        if link := self.links.get(host):
            link.send(FrameKind.CONTROL, 0, message)

    def join(self, end: int, host: str, far_host: str) -> None:
        self._hosts[end], self._hosts[far_end(end)] = host, far_host

    def attach(self, end: int, connection: socket.socket, on_closed: Callable[[], None]) -> None:
        forward = partial(self._send, FrameKind.DATA, far_end(end))
        local = LocalEnd(connection, forward, partial(self._hold, end), partial(self.close, end))
        self._ends[end], self._carried[end] = on_closed, local

    def watch(self, end: int, size: int, packets: int, on_traffic: Callable[[], None]) -> None:
        if local := self._carried.get(end):
            local.watch(size, packets, on_traffic)

    def stop_carrying(self, end: int) -> None:
        """The connection stays open, and is closed as before, but its bytes go another way."""
        if local := self._carried.pop(end, None):
            local.close()

    def close(self, end: int) -> None:
        """Breaks a connection at its end on this host, attached or not."""
        self._send(FrameKind.CLOSE, far_end(end))
        self._close_here(end)

    def close_ends(self) -> None:
        for end in list(self._ends):
            self._close_here(end)

    def on_frame(self, link: Link, kind: FrameKind, end: int, payload: memoryview) -> None:
        assert link.host is not None
        if kind is FrameKind.CONTROL:
            self._listener.on_control(link.host, payload)
        elif kind not in (FrameKind.DATA, FrameKind.CLOSE):
            return
        elif self._hub is not None:
            self._deliver(kind, end, payload)
        elif self._hosts.get(far_end(end)) == link.host:
            self._send(kind, end, payload)

    def _link_to(self, end: int) -> Link | None:
        host = self._hosts.get(end) if self._hub is None else self._hub
        return None if host is None else self.links.get(host)

    def _hold(self, end: int, resume: Callable[[], None]) -> bool:
        link = self._link_to(far_end(end))
        return link.hold(resume) if link else False

    def _send(self, kind: FrameKind, end: int, payload: Payload = b"") -> None:
        link, is_here = self._link_to(end), self._hosts.get(end) == self._host
        if link and kind is FrameKind.DATA and link.backlog() > _BACKLOG_BYTES:
            self._send(FrameKind.CLOSE, far_end(end))
            kind, payload = FrameKind.CLOSE, b""
        if kind is FrameKind.CLOSE and end in self._hosts:
            del self._hosts[end], self._hosts[far_end(end)]
        if link:
            link.send(kind, end, payload)
        elif is_here:
            self._deliver(kind, end, payload)

    def _deliver(self, kind: FrameKind, end: int, payload: Payload) -> None:
        if kind is FrameKind.CLOSE:
            self._close_here(end)
        elif local := self._carried.get(end):
            local.deliver(payload)

    def _close_here(self, end: int) -> None:
        self.stop_carrying(end)
        if on_closed := self._ends.pop(end, None):
            on_closed()
