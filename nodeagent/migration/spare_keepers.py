"""Keepers that wait for the next of a job's short programs, so that it need not start one.

A keeper that is dismissed with `reusable` answers with one byte if its proxy will start another
(native/lib/root/proxy.h), which takes over the socket. The usage of them all is reported when the
last has ended, so they may follow each other for only REUSE_SECONDS.
"""

import asyncio
import contextlib
import os
import socket
import time
from dataclasses import dataclass

import msgspec

from nodeagent.moving.messages import Connect, Dismiss, ProgramId
from nodeagent.protocol.attempt import AttemptId
from nodeagent.sockets import connect_packets

REUSE_SECONDS = 2
_DISMISS = msgspec.msgpack.encode(Dismiss())
_DISMISS_FOR_REUSE = msgspec.msgpack.encode(Dismiss(reusable=True))


@dataclass(eq=False, slots=True)
class Proxy:
    pid: int
    first: Connect  # For which it was started.
    spare_path: str  # Of its socket between two programs.
    expires_at: float
    answer: socket.socket | None = None  # While it is a spare.

    def suits(self, connect: Connect) -> bool:
        first = self.first
        same_place = (first.pids, first.wanted) == (connect.pids, connect.wanted)
        return same_place and first.patience == connect.patience and first.permit == connect.permit


class SpareKeepers:
    def __init__(self) -> None:
        self._busy: dict[ProgramId, Proxy] = {}
        self._spares: dict[AttemptId, list[Proxy]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def note_start(self, connect: Connect, pid: int, spare_path: str) -> None:
        """Only a keeper's end shows whether a program passed its limit of memory."""
        if not connect.permit.limits_memory:
            expires_at = time.monotonic() + REUSE_SECONDS
            self._busy[connect.program] = Proxy(pid, connect, spare_path, expires_at)

    def forget(self, program: ProgramId) -> None:
        self._busy.pop(program, None)

    def keep(self, program: ProgramId, path: str) -> bool:
        """Dismisses the keeper at `path`, if its proxy is worth keeping. Raises OSError."""
        proxy = self._busy.pop(program, None)
        if not proxy or time.monotonic() >= proxy.expires_at:
            return False
        os.rename(path, proxy.spare_path)
        self._spares.setdefault(program.attempt, []).append(proxy)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(REUSE_SECONDS / 4, self._expire)
        proxy.answer = connect_packets(proxy.spare_path)
        proxy.answer.send(_DISMISS_FOR_REUSE)
        return True

    def take(self, connect: Connect, path: str) -> tuple[int, socket.socket] | None:
        """Moves a spare's socket to `path`. Gives its proxy's pid, and a connection."""
        spares = self._spares.get(connect.program.attempt, [])
        for proxy in [each for each in spares if each.answer and each.suits(connect)]:
            assert proxy.answer
            try:
                if proxy.answer.recv(1):
                    connection = connect_packets(proxy.spare_path)
                    spares.remove(proxy)
                    proxy.answer.close()
                    os.rename(proxy.spare_path, path)
                    self._busy[connect.program] = proxy
                    return proxy.pid, connection
            except BlockingIOError:
                continue
            except OSError:
                pass
            self._dismiss(proxy)
        return None

    def _expire(self) -> None:
        now = time.monotonic()
        for proxy in [each for spares in self._spares.values() for each in spares]:
            if now >= proxy.expires_at:
                self._dismiss(proxy)
        self._spares = {attempt: spares for attempt, spares in self._spares.items() if spares}
        self._timer = None
        if self._spares:
            self._timer = asyncio.get_running_loop().call_later(REUSE_SECONDS / 4, self._expire)

    def _dismiss(self, proxy: Proxy) -> None:
        with contextlib.suppress(ValueError):
            self._spares[proxy.first.program.attempt].remove(proxy)
        if proxy.answer:
            proxy.answer.close()
        with contextlib.suppress(OSError), connect_packets(proxy.spare_path) as connection:
            connection.send(_DISMISS)
        with contextlib.suppress(OSError):
            os.unlink(proxy.spare_path)
