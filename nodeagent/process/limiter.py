"""Holds attempts to their limits: with cgroups where it may, and otherwise by sampling."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nodeagent.core.events import Measured
from nodeagent.process import procfs
from nodeagent.process.cgroups import CgroupPool
from nodeagent.process.hardware import Hardware, Limits
from nodeagent.process.tree import ProcessTree
from nodeagent.protocol.attempt import AttemptId, Permit, Usage
from nodeagent.protocol.messages import Caps

log = logging.getLogger(__name__)

SAMPLES_A_TICK = 32  # A master may have thousands of attempts, so they take turns.


class Limiter:
    def __init__(self, hardware: Hardware, note: Path) -> None:
        self._hardware = hardware
        self._pool: CgroupPool | None = None
        self._turn = 0
        self._sampled_total = 0
        try:
            self._pool = CgroupPool(note)
            self.method = self._pool.version.name
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            self.method = f"sampling ({place}{error.strerror})"
            procfs.adopt_orphans()

    def set_caps(self, caps: Caps) -> None:
        self._hardware.caps = caps
        try:
            if self._pool:
                self._pool.cap_total(self._hardware.total_limits())
        except OSError as error:
            log.warning("cannot lower the total cap below what running jobs have: %s", error)

    def new_tree(self, permit: Permit) -> ProcessTree:
        limits = self._hardware.limits(permit)
        try:
            return ProcessTree(permit.id, limits, self._pool.take(limits) if self._pool else None)
        except OSError as error:
            log.warning("attempt %s runs without a cgroup: %s", permit.id, error)
            return ProcessTree(permit.id, limits, None)

    def old_tree(self, attempt: AttemptId, permit: Permit | None, cgroup: str) -> ProcessTree:
        limits = self._hardware.limits(permit) if permit else Limits()
        return ProcessTree(
            attempt, limits, self._pool.find(cgroup) if self._pool and cgroup else None
        )

    def retire(self, tree: ProcessTree) -> None:
        if self._pool and tree.cgroup:
            self._pool.give_back(tree.cgroup)
        tree.cgroup = None

    def memory_overrun(self, tree: ProcessTree, usage: Usage) -> Measured | None:
        """Whether a branch that has just ended passed the limit since the last sample."""
        peak, host_is_full = 0, False
        if tree.cgroup:
            with suppress(OSError):
                peak = tree.cgroup.new_oom_peak()
                host_is_full = peak > 0 and not tree.cgroup.met_a_limit()
        elif 0 < tree.limits.memory < usage.peak_memory:
            peak = usage.peak_memory
        is_fatal = peak and not (host_is_full and tree.has_retries)
        return Measured(tree.attempt, peak, True, host_is_full) if is_fatal else None

    def sample(self, trees: list[ProcessTree]) -> Iterator[Measured]:
        live = [tree for tree in trees if tree.subreapers and tree.killed_at is None]
        self._turn += SAMPLES_A_TICK
        if self._turn >= len(live):
            self._turn = 0
        for position, tree in enumerate(live):
            urgent = not tree.cgroup and tree.limits.memory and not tree.limits.staying
            if urgent or 0 <= position - self._turn < SAMPLES_A_TICK:
                yield self._measure(tree)
        uncapped = [tree for tree in live if tree.limits.staying and not tree.cgroup]
        self._sampled_total = sum(tree.memory for tree in uncapped)
        if self._sampled_total > self._hardware.total_limits().memory:
            yield from self._kill_largest(uncapped)

    def staying_memory(self) -> int:
        with suppress(OSError):
            if self._pool:
                return self._pool.staying_memory() + self._sampled_total
        return self._sampled_total

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _measure(self, tree: ProcessTree) -> Measured:
        if not tree.cgroup:
            tree.memory = procfs.memory(tree.members(), tree.limits.memory)
            return Measured(tree.attempt, tree.memory, 0 < tree.limits.memory < tree.memory)
        with suppress(OSError):
            tree.memory = tree.cgroup.resident()
            limit = tree.limits.memory
            if not tree.limits.staying and tree.cgroup.is_held_back_at(limit):
                return Measured(tree.attempt, max(tree.memory, limit), True)
        return self.memory_overrun(tree, Usage()) or Measured(tree.attempt, tree.memory, False)

    def _kill_largest(self, trees: list[ProcessTree]) -> Iterator[Measured]:
        """Ends the largest, as the kernel would, if the total is still too much when recounted."""
        for tree in trees:
            tree.memory = procfs.memory(tree.members(), 1)
        if sum(tree.memory for tree in trees) > self._hardware.total_limits().memory:
            largest = max(trees, key=lambda tree: tree.memory)
            yield Measured(largest.attempt, largest.memory, True)
