"""The port that agents dial: ZeroMQ with CURVE, open only to the keys of invited nodes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import zmq
from zmq.utils import z85

from nodeagent.protocol import wire
from nodeagent.protocol.messages import Dismissed, FromAgent, Hello, Message, WhoAreYou
from spooler.model.refusal import Refusal

FRAMES_A_TURN = 256

log = logging.getLogger(__name__)


class NodePort:
    def __init__(
        self, listen: str, secret_key: str, deliver: Callable[[str, FromAgent], None]
    ) -> None:
        self.names: dict[str, str] = {}  # Of the invited nodes, by public key.
        self._deliver = deliver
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
        router.ipv6 = listen.startswith("[")
        router.tcp_keepalive = 1
        try:
            router.bind(f"tcp://{listen}")
        except zmq.ZMQError as error:
            self.close()
            raise Refusal(
                f"cannot listen on {listen}: {error.strerror}; give --listen ADDRESS:PORT "
                "an address of this host and a free port"
            ) from None
        self.endpoint = router.getsockopt_string(zmq.LAST_ENDPOINT)
        self._loop.add_reader(self._gate.fileno(), self._check_keys)
        self._loop.add_reader(router.fileno(), self._receive)
        self._loop.call_soon(self._check_keys)
        self._loop.call_soon(self._receive)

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
                    self._router.send(self._routes[node], zmq.SNDMORE | zmq.NOBLOCK)
                    self._router.send(frame, zmq.NOBLOCK)
            except zmq.ZMQError:  # It has hung up, and will say Hello when it is back.
                del self._routes[node]
        self._loop.call_soon(self._receive)  # A send can swallow the wake-up for what has arrived.

    def revoke(self, key: str) -> None:
        """What the key's holder still sends is dropped, and it cannot connect again."""
        if route := self._routes.pop(self.names.pop(key), None):
            self._dismiss(route)
            self._loop.call_soon(self._receive)

    def widen(self, port: int) -> int:
        """Listens on every address too, at that port if it is free. Gives the port."""
        try:
            self._router.bind(f"tcp://0.0.0.0:{port}")
        except zmq.ZMQError:
            self._router.bind("tcp://0.0.0.0:0")
        self._loop.call_soon(self._receive)
        return int(self._router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def narrow(self, port: int) -> None:
        self._router.unbind(f"tcp://0.0.0.0:{port}")
        self._loop.call_soon(self._receive)

    def on_disconnect(self, callback: Callable[[], None]) -> None:
        """ZeroMQ does not say whose connection it was."""
        monitor = self._router.get_monitor_socket(zmq.EVENT_DISCONNECTED)

        def observe() -> None:
            while monitor.getsockopt(zmq.EVENTS) == zmq.POLLIN:
                monitor.recv_multipart()
                callback()

        self._loop.add_reader(monitor.fileno(), observe)
        self._loop.call_soon(observe)

    def close(self) -> None:
        for each in (self._gate, self._router):
            self._loop.remove_reader(each.fileno())
        self._context.destroy(linger=100)

    def _check_keys(self) -> None:
        while self._gate.getsockopt(zmq.EVENTS) == zmq.POLLIN:
            version, request, _, address, _, _, raw_key = self._gate.recv_multipart()
            key = z85.encode(raw_key)
            known = key.decode() in self.names
            if not known:
                log.warning("refused an agent at %s: its key is not invited", address.decode())
            self._gate.send_multipart(
                [version, request, b"200" if known else b"400", b"", key, b""]
            )

    def _receive(self) -> None:
        for _ in range(FRAMES_A_TURN):
            try:
                route = self._router.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            frame = self._router.recv(copy=False)
            while self._router.getsockopt(zmq.RCVMORE):
                self._router.recv()
            if node := self.names.get(str(frame.get("User-Id"))):
                rerouted, self._routes[node] = self._routes.get(node) != route, route
                self._unpack(node, frame.bytes, rerouted)
            else:
                self._dismiss(route)
        self._loop.call_soon(self._receive)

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
            self._deliver(node, message)
