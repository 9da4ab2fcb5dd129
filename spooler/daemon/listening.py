"""The spooler's side of the master's port: it chooses the addresses, and shares them."""

import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from nodeagent.protocol import layout
from nodeagent.protocol.master_port import (
    HANDSHAKE_SECONDS,
    MasterPort,
    Purpose,
    SocketKind,
    receive_sockets,
)
from spooler.home import socket_address
from spooler.model.refusal import Refusal


class Listeners:
    """A master's agent that outlived the last spooler still listens, so its sockets are reused."""

    def __init__(self, agent: Path, serve: Callable[[socket.socket], None]) -> None:
        self._handover = agent / layout.HANDOVER_SOCKET
        self._port = MasterPort({Purpose.CONTROL: serve})
        self._inherited: list[socket.socket] = []
        self._agent_is_stuck = False
        self._channel: socket.socket | None = None  # Until `share`, which starts to read it.
        try:
            self._channel = self._connect(HANDSHAKE_SECONDS)
            _, self._inherited = receive_sockets(self._channel)
        except OSError as error:
            self._agent_is_stuck = isinstance(error, TimeoutError)

    def open(self, listen: str) -> tuple[str, int]:
        """Takes ADDRESS:PORT, and gives the address and the port that it got."""
        try:
            family, address = _parse(listen)
            listener = self._reuse(address) or self._bind(family, address)
        except (OSError, ValueError, OverflowError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not ADDRESS:PORT"
            cure = "give --listen ADDRESS:PORT an address of this host and a free port"
            if self._agent_is_stuck:
                cure = "the master's agent may hold it, and does not answer: end that agent"
            raise Refusal(f"cannot listen on {listen}: {cause}; {cure}") from None
        self._set([*self._port.listeners, listener])
        return _address_of(listener)

    def shut(self, address: tuple[str, int]) -> None:
        for listener in self._port.listeners:
            if _address_of(listener) == address:
                listener.shutdown(socket.SHUT_RD)  # The agent stops accepting at the same moment.
                self._set([each for each in self._port.listeners if each is not listener])

    def share(self) -> None:
        """Pairs with the master's agent, unless it has, and gives up what it did not reuse."""
        while self._inherited:
            self._inherited.pop().close()
        if not self._port.channel:
            channel, self._channel = self._channel, None
            with suppress(OSError):
                self._port.pair(channel or self._connect(0), SocketKind.LISTENERS)

    def _set(self, listeners: list[socket.socket]) -> None:
        self._port.listen(listeners)
        self._port.announce(SocketKind.LISTENERS)

    def _connect(self, patience: float) -> socket.socket:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        channel.settimeout(patience)
        try:
            with socket_address(self._handover) as address:
                channel.connect(address)
        except OSError:
            channel.close()
            raise
        return channel

    def _reuse(self, address: tuple[str, int]) -> socket.socket | None:
        for listener in self._inherited:
            host, port = _address_of(listener)
            is_listening = listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if is_listening and address in ((host, port), (host, 0)):
                self._inherited.remove(listener)
                return listener
        return None

    def _bind(self, family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
        try:
            return _listen(family, address)
        except OSError as error:
            rivals = [each for each in self._inherited if _address_of(each)[1] == address[1]]
            if error.errno != errno.EADDRINUSE or not rivals:
                raise
        for rival in rivals:  # The admin has kept the port, and changed the address.
            rival.shutdown(socket.SHUT_RD)
        return _listen(family, address)


def _parse(listen: str) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """The address may also be `*` or the name of an interface, and the port `*`."""
    host, port = listen.rsplit(":", 1)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    own = (each.address for each in psutil.net_if_addrs().get(host, ()) if each.family == family)
    host = "0.0.0.0" if host == "*" else next(own, host.strip("[]"))
    found = socket.getaddrinfo(host, None, family, flags=socket.AI_NUMERICHOST)
    return family, (str(found[0][4][0]), 0 if port == "*" else int(port))


def _listen(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    listener = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        if family is socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except (OSError, OverflowError):
        listener.close()
        raise
    return listener


def _address_of(listener: socket.socket) -> tuple[str, int]:
    host, port, *_ = listener.getsockname()
    return host, port
