"""The master's side of the links: it listens, checks each node's ticket, and feeds the switch."""

import asyncio
import contextlib
import hmac
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path

from nodeagent.migrate.certificate import hub_context
from nodeagent.migrate.frames import Join, Kind, decode
from nodeagent.migrate.link import Link
from nodeagent.migrate.switch import Switch
from nodeagent.protocol.messages import Hub

_HANDSHAKE_SECONDS = 10


class HubServer:
    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self._tickets: Mapping[str, bytes] = {}
        self._strangers: set[Link] = set()
        self._server: asyncio.Server | None = None
        self._listener: socket.socket | None = None
        self._serving: asyncio.Task[None] | None = None

    def listen(self, host: str, directory: Path) -> Hub:
        """Called again, it moves to another address. The links that it has stay."""
        context, certificate = hub_context(directory / "hub.pem")
        self._stop_listening()
        self._listener = _listen(host, directory / "hub.port")
        self._serving = asyncio.create_task(self._serve(self._listener, context))
        return Hub(self._listener.getsockname()[1], certificate)

    async def _serve(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            self._greet,
            sock=listener,
            backlog=socket.SOMAXCONN,
            ssl=context,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS,
            start_serving=False,
        )
        await self._server.start_serving()

    def _stop_listening(self) -> None:
        if self._serving:
            self._serving.cancel()
        if self._server:
            self._server.close()
        if self._listener:
            self._listener.close()

    def set_tickets(self, tickets: Mapping[str, bytes]) -> None:
        before, self._tickets = self._tickets, tickets
        for node, link in list(self._switch.links.items()):
            if tickets.get(node) != before.get(node):
                link.drop()

    def ping(self) -> None:
        for link in list(self._switch.links.values()):
            link.ping(self._switch.lease)

    def close(self) -> None:
        self._stop_listening()
        for link in [*self._switch.links.values(), *self._strangers]:
            link.drop()

    def _greet(self) -> Link:
        link = Link(self._on_frame, self._switch.unlink)
        self._strangers.add(link)
        asyncio.get_running_loop().call_later(2 * _HANDSHAKE_SECONDS, self._dismiss, link)
        return link

    def _dismiss(self, link: Link) -> None:
        if link in self._strangers:
            self._strangers.remove(link)
            link.drop()

    def _on_frame(self, link: Link, kind: Kind, circuit: int, payload: memoryview) -> None:
        if link.node:
            self._switch.receive(link.node, kind, circuit, payload)
            return
        join = decode(payload, type=Join)
        ticket = self._tickets.get(join.node)
        if kind is not Kind.JOIN or not ticket or not hmac.compare_digest(ticket, join.ticket):
            self._dismiss(link)
            return
        if older := self._switch.links.get(join.node):
            older.drop()
        self._strangers.discard(link)
        link.trust(join.node)
        self._switch.links[join.node] = link
        link.send(Kind.PING, 0)
        link.send(Kind.SURVEY, 0, self._switch.survey)


def _listen(host: str, port_file: Path) -> socket.socket:
    """Keeps the last port if it is free, so that nodes find the hub while the spooler is away."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError, ValueError, OverflowError):
        return socket.create_server((host, int(port_file.read_text())), family=family)
    listener = socket.create_server((host, 0), family=family)
    port_file.write_text(f"{listener.getsockname()[1]}\n")
    return listener
