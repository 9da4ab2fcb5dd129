"""The files through which wardens and keepers report; lib/root/record.h is the other side."""

import fcntl
import itertools
import os
import struct
from contextlib import suppress
from enum import IntEnum, StrEnum
from errno import errorcode
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Usage
from nodeagent.protocol.text import printable

DESCRIPTOR = 3
SIZE = 1024
MAX_EXPORTS = 64 << 10
SPARE = "spare-"
MAX_SPARES = 64

_HEADER = struct.Struct("=6i4q776s176s4i")
_FAULTS = (
    None,
    Fault.DIRECTORY,
    Fault.INPUT,
    Fault.OUTPUT,
    Fault.PROGRAM,
    Fault.HOST,
    Fault.TIMEOUT,
    Fault.MEMORY,
    Fault.DETACHED,
    Fault.LOST,
)
_DETAILS = {
    Fault.TIMEOUT: "it ran past its time limit",
    Fault.DETACHED: "the command that waited for it went away",
    Fault.LOST: "its node lost touch with the master",
}


class ControlSignal(IntEnum):
    """The signals of native/lib/root/tree.h, and a warden's own."""

    KILL = 64
    STOP = 63
    CONTINUE = 62
    TIMEOUT = 61  # Queued, with the new seconds as its value.


class Role(StrEnum):
    WARDEN = "warden"
    ATTACHED = "attached"  # A warden that is its user's own process: its record proves nothing.
    KEEPER = "keeper"
    CLEANER = "cleaner"


class Label(NamedTuple):
    """A record's file name, which is all that a restarted agent knows of the process."""

    attempt: AttemptId
    role: Role
    number: int  # The step, or else a serial number.
    cgroup: str = ""
    pid: int = 0  # Of an attached warden.

    def __str__(self) -> str:
        return f"{self.attempt},{self.role},{self.number},{self.cgroup},{self.pid}"

    @classmethod
    def parse(cls, name: str) -> "Label":
        attempt, role, number, cgroup, pid = name.split(",")
        job, task, count = map(int, attempt.split("."))
        return cls(AttemptId(job, task, count), Role(role), int(number), cgroup, int(pid))


class Report(NamedTuple):
    pid: int = 0
    ending: Ending | None = None
    usage: Usage = Usage()
    exports: bytes = b""
    emptied: bool = False
    scratch_removed: bool = False
    scratch_kept: bool = False
    script_ending: Ending | None = None  # While the step goes on for its leftovers.
    leftovers: tuple[str, ...] = ()  # The names of those that go on, or that were killed.


class Records:
    def __init__(self, directory: str) -> None:
        self._directory = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        self._spares: list[str] = []
        for name in os.listdir(self._directory):
            if name.startswith(SPARE):
                os.unlink(name, dir_fd=self._directory)
        self._spare_names = (f"{SPARE}{number}" for number in itertools.count())

    def labels(self) -> list[Label]:
        return [Label.parse(name) for name in os.listdir(self._directory) if name.count(",") == 4]

    def create(self, label: Label, order: bytes) -> int:
        """Returns a descriptor that holds the lock, for as long as any process has it."""
        name = self._spares.pop() if self._spares else next(self._spare_names)
        fd = os.open(name, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._directory)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _write_order(fd, order)
            self._rename(name, str(label))
        except OSError:
            os.close(fd)
            os.unlink(name, dir_fd=self._directory)
            raise
        return fd

    def rewrite(self, old: Label, new: Label, order: bytes) -> None:
        """For a process that has finished with one order, and still holds the lock."""
        fd = self._open(old, os.O_WRONLY)
        try:
            _write_order(fd, order)
        finally:
            os.close(fd)
        self._rename(str(old), str(new))

    def is_held(self, label: Label) -> bool:
        fd = self._open(label, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(fd)
        return False

    def read(self, label: Label) -> Report:
        try:
            fd = self._open(label, os.O_RDONLY)
        except FileNotFoundError:
            return Report()
        try:
            header = _HEADER.unpack(os.read(fd, SIZE).ljust(SIZE, b"\0"))
            pid, ended, emptied, removed, status, fault, length, user, system, peak = header[:10]
            exports = os.read(fd, min(length, MAX_EXPORTS)) if length > 0 else b""
        finally:
            os.close(fd)
        detail, full_disk, errno, goes_on, kept = header[10:15]
        ending = _ending(status, fault, detail, errno, full_disk)
        names = () if fault else tuple(map(printable, detail.partition(b"\0")[0].splitlines()))
        usage = Usage(max(user, 0) / 1e6, max(system, 0) / 1e6, max(peak, 0))
        return Report(
            pid,
            ending if ended else None,
            usage,
            exports,
            bool(emptied),
            bool(removed),
            bool(kept),
            ending if goes_on and not ended else None,
            names,
        )

    def set_stopped(self, label: Label, stopped: bool) -> None:
        fd = self._open(label, os.O_WRONLY)
        try:
            os.pwrite(fd, struct.pack("=i", stopped), SIZE - 4)
        finally:
            os.close(fd)

    def remove(self, label: Label) -> None:
        with suppress(FileNotFoundError):
            os.unlink(str(label), dir_fd=self._directory)

    def recycle(self, label: Label) -> None:
        """For a record that no process has open. A new file would cost up to half a millisecond."""
        if len(self._spares) >= MAX_SPARES:
            self.remove(label)
            return
        with suppress(OSError):
            self._rename(str(label), name := next(self._spare_names))
            self._spares.append(name)

    def _rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self._directory, dst_dir_fd=self._directory)

    def _open(self, label: Label, flags: int) -> int:
        return os.open(str(label), flags, dir_fd=self._directory)


def _write_order(fd: int, order: bytes) -> None:
    rest = memoryview(bytes(SIZE) + order)
    while rest:
        rest = rest[os.write(fd, rest) :]
    if os.lseek(fd, 0, os.SEEK_END) > SIZE + len(order):
        os.ftruncate(fd, SIZE + len(order))


def _ending(wait_status: int, number: int, text: bytes, errno: int, full_disk: bytes) -> Ending:
    status, signal = (wait_status >> 8) & 0xFF, wait_status & 0x7F
    fault = _FAULTS[number] if 0 <= number < len(_FAULTS) else None
    if not fault:
        return Ending(status, signal, full_disk=printable(full_disk.partition(b"\0")[0]))
    detail = printable(text.partition(b"\0")[0])
    errno = errno if errno in errorcode else 0
    return Ending(status, signal, fault, detail or _DETAILS.get(fault, ""), errno)
