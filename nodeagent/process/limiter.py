"""Holds attempts to their limits: with cgroups where it may, and otherwise by sampling."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nodeagent.core.events import Measured
from nodeagent.process import census
from nodeagent.process.cgroups import Cgroups
from nodeagent.process.hardware import Hardware, Limits
from nodeagent.process.tree import Tree
from nodeagent.protocol.attempt import AttemptId, Permit, Usage
from nodeagent.protocol.messages import Caps

log = logging.getLogger(__name__)

SAMPLES_A_TICK = 32  # A master may have thousands of attempts, so they take turns.


class Limiter:
    def __init__(self, hardware: Hardware, note: Path) -> None:
        self._hardware = hardware
        self._cgroups: Cgroups | None = None
        self._turn = 0
        self._sampled_total = 0
        try:
            self._cgroups = Cgroups(note)
            self.method = self._cgroups.version.name
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            self.method = f"sampling ({place}{error.strerror})"
            census.adopt_orphans()

    def set_caps(self, caps: Caps) -> None:
        self._hardware.caps = caps
        try:
            if self._cgroups:
                self._cgroups.cap_total(self._hardware.total_limits())
        except OSError as error:
            log.warning("cannot lower the total cap below what running jobs have: %s", error)

    def new_tree(self, permit: Permit) -> Tree:
        limits = self._hardware.limits(permit)
        try:
            return Tree(permit.id, limits, self._cgroups.take(limits) if self._cgroups else None)
        except OSError as error:
            log.warning("attempt %s runs without a cgroup: %s", permit.id, error)
            return Tree(permit.id, limits, None)

    def old_tree(self, attempt: AttemptId, permit: Permit | None, cell: str) -> Tree:
        limits = self._hardware.limits(permit) if permit else Limits()
        return Tree(attempt, limits, self._cgroups.find(cell) if self._cgroups and cell else None)

    def retire(self, tree: Tree) -> None:
        if self._cgroups and tree.cell:
            self._cgroups.give_back(tree.cell)
        tree.cell = None

    def overdraft(self, tree: Tree, usage: Usage) -> Measured | None:
        """Whether a branch that has just ended passed the limit since the last sample."""
        peak = 0
        if tree.cell:
            with suppress(OSError):
                peak = tree.cell.new_oom_peak()
        elif 0 < tree.limits.memory < usage.peak_memory:
            peak = usage.peak_memory
        return Measured(tree.attempt, peak, True) if peak else None

    def sample(self, trees: list[Tree]) -> Iterator[Measured]:
        live = [tree for tree in trees if tree.guardians and tree.killed_at is None]
        self._turn += SAMPLES_A_TICK
        if self._turn >= len(live):
            self._turn = 0
        for position, tree in enumerate(live):
            urgent = not tree.cell and tree.limits.memory and not tree.limits.staying
            if urgent or 0 <= position - self._turn < SAMPLES_A_TICK:
                yield self._measure(tree)
        uncapped = [tree for tree in live if tree.limits.staying and not tree.cell]
        self._sampled_total = sum(tree.memory for tree in uncapped)
        if self._sampled_total > self._hardware.total_limits().memory:
            yield from self._relieve(uncapped)

    def staying_memory(self) -> int:
        with suppress(OSError):
            if self._cgroups:
                return self._cgroups.staying_memory() + self._sampled_total
        return self._sampled_total

    def close(self) -> None:
        if self._cgroups:
            self._cgroups.close()

    def _measure(self, tree: Tree) -> Measured:
        if not tree.cell:
            tree.memory = census.memory(tree.members(), tree.limits.memory)
            return Measured(tree.attempt, tree.memory, 0 < tree.limits.memory < tree.memory)
        with suppress(OSError):
            tree.memory = tree.cell.resident()
        return self.overdraft(tree, Usage()) or Measured(tree.attempt, tree.memory, False)

    def _relieve(self, trees: list[Tree]) -> Iterator[Measured]:
        """Ends the largest, as the kernel would, if the total is still too much when recounted."""
        for tree in trees:
            tree.memory = census.memory(tree.members(), 1)
        if sum(tree.memory for tree in trees) > self._hardware.total_limits().memory:
            largest = max(trees, key=lambda tree: tree.memory)
            yield Measured(largest.attempt, largest.memory, True)
