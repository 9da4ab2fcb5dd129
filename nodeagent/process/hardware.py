"""What this host offers, and which part of it a permit may use."""

import os
import platform
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from nodeagent.process.gpus import find_gpus
from nodeagent.protocol.allocation import Allocation
from nodeagent.protocol.attempt import Permit, Share
from nodeagent.protocol.messages import Caps, Machine


class Limits(NamedTuple):
    memory: int = 0  # Bytes; 0 for no limit.
    cpus: tuple[int, ...] = ()  # Empty for all of the agent's.
    quota: float = 0  # CPUs' worth of time; 0 for no limit.
    staying: bool = False  # Has no share here: runs at low priority, and under the total cap.
    weighed: bool = False  # It may use any CPU, and has as much weight as it has slots.


class Hardware:
    def __init__(self, node: str, slots: int | None, allocation: Allocation | None = None) -> None:
        self._node = node
        self._cpus = sorted(os.sched_getaffinity(0))
        self._gpus, model = find_gpus()
        system, version = _distribution()
        self.caps = Caps()
        self.machine = Machine(
            slots=len(self._cpus) if slots is None else slots,
            cpus=len(self._cpus),
            memory=psutil.virtual_memory().total,
            architecture=os.uname().machine,
            gpus=len(self._gpus),
            swap=psutil.swap_memory().total,
            sockets=_count_sockets(),
            cores=psutil.cpu_count(logical=False) or len(self._cpus),
            gpu_model=model,
            disk=shutil.disk_usage("/tmp").free if os.path.isdir("/tmp") else 0,
            system=system,
            system_version=version,
        )
        # Agents that share one machine should not all put their first slot on its first CPU.
        self._first_cpu = zlib.adler32(node.encode()) & 0xFFFF if slots is not None else 0
        self.slots_given = slots is not None
        self._withholds_gpus = False
        if allocation:
            self._keep_to(allocation)

    def _keep_to(self, allocation: Allocation) -> None:
        machine, slots = self.machine, allocation.slots
        if len(self._cpus) > slots:  # The site has named no CPUs, and others' jobs may be on any.
            self._cpus = []
        self._gpus, self._withholds_gpus = list(allocation.gpus), bool(machine.gpu_model)
        self.machine = replace(
            machine,
            slots=slots,
            cpus=min(machine.cpus, slots),
            cores=min(machine.cores, slots),
            sockets=min(machine.sockets, slots),
            memory=min(machine.memory, allocation.memory or machine.memory),
            gpus=len(self._gpus),
            gpu_model=machine.gpu_model if self._gpus else "",
        )

    def share(self, permit: Permit) -> Share | None:
        for share in permit.shares:
            if share.node == self._node:
                return share
        return None

    def limits(self, permit: Permit) -> Limits:
        share = self.share(permit)
        if not share:
            total = self.total_limits()
            memory = min(self.caps.job_memory or self.machine.memory // 2, total.memory)
            quota = min(self.caps.job_cpus, total.quota) if total.quota else self.caps.job_cpus
            return Limits(memory, quota=quota, staying=True)
        if permit.elastic or not (count := len(self._cpus)):
            return Limits(share.memory_limit, weighed=bool(permit.elastic))
        cpus = sorted({self._cpus[(self._first_cpu + slot) % count] for slot in share.slots})
        return Limits(share.memory_limit, tuple(cpus) if len(cpus) < count else ())

    def total_limits(self) -> Limits:
        memory = self.caps.total_memory or self.machine.memory * 3 // 4
        return Limits(memory, quota=self.caps.total_cpus, staying=True)

    def share_variables(self, permit: Permit) -> dict[bytes, bytes]:
        share = self.share(permit)
        if not share or (permit.elastic and not share.slots):  # An elastic job's script has none.
            return {}
        variables = {b"OMP_NUM_THREADS": b"%d" % max(len(share.slots), 1)}
        if self._gpus or share.gpus or self._withholds_gpus:
            # A configuration may declare GPUs that were not found.
            names = (self._gpus[at] if at < len(self._gpus) else str(at) for at in share.gpus)
            variables[b"CUDA_VISIBLE_DEVICES"] = ",".join(names).encode()
        return variables


def _distribution() -> tuple[str, int]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return "", 0
    major = release.get("VERSION_ID", "").partition(".")[0]
    return release["ID"], int(major) if major.isdecimal() else 0


def _count_sockets() -> int:
    files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/physical_package_id")
    return len({file.read_text() for file in files}) or 1
