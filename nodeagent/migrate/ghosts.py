"""The ghosts on this host: their requests, how many run at once, and which are stopped."""

import asyncio
import contextlib
import os
import secrets
import socket
import struct
from collections import defaultdict
from pathlib import Path

from nodeagent.migrate import packets
from nodeagent.migrate.frames import Kind, Payload, Peer, Placement, Request, encode
from nodeagent.migrate.outages import Outages
from nodeagent.migrate.port import Port
from nodeagent.process.keepers import Keepers
from nodeagent.protocol.attempt import AttemptId

_CREDENTIALS = struct.Struct("iII")
_WATCH_SECONDS = 0.1
_WATCH_SECONDS_PER_GHOST = 0.002  # Keeps the watch to about 1% of a core.


class Census:
    """Counts each attempt's running programs. That any ever ran is remembered over a restart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: defaultdict[AttemptId, set[int]] = defaultdict(set)
        self._peaks: dict[AttemptId, int] = {}
        self.outages = Outages()
        folder.mkdir(mode=0o700, exist_ok=True)
        self._inherited = set(os.listdir(folder))

    def enter(self, attempt: AttemptId, circuit: int) -> None:
        if attempt not in self._peaks:
            with contextlib.suppress(OSError):
                (self._folder / str(attempt)).touch()
        self._running[attempt].add(circuit)
        self._peaks[attempt] = max(self._peaks.get(attempt, 0), len(self._running[attempt]))

    def leave(self, attempt: AttemptId, circuit: int) -> None:
        if attempt in self._running:
            self._running[attempt].discard(circuit)

    def peak(self, attempt: AttemptId) -> int:
        return self._peaks.get(attempt, int(str(attempt) in self._inherited))

    def forget(self, attempt: AttemptId) -> None:
        if self.peak(attempt):
            (self._folder / str(attempt)).unlink(missing_ok=True)
        self._running.pop(attempt, None)
        self._peaks.pop(attempt, None)
        self.outages.forget(attempt)
        self._inherited.discard(str(attempt))


class GhostPort(Port):
    def __init__(
        self, connection: socket.socket, hub: Peer, ports: dict[int, Port], census: Census
    ) -> None:
        super().__init__(connection, secrets.randbits(63) * 2, hub, ports)
        credentials = connection.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        self._pid, self._uid, _ = _CREDENTIALS.unpack(credentials)
        self._census = census
        self._request: Request | None = None
        self._watch: asyncio.TimerHandle | None = None

    def on_packet(self, packet: memoryview) -> None:
        if not self._request:
            self._greet(bytes(packet))
        elif len(packet) == 1 and packet == packets.ENDED:
            self.on_closed()
            self.hub.send(Kind.ENDED, self.circuit)
        else:
            self.hub.send(Kind.DATA, self.circuit, packet)

    def deliver(self, packet: Payload) -> None:
        if self._request:
            self._census.outages.note(self._request, packet)
        super().deliver(packet)

    def on_hangup(self) -> None:
        self.hub.send(Kind.GONE, self.circuit)

    def on_closed(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._request:
            self._census.leave(self._request.attempt, self.circuit)

    def place(self, placement: Placement, keepers: Keepers) -> None:
        assert self._request
        attempt = self._request.attempt
        if permit := placement.in_place:
            cpus, variables = keepers.share_cpus(permit), keepers.share_variables(permit)
            self.deliver(packets.in_place(placement, cpus, variables))
            self.close()
            self._census.enter(attempt, self.circuit)
            self._await_exit()
        else:
            self.deliver(packets.placed(placement))
            self._census.enter(attempt, self.circuit)
            self._watch_for_stop()

    def _greet(self, packet: bytes) -> None:
        self._request = packets.parse_greeting(packet, self._uid)
        if self._request:
            self.hub.send(Kind.OPEN, self.circuit, encode(self._request))
        else:
            self.deliver(packets.refusal("$BPSPOOL_ATTEMPT names no job; start this from a job"))
            self.close()

    def _await_exit(self) -> None:
        """A program that runs in place keeps its slot until the ghost's pid ends."""

        def release() -> None:
            self.on_closed()
            self.on_hangup()

        def on_exit() -> None:
            self._loop.remove_reader(process)
            os.close(process)
            release()

        try:
            process = os.pidfd_open(self._pid)
        except OSError:
            release()
        else:
            self._loop.add_reader(process, on_exit)

    def _watch_for_stop(self) -> None:
        seconds = max(_WATCH_SECONDS, len(self._ports) * _WATCH_SECONDS_PER_GHOST)
        self._watch = self._loop.call_later(seconds, self._look_for_stop)

    def _look_for_stop(self) -> None:
        """A ghost cannot catch STOP. It does pass CONT on, so only the stop is reported."""
        self._watch_for_stop()
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/stat", "rb", 0) as stat:
            if stat.read(128).rpartition(b") ")[2].startswith(b"T"):
                self.hub.send(Kind.DATA, self.circuit, packets.STOPPED)


def ghost_lives(ghost: str) -> bool:
    """Every ghost holds an abstract socket address, which vanishes with it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(f"\0bpspool-ghost-{ghost}")
        except ConnectionRefusedError:
            return False
    return True
