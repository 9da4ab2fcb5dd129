"""The socket at which the warden of a waiting client asks for its attached step."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from nodeagent.sockets import peer_credentials

PATIENCE = 30  # Seconds for which a warden may be ahead of its Run.
MAX_CALLERS_A_USER = 1024


@dataclass(eq=False)
class Caller:
    connection: socket.socket
    pid: int
    uid: int
    since: float
    attempt: str = ""


class AttachListener:
    def __init__(self, listener: socket.socket, arrived: Callable[[str], None]) -> None:
        self._listener = listener
        self._arrived = arrived
        self._callers: list[Caller] = []
        self._loop = asyncio.get_running_loop()
        self.tick()

    def callers(self, attempt: str) -> list[Caller]:
        return [caller for caller in self._callers if caller.attempt == attempt]

    def hand_over(self, caller: Caller, record_fd: int, bell: int) -> None:
        with suppress(OSError):  # If it has died, the agent hears of that anyway.
            socket.send_fds(caller.connection, [b"\0"], [record_fd, bell])
        self._dismiss(caller)

    def refuse(self, caller: Caller, cause: str) -> None:
        with suppress(OSError):
            caller.connection.send(cause.encode(errors="replace"))
        self._dismiss(caller)

    def tick(self) -> None:
        self._loop.add_reader(self._listener, self._accept)
        for caller in [each for each in self._callers if time.monotonic() > each.since + PATIENCE]:
            self.refuse(caller, "the spooler has not sent it to the master's agent")

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:  # Out of descriptors, most likely: rest until the next tick.
            self._loop.remove_reader(self._listener)
            return
        connection.setblocking(False)
        pid, uid, _ = peer_credentials(connection)
        caller = Caller(connection, pid, uid, time.monotonic())
        self._callers.append(caller)
        self._loop.add_reader(connection, self._read, caller)
        if not pid:
            self.refuse(caller, "the agent cannot see this process; run outside the container")
        elif sum(other.uid == uid for other in self._callers) > MAX_CALLERS_A_USER:
            self.refuse(caller, f"{MAX_CALLERS_A_USER} of your commands are waiting already")

    def _read(self, caller: Caller) -> None:
        try:
            request = caller.connection.recv(128)
        except OSError:
            request = b""
        if not request or caller.attempt:
            self._dismiss(caller)
        else:
            caller.attempt = request.decode(errors="replace")
            self._arrived(caller.attempt)

    def _dismiss(self, caller: Caller) -> None:
        self._callers.remove(caller)
        self._loop.remove_reader(caller.connection)
        caller.connection.close()
