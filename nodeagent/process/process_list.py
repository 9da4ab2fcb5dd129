"""Lists attempts' processes on this host for `bpspool ps`, with the name that joins two hosts."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from nodeagent.process import procfs
from nodeagent.process.record import Role
from nodeagent.process.tree import ProcessTree
from nodeagent.protocol.attempt import AttemptId, Usage
from nodeagent.protocol.messages import Process, ProcessList

MAX_PROCESSES = 20_000  # With the next limit, this keeps a list within one frame.
MAX_COMMAND = 1024

# A ghost holds an abstract address with its name, and so does its keeper.
_NAMED_SOCKET = re.compile(rb" (\d+) @bpspool-(?:ghost|keeper)-([0-9a-f]{16})$", re.M)


def list_processes(
    number: int, trees: Mapping[AttemptId, ProcessTree], spent: Mapping[AttemptId, Usage]
) -> ProcessList:
    """For a thread: reading a process's arguments can hang with its file server."""
    sockets = _NAMED_SOCKET.findall(Path("/proc/net/unix").read_bytes())
    names = {f"socket:[{int(inode)}]": name.decode() for inode, name in sockets}
    found: list[Process] = []
    now = time.time()
    for attempt, tree in trees.items():
        keepers = {each.pid: _ghost_name(each.pid, names) for each in list(tree.subreapers)}
        for proxy in [pid for pid in keepers if _is_named(pid, "namespace_proxy")]:
            keepers |= {pid: _ghost_name(pid, names) for pid in procfs.children(proxy)}
        members = [pid for pid in tree.members() if pid not in keepers]
        for pid in members[: MAX_PROCESSES - len(found)]:
            with suppress(OSError, psutil.Error):
                found.append(_describe(attempt, pid, now, names, keepers))
    live = {attempt: _usage(tree) for attempt, tree in trees.items()}
    usage = tuple((each, before + live.get(each, Usage())) for each, before in spent.items())
    return ProcessList(number, tuple(found), usage)


def _usage(tree: ProcessTree) -> Usage:
    """A process that has ended counts with the one that waited for it, which may be the proxy
    of a later keeper. A warden's ended children may be another task's."""
    total = Usage()
    for keeper in [each for each in tree.subreapers if each.label.role is Role.KEEPER]:
        with suppress(OSError, psutil.Error):
            times = psutil.Process(keeper.pid).cpu_times()
            total += Usage(times.children_user, times.children_system)
    for pid in tree.members():
        with suppress(OSError, psutil.Error), (process := psutil.Process(pid)).oneshot():
            times = process.cpu_times()
            user, system = times.user + times.children_user, times.system + times.children_system
            total += Usage(user, system, process.memory_info().rss)
    return total


def _describe(
    attempt: AttemptId, pid: int, now: float, names: Mapping[str, str], keepers: Mapping[int, str]
) -> Process:
    process = psutil.Process(pid)
    with process.oneshot(), open(f"/proc/{pid}/cmdline", "rb") as command:
        words = command.read(MAX_COMMAND).removesuffix(b"\0") or os.fsencode(process.name())
        times = process.cpu_times()
        return Process(
            attempt,
            pid,
            process.ppid(),
            tuple(words.decode(errors="backslashreplace").split("\0")),
            process.status(),
            max(now - process.create_time(), 0),
            round(times.user + times.system, 2),
            process.memory_info().rss,
            ghost=_ghost_name(pid, names),
            kept_for=keepers.get(process.ppid(), ""),
            serves_view=process.ppid() in keepers and _is_named(process.ppid(), "view_mounter"),
        )


def _is_named(pid: int, name: str) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"
    return False


def _ghost_name(pid: int, names: Mapping[str, str]) -> str:
    return next((names[target] for target in _descriptors(pid) if target in names), "")


def _descriptors(pid: int) -> Iterator[str]:
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{name}")
