"""Where the agent's own cgroups are, and what the two versions call each setting."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nodeagent.process.hardware import Limits

CONTROLLERS = ("memory", "cpu", "cpuset")
PERIOD = 100_000  # Microseconds.


class Version(NamedTuple):
    name: str
    # A thread that moves itself through v1's `tasks` does not wait for an RCU grace period.
    member_file: str
    usage: str
    peak: str
    events: str
    resident: tuple[str, ...]  # The lines of memory.stat that cannot be dropped like a cache.


V1 = Version(
    "cgroup v1",
    "tasks",
    "memory.usage_in_bytes",
    "memory.max_usage_in_bytes",
    "memory.oom_control",
    ("total_rss", "total_shmem"),
)
V2 = Version(
    "cgroup v2", "cgroup.procs", "memory.current", "memory.peak", "memory.events", ("anon", "shmem")
)


def read(path: str) -> str:
    fd = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while more := os.read(fd, 1 << 16):
            content += more
        return content.decode()
    finally:
        os.close(fd)


def write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def counters(path: str) -> dict[str, int]:
    words = read(path).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))


def met_memory_limit(version: Version, path: str) -> bool:
    if version is V2:
        return counters(f"{path}/memory.events")["oom"] > 0
    counts = (f"{path}/memory.failcnt", f"{path}/memory.memsw.failcnt")
    return any(int(read(file)) for file in counts if os.path.exists(file))


def own_cgroups() -> tuple[Version, dict[str, str]]:
    """This process's directory for each controller, in the version that has memory."""
    memberships = {}
    for line in read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships.update(dict.fromkeys(controllers.split(","), path))
    found = {}
    for line in read("/proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split()
        top, point = mount.split()[3:5]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in memberships and Path(memberships[name]).is_relative_to(top):
                found[name] = str(point / Path(memberships[name]).relative_to(top))
    if "memory" in found:
        return V1, {name: found[name] for name in CONTROLLERS if name in found}
    offered = read(f"{found['']}/cgroup.controllers").split() if "" in found else []
    if "memory" not in offered:
        raise OSError(errno.ENOTSUP, "its cgroup has no memory controller")
    home = _vacate(Path(found[""]))
    return V2, {name: home for name in CONTROLLERS if name in offered}


def _vacate(home: Path) -> str:
    """In v2, only the root may have both processes and children with controllers."""
    if not (home / "cgroup.type").exists():
        return str(home)
    if home.name == "agent" and "bpspool" in home.parent.name:
        return str(home.parent)
    pids = read(f"{home}/cgroup.procs").split()
    if pids != [str(os.getpid())] and "bpspool" not in home.name:
        raise OSError(errno.EBUSY, "it shares its cgroup; start it as a service with Delegate=yes")
    (home / "agent").mkdir(exist_ok=True)
    for pid in pids:
        with suppress(ProcessLookupError):
            write(f"{home}/agent/cgroup.procs", pid)
    return str(home)


def make(version: Version, controller: str, path: str) -> None:
    parent = os.path.dirname(path)
    if version is V2:
        write(f"{parent}/cgroup.subtree_control", f"+{controller}")
    with suppress(FileExistsError):
        os.mkdir(path)
    if version is V1 and controller == "memory":
        with suppress(OSError):  # Always on since Linux 5.11, and fixed once a parent has it.
            write(f"{path}/memory.use_hierarchy", 1)
    if version is V1 and controller == "cpuset":
        # Otherwise each new set makes the kernel rebuild its scheduling domains.
        write(f"{path}/cpuset.sched_load_balance", 0)
        for name in ("cpuset.cpus", "cpuset.mems"):
            write(f"{path}/{name}", read(f"{parent}/{name}"))


def impose(version: Version, controller: str, path: str, limits: Limits) -> None:
    if controller == "cpuset" and limits.cpus:
        write(f"{path}/cpuset.cpus", ",".join(map(str, limits.cpus)))
    elif controller == "cpu":
        quota = max(int(limits.quota * PERIOD), 1000) if limits.quota else 0
        name, none = ("cpu.max", "max") if version is V2 else ("cpu.cfs_quota_us", -1)
        with suppress(FileNotFoundError):  # The kernel may be built without quotas.
            write(f"{path}/{name}", quota or none)
    elif controller == "memory" and limits.memory:
        _limit_memory(version, path, limits)


def lower_priority(version: Version, path: str) -> None:
    """Together they weigh half of one job that has a share here: less would starve them."""
    weigh(version, path, 0.5)


def weigh(version: Version, path: str, slots: float) -> None:
    """One slot weighs as much as a process or a cgroup does by default."""
    name, unit, most = ("cpu.weight", 100, 10_000) if version is V2 else ("cpu.shares", 1024, 2**18)
    write(f"{path}/{name}", min(int(unit * slots), most))


def unreclaimable(path: str) -> int:
    """In v2: all that is charged but caches."""
    stat = counters(f"{path}/memory.stat")
    caches = sum(stat[name] for name in ("active_file", "inactive_file", "slab_reclaimable"))
    return int(read(f"{path}/memory.current")) - caches


def _limit_memory(version: Version, path: str, limits: Limits) -> None:
    """Swap counts too, where the kernel accounts for it.

    At `memory.max` the kernel kills only the largest process, and its script goes on. Past
    `memory.high` it all but stops that process, which gives the agent time to end the whole job.
    """
    limit = limits.memory
    if version is V2:
        if not limits.staying:
            write(f"{path}/memory.high", limit)
        write(f"{path}/memory.max", limit if limits.staying else limit + limit // 8)
        with suppress(FileNotFoundError):
            write(f"{path}/memory.swap.max", 0)
        return
    with suppress(FileNotFoundError):  # It may never be below the plain limit.
        write(f"{path}/memory.memsw.limit_in_bytes", -1)
    write(f"{path}/memory.limit_in_bytes", limit)
    with suppress(FileNotFoundError):
        write(f"{path}/memory.memsw.limit_in_bytes", limit)
