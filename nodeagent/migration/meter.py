"""Measures the CPU and the memory that each program of an elastic job uses on this host."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import psutil

from nodeagent.moving.events import LoadsMeasured
from nodeagent.moving.learning import SMALLEST
from nodeagent.moving.messages import Assignment, Load, Loads, ProgramId
from nodeagent.process import procfs
from nodeagent.protocol.attempt import AttemptId

SECONDS = 1.0
IDLE_CORES = 0.03
POLLING_SHARE = 0.05  # A program that spins on a file or a socket spends more in the kernel.
FADING = 0.9  # What is left, after a sample, of the weight of the earlier ones.
UNCHANGED_ROUNDS = 5  # The hub may have restarted, so it hears even of no change now and then.
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")

Sleep = list[tuple[int, int]]  # Sleeping processes, and how often each has given up the CPU.


@dataclass(slots=True)
class _Metered:
    pid: int  # Its keeper's, or its own if it runs in place.
    cpus: int  # That it was assigned.
    sampled_at: float
    is_reused: bool  # The pid's own times are those of earlier programs.
    cpu_seconds: float = 0
    cores: float = 0  # Between the last two samples.
    resident: int = 0  # When its memory was last worked out.
    kernel_seconds: float = 0
    kernel_excess: float = 0  # Its recent seconds in the kernel, less POLLING_SHARE of all.
    first_sleep: Sleep | None = None
    told: Load | None = None


class Meter:
    def __init__(
        self, emit: Callable[[LoadsMeasured], None], weigh: Callable[[AttemptId, int], None]
    ) -> None:
        self._emit, self._weigh = emit, weigh
        self._programs: dict[ProgramId, _Metered] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._rounds = 0
        self._free_memory = 0

    def watch(
        self, program: ProgramId, pid: int, assignment: Assignment, is_reused: bool = False
    ) -> None:
        """Until that process has ended, or until `forget`."""
        self._programs[program] = _Metered(pid, assignment.cpus or 1, time.monotonic(), is_reused)
        self._plan()

    def forget(self, program: ProgramId) -> None:
        self._programs.pop(program, None)

    def report_memory(self, again: bool = False) -> None:
        """Tells the hub what is free, if that has changed by more than a fiftieth of the whole."""
        memory = psutil.virtual_memory()
        if again or abs(memory.available - self._free_memory) > memory.total // 50:
            self._tell(())

    def _tell(self, loads: tuple[Load, ...]) -> None:
        memory = psutil.virtual_memory()
        self._free_memory = memory.available
        self._emit(LoadsMeasured(Loads(loads, memory.available, memory.total)))

    def _plan(self) -> None:
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(SECONDS, self._sample)

    def _sample(self) -> None:
        self._timer, self._rounds, now = None, self._rounds + 1, time.monotonic()
        roots = {each.pid for each in self._programs.values()}
        loads = []
        for program, metered in list(self._programs.items()):
            if not os.path.exists(f"/proc/{metered.pid}"):
                del self._programs[program]
            elif now - metered.sampled_at >= SECONDS / 2:
                load = _measure(program, metered, roots, now)
                if load != metered.told or not self._rounds % UNCHANGED_ROUNDS:
                    metered.told = load
                    loads.append(load)
        slots: Counter[AttemptId] = Counter()
        for program, metered in self._programs.items():
            slots[program.attempt] += max(metered.cpus, metered.told.cores if metered.told else 0)
        for attempt, count in slots.items():
            self._weigh(attempt, count)
        if self._programs:
            self._plan()
        if loads:
            self._tell(tuple(loads))
        else:
            self.report_memory()


def _measure(program: ProgramId, metered: _Metered, roots: Collection[int], now: float) -> Load:
    """A child that has a slot of its own is left out. Once it is reaped, all its time shows up in
    its parent's, so cores count only if two samples in a row have seen them."""
    pids, ticks, sizes, runnable = [metered.pid], 0, [0], False
    kernel_ticks, leaves = 0, []
    for pid in pids:
        try:
            with open(f"/proc/{pid}/stat", "rb", 0) as file:
                fields = file.read().rpartition(b") ")[2].split()
            if not (metered.is_reused and pid == metered.pid):
                ticks += sum(map(int, fields[11:15]))
                kernel_ticks += int(fields[12]) + int(fields[14])
            sizes.append(int(fields[21]) * _PAGE)
        except (OSError, IndexError):
            continue
        runnable |= fields[0] == b"R"
        children = procfs.children(pid)
        pids += (child for child in children if child not in roots)
        leaves += [] if children else [pid]
    used, in_kernel = ticks / _TICKS - metered.cpu_seconds, kernel_ticks / _TICKS
    excess = in_kernel - metered.kernel_seconds - POLLING_SHARE * used
    metered.kernel_seconds = in_kernel
    metered.kernel_excess = FADING * metered.kernel_excess + excess
    cores = used / (now - metered.sampled_at)
    steady = min(cores, metered.cores)
    metered.cpu_seconds, metered.sampled_at, metered.cores = ticks / _TICKS, now, cores
    peak = metered.told.memory if metered.told else 0
    if (resident := sum(sizes)) > max(SMALLEST, metered.resident * 1.05):
        # Forked workers share most of their pages, but it is slow to find out which.
        has_workers = resident - max(sizes) > max(SMALLEST, resident / 10)
        peak = max(peak, procfs.memory(pids, 1) if has_workers else resident)
        metered.resident = resident
    rests = 0 <= cores < IDLE_CORES and not runnable
    idle = rests and not _is_in_first_sleep(metered, leaves)
    return Load(program, round(steady), idle, peak, not rests and metered.kernel_excess < 0)


def _is_in_first_sleep(metered: _Metered, pids: list[int]) -> bool:
    """It waits for the clock, and not for a program. One that wakes and sleeps again may poll."""
    sleep: Sleep = []
    for pid in pids:
        try:
            if b"nanosleep" not in Path(f"/proc/{pid}/wchan").read_bytes():
                return False
            process = psutil.Process(pid)
            if process.num_threads() > 1:
                return False
            sleep.append((pid, process.num_ctx_switches().voluntary))
        except (OSError, psutil.Error):
            return False
    metered.first_sleep = metered.first_sleep or sleep
    return bool(sleep) and sleep == metered.first_sleep
