"""The master's one port, which the spooler and the master's agent both hold.

Every connection from a node comes here, and its first byte says what it is for. Either daemon may
accept it. It looks at that byte without reading it, and then serves the connection or hands the
descriptor to the other daemon. So neither carries the other's bytes, and the port stays open while
either lives. A connection for a daemon that is away waits for it, since a node that was turned away
would dial again at once.

The spooler decides where to listen. It connects to the handover socket in the agent's directory,
and the two pass sockets over it. To add a kind of connection, give it a `Purpose`, and give
that a server in one of the daemons.
"""

import asyncio
import errno
import resource
import socket
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Generic, TypeVar

HANDSHAKE_SECONDS = 10  # For each step of a connection's way in.
NAME_BYTES = 16  # Of a direct connection.
MAX_STRANGERS = 512
A_TURN = 32
_MAX_LISTENERS = 8
_REST_SECONDS = 0.5

T = TypeVar("T")


class Purpose(Enum):
    """A connection's first byte."""

    CONTROL = b"\xff"  # ZeroMQ's greeting, for the spooler.
    LINK = b"\x16"  # A TLS handshake, for the hub in the master's agent.
    DIRECT = b"D"  # Then a direct connection's name, for the master's agent.


class SocketKind(Enum):
    """What the descriptors in a message between the two daemons are."""

    HELD = b"H"  # The agent's first message: the listeners that an earlier spooler gave it.
    LISTENERS = b"L"  # From the spooler: all on which to accept from now on.
    CONNECTION = b"C"


def send_sockets(
    channel: socket.socket, kind: SocketKind, sockets: Sequence[socket.socket]
) -> None:
    socket.send_fds(channel, [kind.value], [each.fileno() for each in sockets])


def receive_sockets(channel: socket.socket) -> tuple[SocketKind, list[socket.socket]]:
    tag, descriptors, _, _ = socket.recv_fds(channel, 1, _MAX_LISTENERS)
    if not tag:
        raise ConnectionResetError
    sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    for each in sockets:
        each.set_inheritable(False)
        each.setblocking(False)
    return SocketKind(tag), sockets


class WaitingList(Generic[T]):
    """Bounds what unproven connections cost: each is dropped in time, or to make room."""

    def __init__(self, drop: Callable[[T], None], room: int, seconds: float) -> None:
        self._drop, self._room, self._seconds = drop, room, seconds
        self._timers: dict[T, asyncio.TimerHandle] = {}

    def add(self, item: T) -> None:
        if len(self._timers) >= self._room:
            self.drop(self.oldest())
        self._timers[item] = asyncio.get_running_loop().call_later(self._seconds, self.drop, item)

    def oldest(self) -> T:
        return next(iter(self._timers))

    def remove(self, item: T) -> None:
        if timer := self._timers.pop(item, None):
            timer.cancel()

    def drop(self, item: T) -> None:
        self.remove(item)
        self._drop(item)

    def clear(self) -> None:
        while self:
            self.drop(self.oldest())

    def __len__(self) -> int:
        return len(self._timers)


def descriptor_share() -> int:
    """How many descriptors one waiting list may take, so that running work never lacks them."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8


class MasterPort:
    """One daemon's hold on the port. Each of `servers` takes over the socket that it is given."""

    def __init__(self, servers: Mapping[Purpose, Callable[[socket.socket], None]]) -> None:
        self.listeners: list[socket.socket] = []
        self.channel: socket.socket | None = None  # To the other daemon.
        self._servers = servers
        self._loop = asyncio.get_running_loop()
        room = descriptor_share()
        self._silent = WaitingList(self._close, min(room, MAX_STRANGERS), HANDSHAKE_SECONDS)
        self._outgoing = WaitingList(self._close, 2 * room, HANDSHAKE_SECONDS)

    def listen(self, listeners: Sequence[socket.socket]) -> None:
        """Closes those that it had and that are not among these."""
        for old in set(self.listeners) - set(listeners):
            self._close(old)
        self.listeners = list(listeners)
        for listener in listeners:
            self._watch(listener)

    def pair(self, channel: socket.socket, first: SocketKind) -> None:
        self._unpair()
        channel.setblocking(False)
        self.channel = channel
        self._loop.add_reader(channel, self._receive)
        self.announce(first)
        self._hand_over()

    def announce(self, kind: SocketKind) -> None:
        """Sends its listeners. If that fails the daemons must pair again, which repeats it."""
        if self.channel:
            try:
                send_sockets(self.channel, kind, self.listeners)
            except OSError:
                self._unpair()

    def close(self) -> None:
        self.listen([])
        self._unpair()
        self._silent.clear()
        self._outgoing.clear()

    def _watch(self, listener: socket.socket) -> None:
        if listener in self.listeners:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(A_TURN):
            try:
                connection, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                if error.errno == errno.EINVAL:  # The spooler has shut it down.
                    self.listen([each for each in self.listeners if each is not listener])
                else:  # It is short of descriptors or memory, and the other daemon may not be.
                    self._loop.remove_reader(listener)
                    self._loop.call_later(_REST_SECONDS, self._watch, listener)
                return
            connection.setblocking(False)
            self._sort(connection, is_handed_over=False)

    def _sort(self, connection: socket.socket, is_handed_over: bool) -> None:
        try:
            purpose = Purpose(connection.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            self._silent.add(connection)
            self._loop.add_reader(connection, self._on_first_byte, connection)
        except (OSError, ValueError):
            connection.close()
        else:
            if serve := self._servers.get(purpose):
                serve(connection)
            elif is_handed_over:
                connection.close()
            else:
                self._outgoing.add(connection)
                self._hand_over()

    def _on_first_byte(self, connection: socket.socket) -> None:
        self._silent.remove(connection)
        self._loop.remove_reader(connection)
        self._sort(connection, is_handed_over=False)

    def _hand_over(self) -> None:
        if not self.channel:
            return
        self._loop.remove_writer(self.channel)
        while self._outgoing:
            connection = self._outgoing.oldest()
            try:
                send_sockets(self.channel, SocketKind.CONNECTION, [connection])
            except BlockingIOError:
                self._loop.add_writer(self.channel, self._hand_over)
                return
            except ConnectionError:
                self._unpair()
                return
            except OSError:  # The kernel has too many descriptors in flight. The node dials again.
                pass
            self._outgoing.drop(connection)

    def _receive(self) -> None:
        for _ in range(A_TURN):
            if not self.channel:
                return
            try:
                kind, sockets = receive_sockets(self.channel)
            except BlockingIOError:
                return
            except (OSError, ValueError):
                self._unpair()
                return
            if kind is SocketKind.LISTENERS:
                self.listen(sockets)
                continue
            for each in sockets:
                if kind is SocketKind.CONNECTION:
                    self._sort(each, is_handed_over=True)
                else:  # A spooler that is already listening has no use for them.
                    each.close()

    def _unpair(self) -> None:
        if self.channel:
            self._loop.remove_writer(self.channel)
            self._close(self.channel)
            self.channel = None

    def _close(self, end: socket.socket) -> None:
        self._loop.remove_reader(end)  # Closing alone leaves a shared socket in the poll set.
        end.close()
