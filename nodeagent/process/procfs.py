"""Finds and measures processes through /proc, for hosts where no cgroup lists them."""

import ctypes
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import psutil

from nodeagent.protocol.attempt import AttemptId

_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def adopt_orphans() -> None:
    """What a killed warden leaves behind then becomes this process's children."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError, psutil.Error):
        if not _KERNEL_LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children()]
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def descendants(pids: Iterable[int]) -> list[int]:
    found = [child for pid in pids for child in children(pid)]
    for pid in found:
        found += children(pid)
    return found


def orphans(known: Collection[int]) -> Iterator[int]:
    """This process's children that it did not start. Those that have ended are reaped."""
    for pid in children(os.getpid()):
        with suppress(ProcessLookupError, ChildProcessError):
            if pid not in known and os.getsid(pid) != os.getsid(0):
                os.waitpid(pid, os.WNOHANG)
                yield pid  # Even if it has ended: its children are new orphans.


def marked(attempt: AttemptId, agent_directory: str) -> Iterator[int]:
    """The processes whose environment names the attempt."""
    marks = {f"BPSPOOL_ATTEMPT={attempt}".encode(), os.fsencode(f"BPSPOOL_AGENT={agent_directory}")}
    for pid in psutil.pids():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if marks.issubset(environment.read().split(b"\0")) and pid != os.getpid():
                yield pid


def memory(pids: Collection[int], limit: int) -> int:
    """Pages that processes share are counted once only past the limit, since that is slow."""
    resident = proportional = 0
    for pid in pids:
        with suppress(psutil.Error):
            resident += psutil.Process(pid).memory_info().rss
    if not limit or resident <= limit:
        return resident
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            try:
                proportional += process.memory_full_info().pss
            except psutil.AccessDenied:
                proportional += process.memory_info().rss
    return proportional
