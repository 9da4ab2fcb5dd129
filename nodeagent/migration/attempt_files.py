"""The files that an attempt's processes share on this host. They belong to the attempt's owner.

scoreboards/ATTEMPT is laid out in native/lib/exec/scoreboard.c. It also tells a restarted agent
that the attempt has had ghosts here. descendants/ATTEMPT is a folder for the rules and the traces
of moved programs' children (native/lib/exec/descendants.h). On the master, pid_ranges/ATTEMPT is
the agent's own, and has a line for each node that has been given a range of pids.
"""

import contextlib
import math
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from nodeagent.migration.network_files import NetworkFiles
from nodeagent.moving.events import KeepPidRange, PidRangeFound
from nodeagent.moving.messages import PidRange
from nodeagent.protocol.attempt import AttemptId, Fault, Permit

_FAILURE_BYTES = 764
_FIRST_BLOCK = struct.Struct(f"={_FAILURE_BYTES}xI256x")  # With the patience in it.
_FAULTS = {b"L": Fault.LOST, b"O": Fault.OUTPUT}


class AttemptFiles:
    def __init__(
        self, directory: Path, network: NetworkFiles, has_user_namespaces: bool = False
    ) -> None:
        self.network, self._has_user_namespaces = network, has_user_namespaces
        self._scoreboards, self._descendants = directory / "scoreboards", directory / "descendants"
        for folder in (self._scoreboards, self._descendants):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o711)
        self._pid_ranges = directory / "pid_ranges"
        self._pid_ranges.mkdir(mode=0o700, exist_ok=True)
        self._with_ranges = set(os.listdir(self._pid_ranges))
        self._with_scoreboard = set(os.listdir(self._scoreboards))
        self._with_folder = set(os.listdir(self._descendants))

    def has_had_ghosts(self, attempt: AttemptId) -> bool:
        return str(attempt) in self._with_scoreboard

    def make_scoreboard(self, permit: Permit, patience: float) -> None:
        """Its first block is written now, so that a ghost can tell of a disk that has filled."""
        if (name := str(permit.id)) in self._with_scoreboard:
            return
        self._with_scoreboard.add(name)
        with contextlib.suppress(OSError), open(self._scoreboards / name, "wb", 0) as file:
            os.fchmod(file.fileno(), 0o600)
            os.fchown(file.fileno(), permit.owner.uid, -1)
            file.write(_FIRST_BLOCK.pack(min(math.ceil(patience), 1 << 31)))

    def make_folder(self, permit: Permit) -> None:
        """A heavy program gets the hook only if this exists."""
        name = str(permit.id)
        if name in self._with_folder:
            return
        self._with_folder.add(name)
        with contextlib.suppress(OSError):
            (self._descendants / name).mkdir(mode=0o700)
            self.network.link_ports(self._descendants / name, permit.owner.uid)
            if self._has_user_namespaces and (groups := " ".join(map(str, permit.owner.groups))):
                (self._descendants / name / "groups").symlink_to(groups)  # For hook/status.c.
            os.chown(self._descendants / name, permit.owner.uid, -1)

    def keep_pid_range(self, given: KeepPidRange) -> None:
        self._with_ranges.add(name := str(given.attempt))
        with contextlib.suppress(OSError), open(self._pid_ranges / name, "a") as file:
            file.write(f"{given.pids.first} {given.pids.end} {given.node}\n")

    def pid_ranges(self) -> Iterator[PidRangeFound]:
        for name in self._with_ranges:
            with contextlib.suppress(OSError, ValueError, TypeError):
                attempt = AttemptId(*map(int, name.split(".")))
                for line in (self._pid_ranges / name).read_text().splitlines():
                    first, end, node = line.split(" ", 2)
                    yield PidRangeFound(attempt, node, PidRange(int(first), int(end)))

    def failure(self, attempt: AttemptId) -> tuple[Fault, str] | None:
        """What a ghost has noted, if it gave its program up or lost some of its output."""
        if self.has_had_ghosts(attempt):
            with contextlib.suppress(OSError), open(self._scoreboards / str(attempt), "rb") as file:
                note = file.read(_FAILURE_BYTES).partition(b"\0")[0]
                if fault := _FAULTS.get(note[:1]):
                    return fault, note[1:].decode(errors="replace")
        return None

    def remove(self, attempt: AttemptId) -> None:
        self.network.remove_list(attempt)
        if (name := str(attempt)) in self._with_scoreboard:
            self._with_scoreboard.remove(name)
            (self._scoreboards / name).unlink(missing_ok=True)
        if name in self._with_ranges:
            self._with_ranges.remove(name)
            (self._pid_ranges / name).unlink(missing_ok=True)
        if name in self._with_folder:
            self._with_folder.remove(name)
            self.network.remove_notes(attempt, self._descendants / name)
            shutil.rmtree(self._descendants / name, ignore_errors=True)
