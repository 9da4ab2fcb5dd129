"""A cgroup for each attempt's processes. Making one is slow, so clean ones are used again."""

import fcntl
import glob
import itertools
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path

from nodeagent.process import cgroup_files as files
from nodeagent.process import systemd_scope
from nodeagent.process.hardware import Limits

PREFIX = "bpspool-cells-"
STAYING = "staying"
MAX_IDLE = 128
MAX_LEFTOVER = 4 << 20  # Bytes that a cgroup may still be charged with, and be used again.


class Cgroup:
    def __init__(
        self, name: str, version: files.Version, paths: dict[str, str], limits: Limits | None
    ) -> None:
        self.name = name
        self.limits = limits  # None once it is unfit for another attempt.
        self.paths = tuple(dict.fromkeys(paths.values()))
        self.member_files = tuple(f"{path}/{version.member_file}" for path in self.paths)
        self._version = version
        self._memory = paths["memory"]
        self._cpu, self._weight = paths.get("cpu"), 1
        self._oom_kills = 0
        self._open: dict[str, int] | None = None  # By name.

    def keep_files_open(self, wanted: bool) -> None:
        """For one that is read after each of many short tasks. Opening is most of that cost."""
        for fd in self._open.values() if self._open and not wanted else ():
            os.close(fd)
        self._open = self._open or {} if wanted else None

    def weigh(self, slots: int) -> None:
        if self._cpu and slots != self._weight:
            self._weight = slots
            with suppress(OSError):
                files.weigh(self._version, self._cpu, slots)

    def admit(self, pid: int) -> None:
        for member_file in self.member_files:
            files.write(member_file, pid)

    def pids(self) -> list[int]:
        try:
            listed = files.read(f"{self._memory}/cgroup.procs").split()
        except FileNotFoundError:
            return []
        return [int(pid) for pid in listed if pid != "0"]

    def kill_at_once(self) -> None:
        with suppress(FileNotFoundError):  # Only v2 has it, since Linux 5.14.
            files.write(f"{self._memory}/cgroup.kill", 1)

    def resident(self) -> int:
        return _resident(self._version, self._memory)

    def is_clean(self) -> bool:
        """Whether another attempt may have it."""
        try:
            charged = int(self._read(self._version.usage))
        except OSError:
            return False
        return self.limits is not None and charged <= MAX_LEFTOVER

    def is_held_back_at(self, limit: int) -> bool:
        """Whether it needs more than that limit, past which v2 slows it down."""
        return self._version is files.V2 and 0 < limit < files.unreclaimable(self._memory)

    def new_oom_peak(self) -> int:
        """The peak, if the kernel has killed here for want of memory since the last call."""
        kills = int(self._read(self._version.events).partition("oom_kill ")[2].split("\n")[0] or 0)
        if kills == self._oom_kills:
            return 0
        self._oom_kills, self.limits = kills, None
        try:
            return int(files.read(f"{self._memory}/{self._version.peak}"))
        except FileNotFoundError:  # Before Linux 5.19.
            return int(files.read(f"{self._memory}/memory.max").replace("max", "1"))

    def met_a_limit(self) -> bool:
        """Its own, or the total cap. The kernel also counts the kills of a host that is full."""
        above = [os.path.dirname(self._memory)] if self.name.startswith(STAYING) else []
        return any(files.met_memory_limit(self._version, path) for path in (self._memory, *above))

    def _read(self, name: str) -> str:
        if self._open is None:
            return files.read(f"{self._memory}/{name}")
        if name not in self._open:
            self._open[name] = os.open(f"{self._memory}/{name}", os.O_RDONLY)
        return os.pread(self._open[name], 4096, 0).decode()


class CgroupPool:
    """Lives beneath the agent's own cgroup, or beside its service. Raises OSError if it may not."""

    def __init__(self, note: Path) -> None:
        self.version, homes = files.own_cgroups()
        name = PREFIX + secrets.token_hex(6)
        noted = _noted_roots(note)
        if not noted and self.version is files.V2 and systemd_scope.is_wanted(homes["memory"]):
            homes = dict.fromkeys(files.CONTROLLERS, systemd_scope.start(Path(homes["memory"])))
        self._roots = noted or {key: f"{home}/{name}" for key, home in homes.items()}
        self._idle: list[Cgroup] = []  # The longest idle comes first.
        self._serial = (f"{name[-6:]}-{number}" for number in itertools.count())
        self._locks: dict[str, int] = {}
        for controller, root in list(self._roots.items()):
            try:
                self._claim(controller, root)
            except OSError:
                if controller == "memory":
                    raise
                del self._roots[controller]
        note.write_text(json.dumps(self._roots))
        for home in set(homes.values()):
            _remove_abandoned(home)

    def cap_total(self, limits: Limits) -> None:
        while self._idle:  # In v1, a parent's quota may not be below a child's.
            _remove(self._idle.pop())
        for controller in self._controllers(limits):
            files.impose(self.version, controller, self._path(controller, STAYING), limits)

    def staying_memory(self) -> int:
        return _resident(self.version, self._path("memory", STAYING))

    def take(self, limits: Limits) -> Cgroup:
        for cgroup in reversed(self._idle):
            if cgroup.limits == limits:
                self._idle.remove(cgroup)
                return cgroup
        name = (f"{STAYING}+" if limits.staying else "") + next(self._serial)
        paths = {key: self._path(key, name) for key in self._controllers(limits)}
        cgroup = Cgroup(name, self.version, paths, limits)
        try:
            for controller, path in paths.items():
                files.make(self.version, controller, path)
                files.impose(self.version, controller, path, limits)
        except OSError:
            _remove(cgroup)
            raise
        return cgroup

    def find(self, name: str) -> Cgroup | None:
        """A cgroup that an earlier agent made."""
        paths = {key: path for key in self._roots if os.path.isdir(path := self._path(key, name))}
        return Cgroup(name, self.version, paths, None) if "memory" in paths else None

    def give_back(self, cgroup: Cgroup) -> None:
        cgroup.keep_files_open(False)
        if cgroup.is_clean():
            cgroup.weigh(1)
            self._idle.append(cgroup)
            if len(self._idle) <= MAX_IDLE:
                return
            cgroup = self._idle.pop(0)
        _remove(cgroup)

    def close(self) -> None:
        """Removes every cgroup that holds no process."""
        for root in set(self._roots.values()):
            _remove_tree(root)
            if not os.path.exists(root):
                systemd_scope.let_go(os.path.dirname(root))

    def _claim(self, controller: str, root: str) -> None:
        files.make(self.version, controller, root)
        if root not in self._locks:
            self._locks[root] = os.open(root, os.O_RDONLY)
            fcntl.flock(self._locks[root], fcntl.LOCK_EX)
            files.make(self.version, controller, root)  # Another agent may have just removed it.
        if controller != "cpuset":
            files.make(self.version, controller, f"{root}/{STAYING}")
        if controller == "cpu":
            files.lower_priority(self.version, f"{root}/{STAYING}")

    def _controllers(self, limits: Limits) -> list[str]:
        needed = {
            "memory": True,
            "cpu": limits.staying or limits.weighed,
            "cpuset": bool(limits.cpus),
        }
        return [controller for controller in self._roots if needed[controller]]

    def _path(self, controller: str, name: str) -> str:
        return f"{self._roots[controller]}/{name.replace('+', '/')}"


def _noted_roots(note: Path) -> dict[str, str]:
    """Where an earlier agent's jobs still run, even if this one was started elsewhere."""
    try:
        roots: dict[str, str] = json.loads(note.read_text())
    except (OSError, ValueError):
        return {}
    return roots if os.access(roots.get("memory", ""), os.W_OK) else {}


def _resident(version: files.Version, path: str) -> int:
    stat = files.counters(f"{path}/memory.stat")
    return sum(stat.get(name, 0) for name in version.resident)


def _remove(cgroup: Cgroup) -> None:
    for path in cgroup.paths:
        with suppress(OSError):
            os.rmdir(path)


def _remove_tree(root: str) -> None:
    for path, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            os.rmdir(path)


def _remove_abandoned(home: str) -> None:
    """Clears up after agents that were killed. A living one holds a lock on its directory."""
    for root in glob.glob(f"{glob.escape(home)}/{PREFIX}*"):
        with suppress(OSError):
            fd = os.open(root, os.O_RDONLY)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_tree(root)
            finally:
                os.close(fd)
