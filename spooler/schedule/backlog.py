"""The jobs that could start, queued by shape, so that only the first of each is ever matched."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from spooler.model.job import Job
from spooler.schedule.matching import Match
from spooler.schedule.permission import Applicant


class Place(NamedTuple):
    """A job's place among its owner's; lower goes first."""

    deference: int  # Its priority, negated.
    shallowness: int
    job: int


@dataclass(slots=True, eq=False)
class Entry:
    job: Job
    ready: int
    place: Place
    shape: "Shape"


@dataclass(slots=True, eq=False)
class Shape:
    applicant: Applicant
    awaited: bool  # A running job waits for these.
    entries: dict[Place, Entry] = field(default_factory=dict)
    heap: list[Place] = field(default_factory=list)  # Its top is always among `entries`.
    match: Match | None = None
    rest: tuple[float, int] = (0, 0)  # Until then, no search for victims at this deference.

    @property
    def owner(self) -> int:
        return self.applicant.owner.uid

    @property
    def slotless(self) -> bool:
        return not self.applicant.needs.min_slots and not self.applicant.needs.whole_nodes

    @property
    def first(self) -> Entry:
        return self.entries[self.heap[0]]

    def in_order(self) -> Iterator[Entry]:
        """Walks the heap from its top, so the first few cost little."""
        frontier, last = [(self.heap[0], 0)], None
        while frontier:
            place, index = heapq.heappop(frontier)
            if place != last and place in self.entries:
                yield self.entries[place]
            last = place
            for child in range(2 * index + 1, min(2 * index + 3, len(self.heap))):
                heapq.heappush(frontier, (self.heap[child], child))


class Backlog:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.shapes: dict[tuple[Applicant, bool], Shape] = {}
        self.slotless = 0  # How many of the shapes need no node.
        self._waiting_parents: set[int] = set()
        self._descendants: dict[int, set[int]] = {}

    def put(self, job: Job, applicant: Applicant, ready: int, depth: int) -> bool:
        """Whether the front of any shape has changed."""
        place = Place(-job.spec.priority, -depth, job.id)
        awaited = bool(job.ancestors) and not self._waiting_parents.isdisjoint(job.ancestors)
        shape = self.shapes.get((applicant, awaited))
        entry = self.entries.get(job.id)
        if entry and entry.shape is shape and entry.place == place:
            entry.job, entry.ready = job, ready
            return False
        was_first = entry is not None and self.withdraw(job.id)
        if shape is None or not shape.entries:
            shape = self.shapes[applicant, awaited] = Shape(applicant, awaited)
            self.slotless += shape.slotless
        self.entries[job.id] = shape.entries[place] = Entry(job, ready, place, shape)
        heapq.heappush(shape.heap, place)
        for ancestor in job.ancestors:
            self._descendants.setdefault(ancestor, set()).add(job.id)
        return was_first or shape.heap[0] is place

    def withdraw(self, job: int) -> bool:
        """Whether it was at the front of its shape."""
        entry = self.entries.pop(job, None)
        if entry is None:
            return False
        shape = entry.shape
        was_first = shape.heap[0] == entry.place
        del shape.entries[entry.place]
        if len(shape.heap) > 2 * len(shape.entries) + 16:
            shape.heap = sorted(shape.entries)
        while shape.heap and shape.heap[0] not in shape.entries:
            heapq.heappop(shape.heap)
        if not shape.entries:
            del self.shapes[shape.applicant, shape.awaited]
            self.slotless -= shape.slotless
        for ancestor in entry.job.ancestors:
            self._descendants[ancestor].discard(job)
            if not self._descendants[ancestor]:
                del self._descendants[ancestor]
        return was_first

    def parent_waits(self, parent: int) -> None:
        if parent not in self._waiting_parents:
            self._waiting_parents.add(parent)
            for entry in [self.entries[job] for job in self._descendants.get(parent, ())]:
                self.put(entry.job, entry.shape.applicant, entry.ready, -entry.place.shallowness)

    def parent_ended(self, parent: int) -> None:
        self._waiting_parents.discard(parent)
