"""Accepts clients, on the Unix socket and through nodes' agents, and runs their calls."""

import asyncio
import logging
import socket
import struct
import time
from collections import Counter
from contextlib import suppress

from nodeagent.protocol import messages
from spooler.daemon.conversation import Conversation, Line
from spooler.daemon.live_call import LiveCall
from spooler.daemon.opening import Opening, Peer, read_opening
from spooler.daemon.queries import answer
from spooler.daemon.spooler import Spooler
from spooler.daemon.turns import Turns
from spooler.dialects.registry import COMMANDS
from spooler.dialects.text import printable
from spooler.frames import HEADER, MAX_PAYLOAD, NUMBER, Kind, frame
from spooler.home import socket_address
from spooler.model.refusal import Refusal

CONNECTIONS_PER_USER = 8000
CALLS_PER_SECOND = 2000  # For each user; further calls wait their turn.
BURST = 200
BYTES_PER_USER = 16 * MAX_PAYLOAD  # Received by all the calls that the user has open.
_CREDENTIALS = struct.Struct("iII")

log = logging.getLogger(__name__)


class Clients:
    def __init__(self, spooler: Spooler) -> None:
        self.spooler = spooler
        self.connections: Counter[int] = Counter()  # By uid, like the next two.
        self.received: Counter[int] = Counter()
        self._next_turn: dict[int, float] = {}
        self._forwarded: dict[str, dict[int, Client]] = {}
        self.turns = Turns()
        spooler.on_forwarded, spooler.on_revoked = self._on_forwarded, self._hang_up

    async def listen(self) -> None:
        path = self.spooler.home.socket
        fresh = path.with_suffix(".new")  # The name never leads nowhere, so clients keep waiting.
        fresh.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(fresh) as address:
            listener.bind(address)
        fresh.chmod(0o666)
        loop = asyncio.get_running_loop()
        await loop.create_unix_server(lambda: LocalLine(self), sock=listener, backlog=4096)
        fresh.replace(path)

    def delay(self, uid: int) -> float:
        now = time.monotonic()
        turn = max(self._next_turn.get(uid, 0), now - BURST / CALLS_PER_SECOND)
        self._next_turn[uid] = turn + 1 / CALLS_PER_SECOND
        return turn - now

    def _on_forwarded(self, node: str, message: messages.FromAgent) -> None:
        clients = self._forwarded.setdefault(node, {})
        match message:
            case messages.Hello():  # Its agent has hung up on them, and they will call again.
                self._hang_up(node)
            case messages.ClientOpened(number, uid, gid) if number not in clients:
                line = ForwardedLine(self.spooler, node, number, clients)
                clients[number] = client = Client(self, line, Peer(uid, gid, node))
                if not self._vouches_for(node, uid, gid):
                    client.refuse(f"you have no job on {node}; give this command on the master")
                else:
                    client.admit()
            case messages.ClientData(number, data) if number in clients:
                clients[number].on_data(data)
            case messages.ClientData(number, _):
                self.spooler.port.send(node, messages.ClientClosed(number))
            case messages.ClientClosed(number) if number in clients:
                clients.pop(number).on_closed()

    def _hang_up(self, node: str) -> None:
        for client in self._forwarded.pop(node, {}).values():
            client.on_closed(will_repeat=True)

    def _vouches_for(self, node: str, uid: int, gid: int) -> bool:
        """A node speaks only for the users whose jobs it holds."""
        state = self.spooler.state
        owners = (state.jobs[attempt.job].owner for attempt in state.hosted.get(node, ()))
        return any(owner.uid == uid and gid in (owner.gid, *owner.groups) for owner in owners)


class Client:
    """One connection, which carries one call."""

    def __init__(self, clients: Clients, line: Line, peer: Peer) -> None:
        self._clients, self._line, self._peer = clients, line, peer
        self._talk = Conversation(line, clients.spooler.engine)
        self._buffer = bytearray()
        self._call: LiveCall | None = None
        self._task: asyncio.Task[None] | None = None
        self._refused = False
        self._received = 0
        clients.connections[peer.uid] += 1

    def admit(self) -> None:
        if self._clients.connections[self._peer.uid] > CONNECTIONS_PER_USER:
            self.refuse(f"you have {CONNECTIONS_PER_USER:,} commands open, the limit; end some")

    def on_data(self, data: bytes) -> None:
        if self._refused:
            return
        self._buffer += data
        self._received += len(data)
        self._clients.received[self._peer.uid] += len(data)
        if self._clients.received[self._peer.uid] > BYTES_PER_USER:
            self.refuse(f"your open commands have sent over {BYTES_PER_USER >> 20} MB; end some")
        while len(self._buffer) >= HEADER.size and not self._refused:
            length, kind = HEADER.unpack_from(self._buffer)
            end = HEADER.size + length
            if length > MAX_PAYLOAD:
                self.refuse(f"a request has at most {MAX_PAYLOAD >> 20} MB; send less at once")
            elif len(self._buffer) < end:
                break
            else:
                payload = bytes(self._buffer[HEADER.size : end])
                del self._buffer[:end]
                self._on_frame(kind, payload)

    def on_closed(self, will_repeat: bool = False) -> None:
        self._clients.connections[self._peer.uid] -= 1
        self._clients.received[self._peer.uid] -= self._received
        if self._call:
            self._call.will_repeat = will_repeat
        if self._task:
            self._task.cancel()
        # Or the call and all that it has read would wait for the cycle collector.
        self._call = None

    def refuse(self, why: str) -> None:
        self._refused = True
        self._buffer.clear()
        self._line.write(frame(Kind.ASIDE, f"bpspool: {why}\n".encode()))
        self._line.write(frame(Kind.EXIT, NUMBER.pack(2)))
        self._line.close()

    def _on_frame(self, kind: int, payload: bytes) -> None:
        if self._task:
            self._talk.hear(kind, payload)
        else:
            self._task = asyncio.create_task(self._serve_in_turn(kind, payload))

    async def _serve_in_turn(self, kind: int, payload: bytes) -> None:
        if (delay := self._clients.delay(self._peer.uid)) > 0:
            await asyncio.sleep(delay)
        await self._clients.turns.pace(self._peer.uid, self._serve(kind, payload))

    async def _serve(self, kind: int, payload: bytes) -> None:
        try:
            opening = read_opening(kind, payload)
        except Refusal as refusal:
            self.refuse(printable(str(refusal)))
            return
        self._call = call = LiveCall(self._clients.spooler, self._talk, self._peer, opening)
        if call.earlier_answer:
            self._talk.unsent += call.earlier_answer
        else:
            call.finish(await _carry_out(call, opening))
        self._talk.end()


async def _carry_out(call: LiveCall, opening: Opening) -> int:
    try:
        if opening.request:
            await answer(call, opening.request)
            return 0
        if command := COMMANDS[call.dialect].get(call.command):
            return await command(call)
        raise Refusal("bpspool has no such command; `bpspool link DIR` makes those that it has")
    except Refusal as refusal:
        call.err(f"{printable(call.command)}: {printable(str(refusal))}\n")
        return 1
    except Exception as error:
        log.exception("%s failed", printable(call.command))
        fault = printable(f"{call.command}: a fault in the spooler ({error!r:.200})")
        call.err(f"{fault}; its log has the details\n")
        return 70


class LocalLine(asyncio.Protocol):
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._writable: asyncio.Event | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        sock = transport.get_extra_info("socket")
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, gid = _CREDENTIALS.unpack(credentials)
        peer = Peer(uid, gid, self._clients.spooler.identity.master)
        self._client = Client(self._clients, self, peer)
        self._client.admit()

    def data_received(self, data: bytes) -> None:
        self._client.on_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._client.on_closed()

    def pause_writing(self) -> None:
        self._writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self._writable:
            self._writable.set()

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self._transport.close()

    async def drain(self) -> None:
        if self._writable:
            await self._writable.wait()


class ForwardedLine:
    def __init__(self, spooler: Spooler, node: str, number: int, among: dict[int, Client]) -> None:
        self._port, self._node, self._number, self._among = spooler.port, node, number, among

    def write(self, data: bytes) -> None:
        self._port.send(self._node, messages.ClientData(self._number, data))

    def close(self) -> None:
        self._port.send(self._node, messages.ClientClosed(self._number))
        with suppress(KeyError):
            self._among.pop(self._number).on_closed()

    async def drain(self) -> None:
        """The agent holds what its client has yet to read."""
