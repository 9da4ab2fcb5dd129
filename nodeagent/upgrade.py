"""Takes over the directory of an agent that spoke an older protocol.

Its wardens, keepers and ghosts cannot work with this build, so its tasks are never adopted. This
reads only enough of what that agent wrote to name them and to end them, and it comes before
anything else opens the directory.
"""

import fcntl
import json
import logging
import os
import shutil
import signal
import struct
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from nodeagent.journal import split_entries
from nodeagent.process import procfs
from nodeagent.process.tree import kill_all
from nodeagent.protocol import wire
from nodeagent.protocol.attempt import AttemptId

log = logging.getLogger(__name__)

ASKING_SECONDS, KILLING_SECONDS = 3, 20
_KILL_REQUEST = 64  # A warden or a keeper then ends its processes, and removes its scratch space.
_PID = struct.Struct("=i")  # The start of a record.
_OF_TASKS = ("records", "keepers", "moved", "broods", "outages", "views", "rules")


class OldTasksOnHost(Exception):
    """Says in one line which tasks are in the way."""


def take_over(directory: Path, may_end_tasks: bool) -> None:
    """Raises OldTasksOnHost, and then has changed nothing; or OSError."""
    journal = directory / "journal"
    if not journal.exists() or _protocol(journal) >= wire.VERSION:
        return
    with (directory / "lock").open("ab") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return  # The old agent still runs, which the start of this one will report.
        attempts = _unreported(journal) | {_attempt(record) for record in _running(directory)}
        names = wire.name_some([f"{job}.{task}" if task else str(job) for job, task, _ in attempts])
        if attempts and not may_end_tasks:
            raise OldTasksOnHost(
                f"{directory} has tasks of an older bpspool, which this build cannot take over: "
                f"{names}; put the old build back until they end, or add --end-old-tasks to "
                "end them as lost"
            )
        if attempts:
            _end(directory, attempts)
            log.warning("ended the tasks of an older build: %s", names)
        for name in _OF_TASKS:
            shutil.rmtree(directory / name, ignore_errors=True)
        (directory / "hub.port").unlink(missing_ok=True)
        journal.write_bytes(b"")  # Last, so that an interrupted start does all this again.


def _protocol(journal: Path) -> int:
    """A damaged journal is left to the agent, which knows how to recover from one."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        match [msgspec.msgpack.decode(entry) for entry in split_entries(journal)[:1]]:
            case [["Origin", _, _, _, int(protocol), *_]]:
                return protocol
            case [["Origin", _, _, _]]:
                return 1
    return wire.VERSION


def _unreported(journal: Path) -> set[AttemptId]:
    """The attempts with a step that runs, or whose result the spooler has yet to take."""
    found: set[AttemptId] = set()
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        for entry in split_entries(journal):
            match msgspec.msgpack.decode(entry):
                case ["Remember", {"permit": {"id": [job, task, number]}} as held]:
                    found.discard(attempt := AttemptId(job, task, number))
                    if held.get("running") or held.get("result"):
                        found.add(attempt)
                case ["Erase", [job, task, number], *_]:
                    found.discard(AttemptId(job, task, number))
    return found


def _attempt(record: Path) -> AttemptId:
    return AttemptId(*map(int, record.name.partition(",")[0].split(".")))


def _running(directory: Path) -> dict[Path, int]:
    """The records that a living process holds, with the pid that each states."""
    found = {}
    for record in (directory / "records").glob("*,*"):
        with record.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                (found[record],) = _PID.unpack(file.read(_PID.size).ljust(_PID.size, b"\0"))
    return found


def _holds(pid: int, record: Path) -> bool:
    """A user can write any pid into the record of an attached step, so root must not trust it."""
    if pid <= 1:
        return False
    if os.geteuid():
        return True
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if descriptor.readlink().name == record.name and descriptor.samefile(record):
                    return True
    return False


def _end(directory: Path, attempts: set[AttemptId]) -> None:
    start = time.monotonic()
    while True:
        watchers = [pid for record, pid in _running(directory).items() if _holds(pid, record)]
        waited = time.monotonic() - start
        if watchers and waited < ASKING_SECONDS:
            for pid in watchers:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, _KILL_REQUEST)
                    os.kill(pid, signal.SIGCONT)
        else:
            left = [*procfs.descendants(watchers), *watchers, *_orphans(directory, attempts)]
            left = [pid for pid in left if pid != os.getpid() and _is_alive(pid)]
            if not kill_all(left):
                return
            if waited > KILLING_SECONDS:
                raise OldTasksOnHost(
                    f"process {left[0]} of an older bpspool's task survives SIGKILL; "
                    "see what it waits for, or reboot this host"
                )
        time.sleep(0.05)


def _orphans(directory: Path, attempts: set[AttemptId]) -> list[int]:
    """What a killed warden or keeper left behind, by its environment or by its cgroup."""
    found = [pid for attempt in attempts for pid in procfs.marked(attempt, str(directory))]
    with suppress(OSError, ValueError, KeyError):
        root = Path(json.loads((directory / "cgroups").read_text())["memory"])
        for listing in root.rglob("cgroup.procs"):
            found += filter(None, map(int, listing.read_text().split()))
    return found


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
