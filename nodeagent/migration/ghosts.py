"""The control connections of the ghosts on this host, and the watch for those that are stopped."""

import asyncio
import contextlib
import os
import re
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from nodeagent.migration.callers import Callers
from nodeagent.moving import events
from nodeagent.moving.messages import (
    Ask,
    AwaitKilled,
    Ended,
    Fail,
    Failed,
    FromCaller,
    FromGhost,
    Hold,
    ProgramId,
    Refuse,
    RunHere,
    SendSignal,
    ToGhost,
)
from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.system_calls import pidfd_open
from nodeagent.sockets import peer_credentials

SOCKET = "ghosts.sock"  # native/ghost/control.c has the same name.
_MAX_MESSAGE = 32 << 10
_OUT_OF_DESCRIPTORS_SECONDS = 0.1
_MOST_AT_ONCE = 8  # Messages of one ghost; a short program has four and its end.
_WATCH_SECONDS = 0.1
_WATCH_SECONDS_PER_GHOST = 0.002  # Keeps the watch to about 1% of a core.
_PENDING = re.compile(rb"^ShdPnd:\s*(\w+)", re.M)
_NO_JOB = Fail(b"$BPSPOOL_ATTEMPT names no job; start this from a job")

_decode = msgspec.msgpack.Decoder(FromGhost | FromCaller).decode
_encode = msgspec.msgpack.Encoder().encode


@dataclass(eq=False, slots=True)
class _Ghost:
    connection: socket.socket
    pid: int
    uid: int
    program: ProgramId | None = None
    has_node: bool = False
    watched: bool = False
    stopped: bool = False


class Ghosts:
    """Any user may connect. The kernel names them, and the handlers check the permit."""

    def __init__(
        self, host: str, listener: socket.socket, emit: Callable[[events.MovingEvent], None]
    ) -> None:
        self._host, self._listener, self._emit = host, listener, emit
        self._loop = asyncio.get_running_loop()
        self._connected: set[_Ghost] = set()
        self._by_program: dict[ProgramId, _Ghost] = {}
        self._placed: dict[ProgramId, _Ghost] = {}  # One that waits has no keeper to pause.
        self._watch: asyncio.TimerHandle | None = None
        self.callers = Callers()
        self._listen()

    def close(self) -> None:
        """The ghosts dial again, so the handlers are not told that they have left."""
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        self.callers.close()
        for ghost in list(self._connected):
            self._hang_up(ghost)

    def tell(self, program: ProgramId, message: ToGhost) -> None:
        """For a ghost's last message, a Hold or a Refuse."""
        if ghost := self._by_program.get(program):
            _send(ghost, message)
            if not isinstance(message, Hold | Refuse):
                self._hang_up(ghost)
            if isinstance(message, RunHere):
                self._await_exit(program, ghost.pid)

    def pid_of(self, program: ProgramId) -> int | None:
        return ghost.pid if (ghost := self._by_program.get(program)) else None

    def hand_connection(self, program: ProgramId, message: ToGhost) -> socket.socket | None:
        """Returns the agent's end of a new data connection. Raises OSError."""
        if not (ghost := self._by_program.get(program)):
            return None
        self._placed[program] = ghost
        ghost.has_node = True
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(ghost.connection, [_encode(message)], [theirs.fileno()])
        if not self._watch:
            self._watch = self._loop.call_later(_WATCH_SECONDS, self._look_for_stops)
        return ours

    def notice_killed(self, attempt: AttemptId) -> None:
        """A ghost that was killed with its group may have yet to run, and to close its socket."""
        for program, ghost in list(self._by_program.items()):
            if program.attempt == attempt and ghost.has_node and _is_killed(ghost):
                self._hang_up(ghost)
                self._emit(events.GhostLeft(program))

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError:
            self._loop.remove_reader(self._listener.fileno())
            self._loop.call_later(_OUT_OF_DESCRIPTORS_SECONDS, self._listen)
            return
        connection.setblocking(False)
        pid, uid, _ = peer_credentials(connection)
        self._connected.add(ghost := _Ghost(connection, pid, uid))
        self._loop.add_reader(connection.fileno(), self._read, ghost)
        self._read(ghost)

    def _read(self, ghost: _Ghost) -> None:
        """All that is there, so that a program's end is known before its successor asks."""
        for _ in range(_MOST_AT_ONCE):
            if not (self._read_one(ghost) and ghost in self._connected):
                return

    def _read_one(self, ghost: _Ghost) -> bool:
        try:
            message = _decode(packet) if (packet := ghost.connection.recv(_MAX_MESSAGE)) else None
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True  # A reset is reported once, ahead of what is still there to read.
        except (msgspec.DecodeError, UnicodeDecodeError):
            _send(ghost, _NO_JOB)
            message = None
        if isinstance(message, AwaitKilled | SendSignal):
            self._on_call(ghost, message)
        elif message and ghost.program:
            ghost.watched &= not isinstance(message, Ended)
            self._emit(events.GhostSaid(ghost.program, message))
        elif not (isinstance(message, Ask | Failed) and self._introduce(ghost, message)):
            self._hang_up(ghost)
            if ghost.program:
                self._emit(events.GhostLeft(ghost.program))
        return True

    def _on_call(self, ghost: _Ghost, call: FromCaller) -> None:
        if ghost.program:
            return
        self._loop.remove_reader(ghost.connection.fileno())
        self._connected.remove(ghost)
        caller, attempt = self.callers.add(ghost.connection), _attempt(call.attempt)
        if isinstance(call, SendSignal):
            wanted = call.pid, call.signal, call.hosts
            self._emit(events.SignalAsked(caller, attempt, ghost.uid, *wanted))
        else:
            self.notice_killed(attempt)
            self._emit(events.KilledAwaited(caller, attempt))

    def _introduce(self, ghost: _Ghost, ask: Ask | Failed) -> bool:
        program = ProgramId(self._host, _attempt(ask.attempt), ask.ghost)
        if program in self._by_program:
            return False
        ghost.program, self._by_program[program] = program, ghost
        if isinstance(ask, Failed):
            self._emit(events.GhostFailed(program, ghost.uid, ask))
        else:
            ghost.watched = not ask.ended
            self._emit(events.GhostAsked(program, ghost.uid, ask))
        return True

    def _hang_up(self, ghost: _Ghost) -> None:
        self._loop.remove_reader(ghost.connection.fileno())
        ghost.connection.close()
        self._connected.remove(ghost)
        if ghost.program:
            del self._by_program[ghost.program]
            self._placed.pop(ghost.program, None)

    def _await_exit(self, program: ProgramId, pid: int) -> None:
        """A program that runs in place keeps its slot until the ghost's pid ends."""

        def on_exit() -> None:
            self._loop.remove_reader(process)
            os.close(process)
            self._emit(events.GhostLeft(program))

        try:
            process = pidfd_open(pid)
        except OSError:
            self._emit(events.GhostLeft(program))
        else:
            self._loop.add_reader(process, on_exit)

    def _look_for_stops(self) -> None:
        seconds = max(_WATCH_SECONDS, len(self._placed) * _WATCH_SECONDS_PER_GHOST)
        self._watch = None
        if self._placed:
            self._watch = self._loop.call_later(seconds, self._look_for_stops)
        for program, ghost in list(self._placed.items()):
            was_stopped, ghost.stopped = ghost.stopped, ghost.watched and _is_stopped(ghost.pid)
            if was_stopped or ghost.stopped:
                self._emit(events.GhostSeen(program, ghost.stopped))


def _attempt(name: str) -> AttemptId:
    return AttemptId(*map(int, name.split(".")))


def _is_killed(ghost: _Ghost) -> bool:
    """One that has gone counts too. If it had finished, its node only confirms that."""
    try:
        with open(f"/proc/{ghost.pid}/status", "rb", 0) as status:
            pending = _PENDING.search(status.read())
    except (FileNotFoundError, ProcessLookupError):
        return True
    except OSError:
        return False
    return bool(pending and int(pending[1], 16) & 1 << signal.SIGKILL - 1)


def _send(ghost: _Ghost, message: ToGhost) -> None:
    with contextlib.suppress(OSError):
        ghost.connection.send(_encode(message))


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb", 0) as stat:
        return stat.read(128).rpartition(b") ")[2].startswith(b"T")
    return False


def ghost_lives(program: ProgramId) -> bool:
    """Every ghost holds an abstract socket address, which vanishes with it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(f"\0bpspool-ghost-{program.ghost}")
        except ConnectionRefusedError:
            return False
    return True
