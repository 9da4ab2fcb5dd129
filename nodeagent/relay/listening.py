"""The master's agent's side of the master's port: it takes the nodes' links, and secures them."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nodeagent.directory import Directory
from nodeagent.protocol import layout
from nodeagent.protocol.master_port import (
    HANDSHAKE_SECONDS,
    MAX_STRANGERS,
    MasterPort,
    Purpose,
    SocketKind,
    WaitingList,
    descriptor_share,
)
from nodeagent.protocol.messages import Hub
from nodeagent.relay.certificate import hub_context
from nodeagent.relay.link import Link
from nodeagent.sockets import peer_credentials


class Listener:
    """`new_link` makes the hub's end of a connection, which is dropped unless soon trusted."""

    def __init__(
        self,
        directory: Directory,
        spooler_socket: Path,
        new_link: Callable[[], Link],
        take_direct: Callable[[socket.socket], None],
    ) -> None:
        self._context, certificate = hub_context(directory.path / "hub.pem")
        self.hub = Hub(certificate)
        self._new_link = new_link
        self._loop = asyncio.get_running_loop()
        self._port = MasterPort({Purpose.LINK: self._take_link, Purpose.DIRECT: take_direct})
        self._handshakes: dict[Link, asyncio.Task[None]] = {}
        room = min(MAX_STRANGERS, descriptor_share())
        self._newcomers = WaitingList(self._dismiss, room, 2 * HANDSHAKE_SECONDS)
        self._handover = directory.listen(layout.HANDOVER_SOCKET, socket.SOCK_SEQPACKET)
        self._spooler_socket = spooler_socket
        self._loop.add_reader(self._handover, self._on_spooler)

    def close(self) -> None:
        self._loop.remove_reader(self._handover)
        self._handover.close()
        self._port.close()
        self._newcomers.clear()

    def _on_spooler(self) -> None:
        with suppress(OSError):
            channel, _ = self._handover.accept()
            if peer_credentials(channel)[1] in self._spooler_users():
                self._port.pair(channel, SocketKind.HELD)
            else:
                channel.close()

    def _spooler_users(self) -> set[int]:
        """Those who could put a spooler of their own in its place anyway."""
        paths = (self._spooler_socket, self._spooler_socket.parent)
        return {0, os.geteuid(), *(path.stat().st_uid for path in paths if path.exists())}

    def _take_link(self, connection: socket.socket) -> None:
        link = self._new_link()
        self._newcomers.add(link)
        self._handshakes[link] = self._loop.create_task(self._shake_hands(link, connection))

    async def _shake_hands(self, link: Link, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(
                lambda: link, connection, ssl=self._context, ssl_handshake_timeout=HANDSHAKE_SECONDS
            )
        except OSError:
            self._newcomers.remove(link)
        finally:
            del self._handshakes[link]

    def _dismiss(self, link: Link) -> None:
        if link.host:
            return
        if handshake := self._handshakes.get(link):
            # A task that is cancelled before its first step would not close the connection.
            self._loop.call_soon(handshake.cancel)
        link.drop()
