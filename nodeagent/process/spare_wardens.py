"""Lets the warden of a short task run its owner's next one, with native/warden/spare.c.

A warden's start and its scratch directory would cost more than a trivial task does. So while many
tasks wait, a warden gets a line to the agent, and says there when its step has ended cleanly. It is
then a spare, and keeps its cgroup, its record and its untouched scratch directory.

The spooler sends an attempt's Forget together with the Run that takes its slot. A spare is given
that Run if it would be confined in the same way. Otherwise its line is closed, and it exits.
"""

import asyncio
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from signal import SIGCONT

from nodeagent.core.state import AgentState
from nodeagent.process.hardware import Limits
from nodeagent.process.record import Label
from nodeagent.process.supervisor import Supervisor
from nodeagent.process.tree import ProcessTree, Subreaper
from nodeagent.protocol.attempt import AttemptId, User
from nodeagent.protocol.messages import Run

LINE_FD = 4  # spare.c has the same number.
NAME_LENGTH = 24  # Room in a warden's arguments for the names of its later attempts.
IDLE_SECONDS = 1  # For which one waits if the spooler is away.

Confinement = tuple[User, Limits, bool]  # The last is whether the lease's end only pauses it.


@dataclass(eq=False, slots=True)
class Warden:
    process: Subreaper
    line: socket.socket
    confinement: Confinement
    idle_since: float = 0


def is_only_step(run: Run) -> bool:
    """Whether it is all of its attempt, and its warden is the agent's child and the owner's."""
    return not run.step and run.last and run.sweeps and not (run.launch.attached or run.launch.user)


class SpareWardens:
    def __init__(self, state: AgentState, supervisor: Supervisor) -> None:
        self._state, self._supervisor = state, supervisor
        self._loop = asyncio.get_running_loop()
        self._idle: dict[AttemptId, Warden] = {}  # By the attempt that each ran last.
        self.busy: set[Warden] = set()  # Those that run a step after a short one.
        self._passed_on: set[AttemptId] = set()

    def enlist(self, process: Subreaper, line: socket.socket, confinement: Confinement) -> None:
        line.setblocking(False)
        self._loop.add_reader(line, self._on_line, Warden(process, line, confinement))

    def find(self, confinement: Confinement) -> tuple[Warden, ProcessTree] | None:
        """Until its last attempt is forgotten, programs on other hosts may use that scratch."""
        for attempt, warden in self._idle.items():
            held, tree = self._state.attempts.get(attempt), warden.process.idle_in
            is_suited = (not held or held.forgotten) and warden.confinement == confinement
            if is_suited and tree and (not tree.cgroup or tree.cgroup.is_clean()):
                return warden, tree
        return None

    def hand(self, warden: Warden, label: Label, order: bytes) -> None:
        """Raises OSError, and has then started nothing."""
        last = warden.process.label
        del self._idle[last.attempt]
        try:
            self._supervisor.records.rewrite(last, label, order)
        except OSError:
            self._dismiss(warden)
            raise
        self._passed_on.add(last.attempt)
        self.busy.add(warden)
        self._supervisor.take_back(warden.process, label)
        with suppress(OSError):  # If it has just been killed, its exit tells of that.
            warden.line.send(str(label.attempt).encode())

    def release(self, attempt: AttemptId) -> bool:
        """Returns whether the attempt's scratch directory has passed to another."""
        if warden := self._idle.pop(attempt, None):
            self._dismiss(warden)
        is_passed_on = attempt in self._passed_on
        self._passed_on.discard(attempt)
        return is_passed_on

    def tick(self) -> None:
        long_ago = time.monotonic() - IDLE_SECONDS
        for attempt in [name for name, each in self._idle.items() if each.idle_since < long_ago]:
            self._dismiss(self._idle.pop(attempt))

    def _on_line(self, warden: Warden) -> None:
        try:
            has_ended = bool(warden.line.recv(1))
        except OSError:
            has_ended = False
        self.busy.discard(warden)
        attempt = warden.process.label.attempt
        if has_ended and self._supervisor.set_aside(warden.process):
            warden.idle_since, self._idle[attempt] = time.monotonic(), warden
        else:
            self._idle.pop(attempt, None)
            self._dismiss(warden)

    def _dismiss(self, warden: Warden) -> None:
        self._loop.remove_reader(warden.line)
        warden.line.close()
        if warden.process.idle_in:
            warden.process.send(SIGCONT)
