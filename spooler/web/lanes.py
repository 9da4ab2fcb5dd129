"""Lays programs out on a timeline, with a lane for each slot."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodeagent.protocol.trace import Program


class Bar(NamedTuple):
    program: Program
    row: int  # Within its lane.
    start: float
    seconds: float


class Lane(NamedTuple):
    name: str
    bars: list[Bar]

    @property
    def rows(self) -> int:
        return max(bar.row for bar in self.bars) + 1


def lanes_of(programs: Iterable[Program], end: float) -> list[Lane]:
    """The slots come first. A program with no known end lasts until `end`."""
    found = defaultdict(list)
    for program in sorted(programs, key=_start):
        found[_lane(program)].append(program)
    order = sorted(found, key=lambda lane: (not found[lane][0].moved, naturally(lane)))
    return [Lane(lane, list(_bars(found[lane], end))) for lane in order]


def naturally(text: str) -> str:
    """Puts node2 before node10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), text)


def _start(program: Program) -> float:
    return program.started + program.waited


def _lane(program: Program) -> str:
    if not program.moved:
        return f"{program.host} (stayed)"
    return program.host if program.slot is None else f"{program.host} slot {program.slot}"


def _bars(programs: list[Program], end: float) -> Iterator[Bar]:
    """Programs that overlap in a lane lie one under another, each in the first free row."""
    taken: list[tuple[float, int]] = []
    free: list[int] = []
    for program in programs:
        start = _start(program)
        stop = max(start, end if program.seconds is None else program.started + program.seconds)
        while taken and taken[0][0] <= start + 1e-6:
            heapq.heappush(free, heapq.heappop(taken)[1])
        row = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (stop, row))
        yield Bar(program, row, start, stop - start)
