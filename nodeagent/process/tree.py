"""All the processes that one attempt has on this host."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field

from nodeagent.process import procfs
from nodeagent.process.cgroups import Cgroup
from nodeagent.process.hardware import Limits
from nodeagent.process.record import Label
from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Run
from nodeagent.protocol.system_calls import pidfd_send_signal, sigqueue


@dataclass(eq=False, slots=True)
class Subreaper:
    """A warden or a keeper. It adopts the orphans in its branch of the tree."""

    label: Label
    pid: int
    pidfd: int
    is_child: bool
    reported: bool = False  # Its step has ended, and it stays for the step's daemons.
    was_signalled: bool = False
    idle_in: "ProcessTree | None" = None  # While it is a spare: a tree that holds only its cgroup.

    def send(self, number: int, queued: bool = False, value: int = 0) -> None:
        """A warden passes a queued signal to its program alone."""
        self.was_signalled = True
        with suppress(ProcessLookupError, PermissionError):
            pidfd_send_signal(self.pidfd, 0 if queued else number)  # 0 checks that the pid is its.
            if queued:
                sigqueue(self.pid, number, value)


@dataclass(eq=False, slots=True)
class ProcessTree:
    attempt: AttemptId
    limits: Limits
    cgroup: Cgroup | None
    subreapers: list[Subreaper] = field(default_factory=list)
    awaited: Run | None = None  # An attached step whose client has yet to come.
    early_signals: list[int] = field(default_factory=list)
    has_orphans: bool = False  # A subreaper has died without emptying its branch.
    has_retries: bool = False  # Its ghosts deal with programs that a full host has killed.
    killed_at: float | None = None
    memory: int = 0  # At the last sample.

    def members(self) -> list[int]:
        """Every process that can be found cheaply, except the subreapers."""
        subreapers = {subreaper.pid for subreaper in self.subreapers}
        pids = self.cgroup.pids() if self.cgroup else procfs.descendants(subreapers)
        return [pid for pid in pids if pid not in subreapers]


def kill_all(pids: list[int]) -> bool:
    """Returns whether any was still there to be killed."""
    found = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
            found = True
    return found
