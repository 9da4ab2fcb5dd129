"""A set of task numbers kept as runs, so that a million tasks cost as little as one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from operator import itemgetter

from msgspec import Struct

Run = tuple[int, int]
_START, _STOP = itemgetter(0), itemgetter(1)
_MANY_RUNS = 64  # A set with more remembers its size.


class TaskSet(Struct, frozen=True, array_like=True, dict=True):
    """Each run is `range(start, stop, step)`, where `stop` is its last task plus `step`.

    Runs are in order and never touch. The operators take two sets of the same array.
    """

    runs: tuple[Run, ...] = ()
    step: int = 1

    @classmethod
    def span(cls, first: int, last: int, step: int = 1) -> "TaskSet":
        return cls(((first, last - (last - first) % step + step),) if first <= last else (), step)

    @classmethod
    def of(cls, tasks: Iterable[int], step: int = 1) -> "TaskSet":
        return cls(_merged((task, task + step) for task in tasks), step)

    @classmethod
    def of_runs(cls, runs: Iterable[Run], step: int = 1) -> "TaskSet":
        """They may come in any order."""
        return cls(_merged(runs), step)

    def one(self, task: int) -> "TaskSet":
        return TaskSet(((task, task + self.step),), self.step)

    @property
    def first(self) -> int:
        return self.runs[0][0]

    @property
    def last(self) -> int:
        return self.runs[-1][1] - self.step

    @property
    def sound(self) -> bool:
        """Whether a set that came from outside has tasks, and keeps the rules above."""
        edges = [edge for run in self.runs for edge in run]
        if not edges or self.step < 1 or edges[0] < 0:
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
        if not self.runs:
            return self
        widened = (
            (start - (start - self.first) % self.step, stop + (self.first - stop) % self.step)
            for start, stop in other.runs
        )
        return self & TaskSet(_merged(widened), self.step)

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __len__(self) -> int:
        if len(self.runs) > _MANY_RUNS:
            return self._size
        return _width(self.runs) // self.step

    @cached_property
    def _size(self) -> int:
        return _width(self.runs) // self.step

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.runs:
            yield from range(start, stop, self.step)

    def __contains__(self, task: int) -> bool:
        at = bisect_right(self.runs, task, key=_START)
        return at > 0 and task in range(*self.runs[at - 1], self.step)

    def __or__(self, other: "TaskSet") -> "TaskSet":
        if not self.runs:
            return other
        few, many = sorted((self.runs, other.runs), key=len)
        if not few:
            return TaskSet(many, self.step)
        low, high = _near(many, few)
        return TaskSet(many[:low] + _merged(many[low:high] + few) + many[high:], self.step)

    def __and__(self, other: "TaskSet") -> "TaskSet":
        if not self.runs or not other.runs:
            return TaskSet((), self.step)
        low, high = _near(self.runs, other.runs)
        near = self.runs[low:high]
        return TaskSet(_without(near, _without(near, other.runs)), self.step)

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        if not self.runs or not other.runs:
            return self
        low, high = _near(self.runs, other.runs)
        near = self.runs[low:high]
        kept = _without(near, other.runs)
        if kept == near:
            return self
        rest = TaskSet(self.runs[:low] + kept + self.runs[high:], self.step)
        if len(rest.runs) > _MANY_RUNS:  # Each start takes one task away, and counts the rest.
            vars(rest)["_size"] = len(self) - (_width(near) - _width(kept)) // self.step
        return rest

    def __str__(self) -> str:
        stride = f":{self.step}" if self.step > 1 else ""
        return ",".join(
            str(start) if stop - start == self.step else f"{start}-{stop - self.step}{stride}"
            for start, stop in self.runs
        )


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
