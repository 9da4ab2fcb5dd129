"""The spooler's end of the agents' connections: ZeroMQ with CURVE, for invited keys alone."""

import asyncio
import logging
import os
import secrets
import socket
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import zmq
from zmq.utils import z85

from nodeagent.protocol import wire
from nodeagent.protocol.master_port import HANDSHAKE_SECONDS, WaitingList, descriptor_share
from nodeagent.protocol.messages import Dismissed, FromAgent, Hello, Message, WhoAreYou
from spooler.daemon.control_connection import ControlConnection
from spooler.daemon.listening import Listeners
from spooler.home import socket_address
from spooler.model.refusal import Refusal

FRAMES_A_TURN = 256
EVERY_ADDRESS = "0.0.0.0"
# Arithmetic on the enums is slow.
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_MORE, _NO_WAIT = int(zmq.SNDMORE), int(zmq.NOBLOCK)

log = logging.getLogger(__name__)


class PortObserver(Protocol):
    """It is first called in a later turn of the event loop than the port was made in."""

    def on_message(self, node: str, message: FromAgent) -> None: ...

    def on_disconnect(self) -> None:
        """Of any node that was let in."""

    def on_revoked(self, node: str) -> None: ...

    def on_other_protocol(self, node: str) -> None: ...

    def on_old_agent_idle(self, node: str) -> None: ...


class NodePort:
    def __init__(self, agent: Path, secret_key: str, observer: PortObserver) -> None:
        """`agent` is the directory of the master's agent, with which it shares the port."""
        self.endpoint = ""
        self.names: dict[str, str] = {}  # Of the invited nodes, by public key.
        self.other_protocols: dict[str, int] = {}  # Of the nodes that were last refused for theirs.
        self._observer = observer
        self._routes: dict[str, bytes] = {}
        self._outboxes: defaultdict[str, list[Message]] = defaultdict(list)
        self._loop = asyncio.get_running_loop()
        self._context = zmq.Context()
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._router = router = self._context.socket(zmq.ROUTER)
        router.curve_server = True
        router.curve_secretkey = secret_key.encode()
        router.router_mandatory = True
        router.maxmsgsize = wire.MAX_FRAME
        router.sndhwm = 0  # The core sends a node only as much as the node has work.
        router.rcvhwm = 64
        router.backlog = 4096
        self._router_name = f"bpspool-{secrets.token_hex(16)}"
        router.bind(f"ipc://@{self._router_name}")
        self._strangers = WaitingList(
            ControlConnection.close, descriptor_share(), HANDSHAKE_SECONDS
        )
        self._listeners = Listeners(agent, self._take_connection)
        self._loop.add_reader(self._gate.fileno(), self._check_keys)
        self._loop.add_reader(router.fileno(), self._receive)
        self._loop.call_soon(self._check_keys)
        self._loop.call_soon(self._receive)

    def listen(self, listen: str) -> None:
        host, port = self._listeners.open(listen)
        self.endpoint = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"

    def listen_locally(self, path: Path) -> None:
        """ZeroMQ accepts here by itself, so that no bytes wait for the event loop to carry them."""
        with socket_address(path) as address:
            try:
                self._router.bind(f"ipc://{address}")
            except zmq.ZMQError as error:
                raise OSError(error.errno, os.strerror(error.errno or 0), str(path)) from None

    def share(self) -> None:
        """Lets the master's agent accept on the port too, if it runs."""
        self._listeners.share()

    def send(self, node: str, message: Message) -> None:
        if not self._outboxes:
            self._loop.call_soon(self.flush)
        self._outboxes[node].append(message)

    def flush(self) -> None:
        if not self._outboxes:
            return
        outboxes, self._outboxes = self._outboxes, defaultdict(list)
        for node, messages in outboxes.items():
            try:
                for frame in wire.encode(messages) if node in self._routes else ():
                    self._router.send(self._routes[node], _MORE | _NO_WAIT)
                    self._router.send(frame, _NO_WAIT)
            except zmq.ZMQError:  # It has hung up, and will say Hello when it is back.
                del self._routes[node]
        self._loop.call_soon(self._receive)  # A send can swallow the wake-up for what has arrived.

    def revoke(self, key: str) -> None:
        """What the key's holder still sends is dropped, and it cannot connect again."""
        node = self.names.pop(key)
        self._observer.on_revoked(node)
        self.other_protocols.pop(node, None)
        if route := self._routes.pop(node, None):
            self._dismiss(route)
            self._loop.call_soon(self._receive)

    def widen(self, port: int) -> int:
        """Listens on every address too, at that port if it is free. Gives the port."""
        try:
            return self._listeners.open(f"{EVERY_ADDRESS}:{port}")[1]
        except Refusal:
            return self._listeners.open(f"{EVERY_ADDRESS}:0")[1]

    def narrow(self, port: int) -> None:
        self._listeners.shut((EVERY_ADDRESS, port))

    def _take_connection(self, connection: socket.socket) -> None:
        address, admit = f"\0{self._router_name}", self._strangers.remove
        try:
            self._strangers.add(ControlConnection(connection, address, admit, self._on_closed))
        except OSError:
            connection.close()

    def _on_closed(self, connection: ControlConnection) -> None:
        self._strangers.remove(connection)
        if connection.is_admitted:
            self._observer.on_disconnect()
        elif connection.is_refused:
            log.warning("refused an agent at %s: its key is not invited", connection.address)

    def _check_keys(self) -> None:
        while self._gate.poll(0):
            version, request, *_, raw_key = self._gate.recv_multipart()
            key = z85.encode(raw_key)
            known = key.decode() in self.names
            self._gate.send_multipart(
                [version, request, b"200" if known else b"400", b"", key, b""]
            )

    def _receive(self) -> None:
        for _ in range(FRAMES_A_TURN):
            if not int(self._router.get(_EVENTS)) & _READABLE:
                return
            route = self._router.recv(_NO_WAIT)
            frame = self._router.recv(copy=False)
            while frame.more and self._router.get(zmq.RCVMORE):
                self._router.recv()
            node = self.names.get(str(frame.get("User-Id")))
            if node and len(frame) and frame.buffer[0] != wire.VERSION:
                self._refuse(node, route, frame.bytes)
            elif node:
                self.other_protocols.pop(node, None)
                rerouted, self._routes[node] = self._routes.get(node) != route, route
                self._unpack(node, frame.bytes, rerouted)
            else:
                self._dismiss(route)
        self._loop.call_soon(self._receive)

    def _refuse(self, node: str, route: bytes, frame: bytes) -> None:
        """A spooler runs only once every older task counts as lost, so it has those ended."""
        version = frame[0]
        if self.other_protocols.get(node) != version:
            self.other_protocols[node] = version
            self._observer.on_other_protocol(node)
        attempts = wire.holdings_in(frame) if version < wire.VERSION else None
        if attempts:
            forget = wire.encode_forget(attempts, version)
            with suppress(zmq.ZMQError):
                self._router.send_multipart([route, forget], zmq.NOBLOCK)
        elif attempts is not None:
            self._observer.on_old_agent_idle(node)

    def _dismiss(self, route: bytes) -> None:
        """ZeroMQ cannot hang up on one peer, so a removed node is asked to."""
        with suppress(zmq.ZMQError):
            self._router.send_multipart([route, *wire.encode([Dismissed()])], zmq.NOBLOCK)

    def _unpack(self, node: str, frame: bytes, rerouted: bool) -> None:
        try:
            messages = wire.decode_from_agent(frame)
        except wire.WireError as error:
            log.warning("%s: %s", node, error)
            return
        if rerouted and not any(isinstance(message, Hello) for message in messages):
            # What was sent meanwhile is lost; a Hello makes up for it.
            self.send(node, WhoAreYou())
        for message in messages:
            self._observer.on_message(node, message)
