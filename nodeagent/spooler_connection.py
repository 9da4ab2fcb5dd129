"""The ZeroMQ connection to the spooler, which dials again by itself whenever it breaks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import zmq
from zmq.utils.monitor import parse_monitor_message

from nodeagent.core.events import Connected, Disconnected
from nodeagent.protocol import wire
from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.messages import FromAgent, ToAgent
from nodeagent.relay.dialling import resolve

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 6
OPTIONS = {
    zmq.LINGER: 200,
    zmq.IMMEDIATE: 1,  # Nothing queues for a later connection, which must open with a Hello.
    zmq.MAXMSGSIZE: wire.MAX_FRAME,
    zmq.RECONNECT_IVL: 50,
    zmq.RECONNECT_IVL_MAX: 400,
    # After a cut, TCP alone would wait about as long again before it tried to send.
    zmq.CONNECT_TIMEOUT: 2000,
    # The kernels find a cut. ZeroMQ's own heartbeats would each wake the spooler twice.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 4,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_MAXRT: 7000,
    zmq.HANDSHAKE_IVL: 1000 * HANDSHAKE_SECONDS,
}
KEY_REFUSED = "refuses this node's key; get a new join file with `bpspool node invite {node}`"
NO_HANDSHAKE = (
    "closes the connection during the handshake; the join file may be for another spooler: "
    "get a new one with `bpspool node invite {node}`"
)
NO_ANSWER = "does not answer; still trying (is `bpspool up --listen` running?)"
COMPLAINTS: dict[int, tuple[str, int]] = {  # And how many times in a row make it worth saying.
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: (KEY_REFUSED, 1),
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: (NO_HANDSHAKE, 1),
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: (NO_HANDSHAKE, 3),
    zmq.EVENT_CLOSED: (NO_ANSWER, 12),
}
KEY_UNKNOWN = 400  # ZAP's other refusals are passing troubles.
SILENCE_SECONDS = 15
REFUSED_PAUSE, NEXT_ADDRESS_PAUSE = 2, 0.2
FRAMES_A_TURN = 16

_EVENTS, _READABLE, _NO_WAIT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)


class SpoolerConnection:
    def __init__(
        self,
        invitation: Invitation,
        deliver: Callable[[ToAgent | Connected | Disconnected], None],
        refused: Callable[[str], None],
    ) -> None:
        self._invitation = invitation
        self._deliver = deliver
        self._refused = refused
        self._loop = asyncio.get_running_loop()
        self._connected = False
        self._failures: dict[int, int] = {}
        self._last_error = ""
        self._ever_heard = False
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        for option, value in OPTIONS.items():
            self._socket.set(option, value)
        self._socket.curve_serverkey = invitation.spooler_key.encode()
        self._socket.curve_publickey = invitation.public_key.encode()
        self._socket.curve_secretkey = invitation.secret_key.encode()
        watched = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        self._monitor = self._socket.get_monitor_socket(watched | sum(COMPLAINTS))
        self._address = ""  # The endpoint as it is dialled, with an address for its name.
        self._answered_at: float | None = None  # When TCP connected, while it is connected.
        self._dialler = self._loop.create_task(self._dial(0, afresh=True))
        for source, reader in ((self._socket, self._receive), (self._monitor, self._observe)):
            self._loop.add_reader(source.fileno(), reader)
            self._loop.call_soon(reader)

    def send(self, messages: list[FromAgent]) -> bool:
        """Returns False if any was dropped."""
        try:
            for frame in wire.encode(messages):
                self._socket.send(frame, _NO_WAIT)
        except zmq.Again:
            return False
        finally:
            if self._has_input():  # A send may consume the one wake-up that input gives.
                self._loop.call_soon(self._receive)
        return True

    def close(self) -> None:
        self._dialler.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_reader(self._monitor.fileno())
        self._socket.disable_monitor()
        self._context.destroy()

    def _has_input(self) -> bool:
        return bool(int(self._socket.get(_EVENTS)) & _READABLE)

    def _receive(self) -> None:
        for _ in range(FRAMES_A_TURN):
            if self._socket.closed or not self._has_input():
                return
            self._ever_heard = True
            try:
                messages = wire.decode_to_agent(self._socket.recv(_NO_WAIT))
            except wire.WireError as error:
                if str(error) != self._last_error:
                    log.error("cannot understand the spooler: %s", error)
                self._last_error = str(error)
                continue
            for message in messages:
                self._deliver(message)
        self._loop.call_soon(self._receive)

    def _observe(self) -> None:
        while not self._monitor.closed and int(self._monitor.get(_EVENTS)) & _READABLE:
            report = parse_monitor_message(self._monitor.recv_multipart())
            event = int(report["event"])
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH and report["value"] != KEY_UNKNOWN:
                event = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            if event == zmq.EVENT_CONNECTED:
                self._answered_at = self._loop.time()
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._connected = True
                self._failures.clear()
                self._loop.call_later(SILENCE_SECONDS, self._check_heard)
                self._socket.poll(100, zmq.POLLOUT)  # The event comes just before the pipe.
                self._loop.call_soon(self._receive)
                self._deliver(Connected())
            elif event in COMPLAINTS:
                self._complain(event)
            else:
                self._on_disconnected()

    def _on_disconnected(self) -> None:
        self._answered_at = None
        if self._connected:
            self._connected = False
            log.warning("lost the spooler at %s; jobs run on", self._invitation.endpoint)
            self._deliver(Disconnected())

    def _check_heard(self) -> None:
        if self._connected and not self._ever_heard:
            log.error(
                "the spooler at %s takes the key but does not answer; it may be another version "
                "of bpspool: see its log, and install the same version here",
                self._invitation.endpoint,
            )

    def _complain(self, event: int) -> None:
        waited = self._loop.time() - (self._answered_at or self._loop.time())
        text, patience = COMPLAINTS[event]
        if event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL and waited > HANDSHAKE_SECONDS / 2:
            text = NO_ANSWER  # The master's agent keeps the port open while the spooler is away.
        line = f"the spooler at {self._invitation.endpoint} " + text.format(
            node=self._invitation.node
        )
        self._failures[event] = self._failures.get(event, 0) + 1
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self._refused(line)
        elif self._failures[event] == patience:
            log.error("%s", line)
        if event in (zmq.EVENT_HANDSHAKE_FAILED_AUTH, zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL):
            self._dialler.cancel()  # ZeroMQ gives up after these.
            self._dialler = self._loop.create_task(self._dial(REFUSED_PAUSE, afresh=True))
        elif event == zmq.EVENT_CLOSED and self._dialler.done():
            self._dialler = self._loop.create_task(self._dial(NEXT_ADDRESS_PAUSE, afresh=False))

    async def _dial(self, pause: float, afresh: bool) -> None:
        """Moves on to the master's next address. ZeroMQ would try only one of a name's."""
        await asyncio.sleep(pause)
        addresses = await self._look_up()
        place = addresses.index(self._address) + 1 if self._address in addresses else 0
        address = addresses[place % len(addresses)]
        is_stuck = afresh or (address != self._address and self._answered_at is None)
        if is_stuck and not self._connected:
            with suppress(zmq.ZMQError):
                self._socket.disconnect(self._address)
            self._address = address
            self._socket.ipv6 = "[" in address
            self._socket.connect(address)

    async def _look_up(self) -> list[str]:
        while True:
            try:
                return await resolve(self._invitation.endpoint)
            except OSError as error:
                if str(error) != self._last_error:
                    log.error(
                        "cannot look up %s: %s; still trying", self._invitation.endpoint, error
                    )
                self._last_error = str(error)
            await asyncio.sleep(NEXT_ADDRESS_PAUSE)
