"""All the processes that one attempt has on this host."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field

from nodeagent.process import census
from nodeagent.process.cgroups import Cell
from nodeagent.process.hardware import Limits
from nodeagent.process.record import Label
from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Run


@dataclass(eq=False, slots=True)
class Guardian:
    """A warden or a keeper: the subreaper of one branch of the tree."""

    label: Label
    pid: int
    pidfd: int
    is_child: bool
    reported: bool = False  # Its step has ended, and it stays for the step's daemons.

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            signal.pidfd_send_signal(self.pidfd, number)


@dataclass(eq=False, slots=True)
class Tree:
    attempt: AttemptId
    limits: Limits
    cell: Cell | None
    guardians: list[Guardian] = field(default_factory=list)
    awaited: Run | None = None  # An attached step whose client has yet to come.
    early_signals: list[int] = field(default_factory=list)
    has_strays: bool = False  # A guardian has died without emptying its branch.
    killed_at: float | None = None
    memory: int = 0  # At the last sample.

    def members(self) -> list[int]:
        """Every process that can be found cheaply, except the guardians."""
        guardians = {guardian.pid for guardian in self.guardians}
        pids = self.cell.pids() if self.cell else census.descendants(guardians)
        return [pid for pid in pids if pid not in guardians]


def kill_all(pids: list[int]) -> bool:
    """Returns whether any was still there to be killed."""
    found = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
            found = True
    return found
