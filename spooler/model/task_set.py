"""A set of task numbers kept as runs, so that a million tasks cost as little as one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, cycle, pairwise
from operator import itemgetter, mul
from typing import NamedTuple

from msgspec import Struct

Run = tuple[int, int]
_START, _STOP = itemgetter(0), itemgetter(1)
_MANY_RUNS = 64  # A set with more remembers its size, and may be a bitmap.
_BITS_A_RUN = 256  # So many cost as much to copy and to store as one run.
_WIDEST_OPERAND = 16  # Times the length of a bitmap.
_ONES = re.compile("1+")


class TaskSet(Struct, frozen=True, array_like=True, dict=True):
    """Each run is `range(start, stop, step)`, where `stop` is its last task plus `step`.

    Runs are in order and never touch. The operators take two sets of the same array.

    Each start makes a new set, which is stored. So one with many runs close together, as after
    `qdel -t 1-100000:2`, has a single span from its first task to its last, and a bit for each.
    """

    spans: tuple[Run, ...] = ()
    step: int = 1
    bitmap: bytes = b""

    @classmethod
    def span(cls, first: int, last: int, step: int = 1) -> "TaskSet":
        return cls(((first, last - (last - first) % step + step),) if first <= last else (), step)

    @classmethod
    def of(cls, tasks: Iterable[int], step: int = 1) -> "TaskSet":
        return _of_runs(_merged((task, task + step) for task in tasks), step)

    @classmethod
    def of_runs(cls, runs: Iterable[Run], step: int = 1) -> "TaskSet":
        """They may come in any order."""
        return _of_runs(_merged(runs), step)

    def one(self, task: int) -> "TaskSet":
        return TaskSet(((task, task + self.step),), self.step)

    @property
    def runs(self) -> tuple[Run, ...]:
        return self._bitmap_runs if self.bitmap else self.spans

    @property
    def first(self) -> int:
        return self.spans[0][0]

    @property
    def last(self) -> int:
        return self.spans[-1][1] - self.step

    @property
    def sound(self) -> bool:
        """Whether a set that came from outside has tasks, and keeps the rules above."""
        edges = [edge for run in self.spans for edge in run]
        if not edges or self.step < 1 or edges[0] < 0:
            return False
        if self.bitmap and self != _of_bits(self.first, self._bits, self.step):
            return False
        return all(a < b and (b - a) % self.step == 0 for a, b in pairwise(edges))

    def select(self, first: int, last: int, step: int = 1) -> "TaskSet":
        """The members that a user's range names, whatever its step."""
        inside = self.overlapping(TaskSet(((first, last + 1),)))
        if inside and inside.first < first:
            inside -= self.one(inside.first)
        if inside and self.step % step == 0 and (inside.first - first) % step == 0:
            return inside
        return TaskSet.of((task for task in inside if (task - first) % step == 0), self.step)

    def overlapping(self, other: "TaskSet") -> "TaskSet":
        """The members whose chunk, from the task up to the next, meets a chunk of another array."""
        if not self.spans:
            return self
        widened = (
            (start - (start - self.first) % self.step, stop + (self.first - stop) % self.step)
            for start, stop in other.runs
        )
        return self & TaskSet(_merged(widened), self.step)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __len__(self) -> int:
        if self.bitmap or len(self.spans) > _MANY_RUNS:
            return self._size
        return _width(self.spans) // self.step

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.runs:
            yield from range(start, stop, self.step)

    def __contains__(self, task: int) -> bool:
        at = bisect_right(self.spans, task, key=_START)
        if not (at > 0 and task in range(*self.spans[at - 1], self.step)):
            return False
        byte, bit = divmod((task - self.spans[0][0]) // self.step, 8)
        return not self.bitmap or bool(self.bitmap[byte] >> bit & 1)

    def __or__(self, other: "TaskSet") -> "TaskSet":
        if not self.spans:
            return other
        if not other.spans:
            return self
        if both := self._as_bits(other):
            return _of_bits(both.first, both.left | both.right, self.step)
        few, many = sorted((self.runs, other.runs), key=len)
        low, high = _near(many, few)
        return _of_runs(many[:low] + _merged(many[low:high] + few) + many[high:], self.step)

    def __and__(self, other: "TaskSet") -> "TaskSet":
        if not self.spans or not other.spans:
            return TaskSet((), self.step)
        if both := self._as_bits(other):
            return _of_bits(both.first, both.left & both.right, self.step)
        low, high = _near(self.runs, other.runs)
        near = self.runs[low:high]
        return _of_runs(_without(near, _without(near, other.runs)), self.step)

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        if not self.spans or not other.spans:
            return self
        if both := self._as_bits(other):
            common = both.left & both.right
            return _of_bits(both.first, both.left ^ common, self.step) if common else self
        runs, cuts = self.runs, other.runs
        low, high = _near(runs, cuts)
        near = runs[low:high]
        kept = _without(near, cuts)
        if kept == near:
            return self
        rest = _of_runs(runs[:low] + kept + runs[high:], self.step)
        if len(rest.spans) > _MANY_RUNS:  # Each start takes one task away, and counts the rest.
            vars(rest)["_size"] = len(self) - (_width(near) - _width(kept)) // self.step
        return rest

    def __str__(self) -> str:
        stride = f":{self.step}" if self.step > 1 else ""
        return ",".join(
            str(start) if stop - start == self.step else f"{start}-{stop - self.step}{stride}"
            for start, stop in self.runs
        )

    @cached_property
    def _size(self) -> int:
        return self._bits.bit_count() if self.bitmap else _width(self.spans) // self.step

    @cached_property
    def _bits(self) -> int:
        """The lowest stands for the first task."""
        if self.bitmap:
            return int.from_bytes(self.bitmap, "little")
        return _bits_of(self.spans, self.step)

    @cached_property
    def _bitmap_runs(self) -> tuple[Run, ...]:
        return _runs_of(self.first, self._bits, self.step)

    def _as_bits(self, other: "TaskSet") -> "_Operands | None":
        """If one has a bitmap, and the other does not reach far beyond it."""
        if not (self.bitmap or other.bitmap):
            return None
        first, step = min(self.first, other.first), self.step
        room = 8 * max(len(self.bitmap), len(other.bitmap)) * _WIDEST_OPERAND
        if max(self.last, other.last) - first > room * step:
            return None
        left, right = (each._bits << (each.first - first) // step for each in (self, other))
        return _Operands(first, left, right)


class _Operands(NamedTuple):
    first: int  # The task that the lowest bit of each stands for.
    left: int
    right: int


def _suits_a_bitmap(runs: int, bits: int) -> bool:
    return runs > _MANY_RUNS and bits <= runs * _BITS_A_RUN


def _of_runs(runs: tuple[Run, ...], step: int) -> TaskSet:
    if len(runs) > _MANY_RUNS and _suits_a_bitmap(len(runs), (runs[-1][1] - runs[0][0]) // step):
        return _of_bits(runs[0][0], _bits_of(runs, step), step)
    return TaskSet(runs, step)


def _of_bits(first: int, bits: int, step: int) -> TaskSet:
    if not bits:
        return TaskSet((), step)
    absent = (bits & -bits).bit_length() - 1
    first, bits = first + absent * step, bits >> absent
    edges, length = (bits ^ bits << 1).bit_count(), bits.bit_length()
    if not _suits_a_bitmap(edges // 2, length):
        return TaskSet(_runs_of(first, bits, step), step)
    bitmap = bits.to_bytes((length + 7) // 8, "little")
    tasks = TaskSet(((first, first + length * step),), step, bitmap)
    vars(tasks)["_bits"] = bits
    return tasks


def _bits_of(runs: tuple[Run, ...], step: int) -> int:
    lengths = [(after - before) // step for before, after in pairwise(chain(*runs))]
    return int("".join(map(mul, cycle("10"), reversed(lengths))) or "0", 2)


def _runs_of(first: int, bits: int, step: int) -> tuple[Run, ...]:
    ones = _ONES.finditer(f"{bits:b}"[::-1])
    return tuple((first + each.start() * step, first + each.end() * step) for each in ones)


def _width(runs: tuple[Run, ...]) -> int:
    return sum(map(_STOP, runs)) - sum(map(_START, runs))


def _near(runs: tuple[Run, ...], others: tuple[Run, ...]) -> tuple[int, int]:
    """The slice of `runs` that lies among the others or touches them. The rest need no look."""
    return bisect_left(runs, others[0][0], key=_STOP), bisect_right(runs, others[-1][1], key=_START)


def _without(runs: tuple[Run, ...], cuts: tuple[Run, ...]) -> tuple[Run, ...]:
    kept: list[Run] = []
    next_cut = bisect_left(cuts, runs[0][0], key=_STOP) if runs else 0
    for start, stop in runs:
        while next_cut < len(cuts) and cuts[next_cut][0] < stop:
            cut_start, cut_stop = cuts[next_cut]
            if cut_start > start:
                kept.append((start, cut_start))
            start = max(start, cut_stop)
            if cut_stop > stop:
                break
            next_cut += 1
        if start < stop:
            kept.append((start, stop))
    return tuple(kept)


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for start, stop in sorted(runs):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return tuple(merged)


NO_TASKS = TaskSet()
ONLY_TASK = TaskSet.span(0, 0)  # A plain job has the one task 0.
