"""Starts the keepers on this host, and reaches them through their sockets.

A keeper listens on keepers/ORIGIN/ATTEMPT-GHOST. That file stays until its ghost is gone, even if
the keeper dies, so that a restarted agent starts no program twice.
"""

import asyncio
import contextlib
import itertools
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from nodeagent.migration.meter import Meter
from nodeagent.migration.spare_keepers import SpareKeepers
from nodeagent.moving import heuristics
from nodeagent.moving.events import KeeperFailed
from nodeagent.moving.messages import Carry, Connect, Dismiss, Prognosis, ProgramId, ToKeeper
from nodeagent.process.pid_namespaces import PidNamespaces
from nodeagent.process.starter import PID_NAMESPACE_FD, VIEW_FD, Starter, StartRefused
from nodeagent.protocol.attempt import AttemptId
from nodeagent.sockets import connect_packets, packet_socket, short_address
from nodeagent.view.fitness import is_rootless
from nodeagent.view.views import Views

_LISTENER_FD = 4  # native/keeper/main.c has the same number.
_encode = msgspec.msgpack.Encoder().encode


class KeeperSockets:
    def __init__(
        self, node: str, directory: Path, starter: Starter, views: Views, meter: Meter
    ) -> None:
        self._meter = meter
        self.shared: Sequence[str] = ()
        self._node, self._directory, self._starter, self._views = node, directory, starter, views
        self.pid_namespaces = PidNamespaces(directory, starter, is_rootless())
        self._folder = directory / "keepers"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._spares, self._serial = SpareKeepers(), itertools.count()
        self._origins: set[str] = set()  # Those that have their folder.
        for path in self._folder.iterdir():
            if path.is_socket():  # Its keeper has no program, and soon ends.
                path.unlink()

    def left_by_earlier_agent(self) -> Iterator[ProgramId]:
        for path in self._folder.glob("*/*.*.*-*"):
            attempt, ghost = path.name.split("-")
            numbers = map(int, attempt.split("."))
            yield ProgramId(unquote(path.parent.name), AttemptId(*numbers), ghost)

    def connect(self, connect: Connect, starts: bool) -> socket.socket | KeeperFailed:
        """Gives a new data connection to the keeper."""
        node = self._node
        try:
            if starts and (connection := self._reuse(connect)):
                return connection
            if starts:
                self._start(connect)
        except (OSError, StartRefused) as error:
            passing = isinstance(error, StartRefused) and error.passing
            prognosis = Prognosis.PASSING if passing else Prognosis.HOPELESS
            line = f"{node} cannot start it: {error}"
            return KeeperFailed(connect, line, prognosis, unstarted=True)
        try:
            return self.reconnect(connect.program)
        except (ConnectionError, FileNotFoundError):
            line = f"it was killed on {node}, together with its keeper; run the job again"
            return KeeperFailed(connect, line, Prognosis.HOPELESS)
        except OSError as error:
            line = f"its keeper on {node} is stuck ({error.strerror})"
            return KeeperFailed(connect, line, Prognosis.PASSING)

    def reconnect(self, program: ProgramId) -> socket.socket:
        """Raises OSError."""
        return self._call(program, Carry(program.ghost))

    def tell(self, program: ProgramId, message: ToKeeper) -> None:
        """On a connection of its own, which no data can clog."""
        with contextlib.suppress(OSError):
            if message == Dismiss() and self._spares.keep(program, self._path(program)):
                self._meter.forget(program)
            else:
                self._call(program, message).close()

    def dismiss(self, program: ProgramId, on_gone: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()

        def on_closed() -> None:
            loop.remove_reader(connection.fileno())
            connection.close()
            on_gone()

        try:
            connection = self._call(program, Dismiss(awaited=True))
        except OSError:
            on_gone()
        else:
            loop.add_reader(connection.fileno(), on_closed)

    def forget(self, program: ProgramId) -> None:
        self._spares.forget(program)
        with contextlib.suppress(OSError):
            os.unlink(self._path(program))

    def _reuse(self, connect: Connect) -> socket.socket | None:
        self._starter.check_may_start(connect.permit)
        if not (spare := self._spares.take(connect, self._new_path(connect.program))):
            return None
        pid, connection = spare
        self._note_program(connect, pid, is_reused=True)
        with contextlib.suppress(OSError):  # Then it is found broken, like any other.
            connection.send(_encode(Carry(connect.program.ghost)))
        return connection

    def _start(self, connect: Connect) -> None:
        """The socket gets its place last. Without one, a keeper runs nothing, and soon ends."""
        path = self._new_path(connect.program)
        unnamed = f"{self._folder}/{next(self._serial)}.spare"
        is_named = connect.wanted is not None  # As by srun, which may follow itself quickly.
        settings = {
            "node": self._node,
            "agent": bytes(self._directory),
            "patience": connect.patience,
            "proxy": is_named,
            "memory_is_limited": connect.permit.limits_memory,
            "spreads": heuristics.children_spread(connect.permit),
            "shared": self.shared,
            "system_trees": heuristics.SYSTEM_TREES,
            "package_trees": heuristics.PACKAGE_TREES,
            "variables": self._starter.share_variables(connect.permit),
        }
        with packet_socket() as listener, self._entrances(connect) as descriptors:
            with short_address(unnamed) as address:
                listener.bind(address)
            listener.listen()
            try:
                descriptors[_LISTENER_FD] = listener.fileno()
                pid = self._starter.start_keeper(connect.permit, settings, descriptors)
            except StartRefused:
                os.unlink(unnamed)
                raise
        os.rename(unnamed, path)
        if is_named or PID_NAMESPACE_FD in descriptors:
            self._spares.note_start(connect, pid, unnamed)
        self._note_program(connect, pid, is_reused=False)

    def _note_program(self, connect: Connect, pid: int, is_reused: bool) -> None:
        if connect.may_repeat:
            self._starter.allow_for_retries(connect.permit)
        if connect.assignment:
            self._meter.watch(connect.program, pid, connect.assignment, is_reused)

    @contextlib.contextmanager
    def _entrances(self, connect: Connect) -> Iterator[dict[int, int]]:
        """The connections that take a keeper into its view and its pid namespace."""
        permit, pids = connect.permit, connect.pids
        view = partial(self._views.entrance, permit, connect.wanted)
        with view() as descriptors, contextlib.ExitStack() as held:
            if pids and self.pid_namespaces.limit:
                name = self._views.opened_last if VIEW_FD in descriptors else ""
                numbers = range(pids.first, pids.end)
                connection = self.pid_namespaces.connect(permit, numbers, name, view)
                descriptors[PID_NAMESPACE_FD] = held.enter_context(connection).fileno()
            yield descriptors

    def _call(self, program: ProgramId, message: ToKeeper) -> socket.socket:
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(connect_packets(self._path(program)))
            connection.send(_encode(message))
            on_failure.pop_all()
        return connection

    def _new_path(self, program: ProgramId) -> str:
        path = self._path(program)
        if program.origin not in self._origins:
            Path(path).parent.mkdir(exist_ok=True)
            self._origins.add(program.origin)
        return path

    def _path(self, program: ProgramId) -> str:
        return f"{self._folder}/{quote(program.origin, safe='')}/{program.attempt}-{program.ghost}"
