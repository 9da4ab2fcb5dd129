"""Accepts clients, on the Unix socket and through nodes' agents, and runs their calls."""

import asyncio
import logging
import os
import socket
import sqlite3
import struct
import time
from collections import Counter
from contextlib import suppress

from nodeagent.protocol import messages
from nodeagent.protocol.text import printable
from spooler.daemon.call_header import CallHeader, Peer, read_header
from spooler.daemon.conversation import ClientTransport, Conversation
from spooler.daemon.live_call import LiveCall
from spooler.daemon.queries import answer
from spooler.daemon.spooler import Spooler
from spooler.daemon.throttle import Throttle
from spooler.daemon.vouching import caller_on
from spooler.dialects.registry import COMMANDS
from spooler.frames import HEADER, MAX_PAYLOAD, NUMBER, Kind, frame
from spooler.home import socket_address
from spooler.model.refusal import Refusal
from spooler.model.requests import EndPilots, InspectNodes, StatusQuery

CONNECTIONS_PER_USER = 8000
CALLS_PER_SECOND = 2000  # For each user; further calls wait their turn.
BURST = 200
BYTES_PER_USER = 16 * MAX_PAYLOAD  # Received by all the calls that the user has open.
_CREDENTIALS = struct.Struct("iII")
_FOR_A_FAILING_STORE = (StatusQuery, InspectNodes, EndPilots)  # For status, doctor and down.

log = logging.getLogger(__name__)


class Clients:
    def __init__(self, spooler: Spooler) -> None:
        self.spooler = spooler
        self.connections: Counter[int] = Counter()  # By uid, like the next two.
        self.received: Counter[int] = Counter()
        self._next_turn: dict[int, float] = {}
        self._forwarded: dict[str, dict[int, ClientSession]] = {}
        self.throttle = Throttle()

    async def listen(self) -> None:
        path = self.spooler.home.socket
        fresh = path.with_suffix(".new")  # A socket is always there, so clients keep waiting.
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

    def hear(self, node: str, message: messages.FromAgent) -> None:
        """Of a client that the node's agent forwards."""
        clients = self._forwarded.setdefault(node, {})
        match message:
            case messages.ClientOpened(number, uid, gid) if number not in clients:
                line = ForwardedLine(self.spooler, node, number, clients)
                try:
                    peer, objection = caller_on(self.spooler, node, uid, gid), ""
                except Refusal as refusal:
                    peer, objection = Peer(uid, gid, node), str(refusal)
                clients[number] = client = ClientSession(self, line, peer)
                if objection:
                    client.refuse(objection)
                else:
                    client.admit()
            case messages.ClientData(number, data) if number in clients:
                clients[number].on_data(data)
            case messages.ClientData(number, _):
                self.spooler.port.send(node, messages.ClientClosed(number))
            case messages.ClientClosed(number) if number in clients:
                clients.pop(number).on_closed()

    def hang_up(self, node: str) -> None:
        for client in self._forwarded.pop(node, {}).values():
            client.on_closed(will_repeat=True)


class ClientSession:
    """One connection, which carries one call."""

    def __init__(self, clients: Clients, line: ClientTransport, peer: Peer) -> None:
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
        # Break the cycle, so that the call's memory is freed at once.
        self._call = None

    def refuse(self, why: str) -> None:
        self._refused = True
        self._buffer.clear()
        self._line.write(frame(Kind.NOTICE, f"bpspool: {why}\n".encode()))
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
        await self._clients.throttle.pace(self._peer.uid, self._serve(kind, payload))

    async def _serve(self, kind: int, payload: bytes) -> None:
        try:
            header = read_header(kind, payload)
        except Refusal as refusal:
            self.refuse(printable(str(refusal)))
            return
        spooler = self._clients.spooler
        self._talk.waits_for_commit = not isinstance(header.request, _FOR_A_FAILING_STORE)
        try:
            self._call = call = LiveCall(spooler, self._talk, self._peer, header)
        except sqlite3.DatabaseError as error:
            self.refuse(printable(str(spooler.engine.store.failed(error))))
            return
        if call.earlier_answer:
            self._talk.unsent += call.earlier_answer
        else:
            call.finish(await self._carry_out(call, header))
        self._talk.end()

    async def _carry_out(self, call: LiveCall, header: CallHeader) -> int:
        try:
            if call.refusal:
                raise Refusal(call.refusal)
            if header.request:
                await answer(call, header.request)
                return 0
            if command := COMMANDS[call.dialect].get(call.command):
                return await command(call)
            raise Refusal("bpspool has no such command; `bpspool link DIR` makes those that it has")
        except Refusal as refusal:
            complaint, status = str(refusal), 1
        except sqlite3.DatabaseError as error:
            complaint, status = str(call.spooler.engine.store.failed(error)), os.EX_IOERR
        except Exception as error:
            log.exception("%s failed", printable(call.command))
            complaint = f"a fault in the spooler ({error!r:.200}); its log has the details"
            status = os.EX_SOFTWARE
        call.err(printable(f"{call.command}: {complaint}") + "\n")
        return status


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
        self._client = ClientSession(self._clients, self, peer)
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
    def __init__(
        self, spooler: Spooler, node: str, number: int, among: dict[int, ClientSession]
    ) -> None:
        self._port, self._node, self._number, self._among = spooler.port, node, number, among

    def write(self, data: bytes) -> None:
        self._port.send(self._node, messages.ClientData(self._number, data))

    def close(self) -> None:
        self._port.send(self._node, messages.ClientClosed(self._number))
        with suppress(KeyError):
            self._among.pop(self._number).on_closed()

    async def drain(self) -> None:
        """The agent holds what its client has yet to read."""
