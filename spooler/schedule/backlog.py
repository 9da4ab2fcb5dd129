"""The jobs that could start, queued by shape, so that only the first of each is ever matched."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId, Need
from spooler.model.attempt import Attempt
from spooler.model.job import Job, Placement
from spooler.model.site import Site
from spooler.schedule.access import MatchKey
from spooler.schedule.matching import Match


class Admission(IntEnum):
    """Which jobs may start a script on the master. Each level admits all that those below it do."""

    NO_JOB = 0
    CHILD_JOBS = 1
    ANY_JOB = 2


def admission_needed(job: Job, site: Site) -> Admission:
    """The lowest level at which the job may start. Only placement `auto` waits for the master."""
    spec = job.spec
    if (spec.placement or site.placement) is not Placement.AUTO or spec.lease:
        return Admission.NO_JOB
    if not spec.needs.min_slots and not spec.needs.whole_nodes:
        return Admission.NO_JOB
    return Admission.CHILD_JOBS if job.ancestors else Admission.ANY_JOB


class Position(NamedTuple):
    """A job's place among its owner's; lower goes first."""

    negated_priority: int
    negated_depth: int  # In its job tree: children go before their parents' siblings.
    held: int  # Grants, so that one user's elastic jobs share alike.
    job: int
    task: int = 0  # For programs, with the place of their need among their task's.
    order: int = 0

    @classmethod
    def of(cls, job: Job, held: int) -> "Position":
        return cls(-job.spec.priority, -len(job.ancestors), held, job.id)


class ShapeKind(Enum):
    TASKS = auto()
    SCRIPTS = auto()  # Elastic jobs for which a client waits. They start at once, with no slot.
    PROGRAMS = auto()  # Of elastic jobs that run.


@dataclass(slots=True, eq=False)
class BacklogEntry:
    job: Job
    ready: int  # How many of its tasks could start.
    position: Position
    shape: "Shape"
    attempt: Attempt | None = None  # With `need`, if it stands for programs and not for tasks.
    need: Need | None = None


@dataclass(slots=True, eq=False)
class Shape:
    """Waiting jobs that differ in nothing that decides where they can run."""

    key: MatchKey
    awaited: bool  # A running job waits for these.
    admission: Admission = Admission.NO_JOB  # The level that they need.
    kind: ShapeKind = ShapeKind.TASKS
    entries: dict[Position, BacklogEntry] = field(default_factory=dict)
    heap: list[Position] = field(default_factory=list)  # Its top is always among `entries`.
    match: Match | None = None
    # Until that time, no job searches for victims unless its negated priority is below that one.
    search_backoff: tuple[float, int] = (0, 0)

    @property
    def owner(self) -> int:
        return self.key.owner.uid

    @property
    def slotless(self) -> bool:
        return not self.key.needs.min_slots and not self.key.needs.whole_nodes

    @property
    def first(self) -> BacklogEntry:
        return self.entries[self.heap[0]]

    def in_order(self) -> Iterator[BacklogEntry]:
        """Walks the heap from its top, so the first few cost little."""
        frontier, last = [(self.heap[0], 0)], None
        while frontier:
            position, index = heapq.heappop(frontier)
            if position != last and position in self.entries:
                yield self.entries[position]
            last = position
            for child in range(2 * index + 1, min(2 * index + 3, len(self.heap))):
                heapq.heappush(frontier, (self.heap[child], child))


class Backlog:
    def __init__(self) -> None:
        self.entries: dict[int, BacklogEntry] = {}
        self.programs: dict[AttemptId, dict[Need, BacklogEntry]] = {}
        self.shapes: dict[tuple[MatchKey, bool, Admission, ShapeKind], Shape] = {}
        self.slotless = 0  # How many of the shapes need no node in order to start.
        self._waiting_parents: set[int] = set()
        self._descendants: dict[int, set[int]] = {}

    def put(self, job: Job, key: MatchKey, admission: Admission, ready: int, depth: int) -> bool:
        """Whether the front of any shape has changed."""
        position = Position(-job.spec.priority, -depth, 0, job.id)
        at_once = job.spec.elastic and job.spec.attached_to
        alike = (
            key,
            self._is_awaited(job),
            admission,
            ShapeKind.SCRIPTS if at_once else ShapeKind.TASKS,
        )
        shape = self.shapes.get(alike)
        entry = self.entries.get(job.id)
        if entry and entry.shape is shape and entry.position == position:
            entry.job, entry.ready = job, ready
            return False
        was_first = entry is not None and self.withdraw(job.id)
        if shape is None or not shape.entries:
            shape = self.shapes[alike] = Shape(*alike)
            self.slotless += shape.slotless or shape.kind is ShapeKind.SCRIPTS
        self.entries[job.id] = shape.entries[position] = BacklogEntry(job, ready, position, shape)
        heapq.heappush(shape.heap, position)
        for ancestor in job.ancestors:
            self._descendants.setdefault(ancestor, set()).add(job.id)
        return was_first or shape.heap[0] is position

    def withdraw(self, job: int) -> bool:
        """Whether it was at the front of its shape."""
        entry = self.entries.pop(job, None)
        if entry is None:
            return False
        for ancestor in entry.job.ancestors:
            self._descendants[ancestor].discard(job)
            if not self._descendants[ancestor]:
                del self._descendants[ancestor]
        return self._remove(entry)

    def put_programs(
        self, job: Job, attempt: Attempt, held: int, wanted: list[tuple[Need, MatchKey, int]]
    ) -> bool:
        """Replaces all of the attempt's entries, and says whether that is a change.

        A shape that goes on waiting stays the same object, and so keeps its reservations.
        """
        old, new = self.programs.pop(attempt.id, {}), {}
        first = Position.of(job, held)._replace(task=attempt.id.task)
        changed = len(old) != len(wanted)
        for entry in old.values():
            self._remove(entry, keeps_shape=True)
        for order, (need, key, count) in enumerate(wanted):
            alike = key, self._is_awaited(job), Admission.NO_JOB, ShapeKind.PROGRAMS
            shape = self.shapes.get(alike) or self.shapes.setdefault(alike, Shape(*alike))
            position = first._replace(order=order)
            changed |= need not in old or (old[need].shape, old[need].position) != (shape, position)
            entry = BacklogEntry(job, count, position, shape, attempt, need)
            new[need] = shape.entries[position] = entry
            heapq.heappush(shape.heap, position)
        for shape in {entry.shape for entry in old.values() if not entry.shape.entries}:
            del self.shapes[shape.key, shape.awaited, shape.admission, shape.kind]
        if new:
            self.programs[attempt.id] = new
        return changed

    def _is_awaited(self, job: Job) -> bool:
        return bool(job.ancestors) and not self._waiting_parents.isdisjoint(job.ancestors)

    def _remove(self, entry: BacklogEntry, keeps_shape: bool = False) -> bool:
        shape = entry.shape
        was_first = shape.heap[0] == entry.position
        del shape.entries[entry.position]
        # Withdrawn positions stay in the heap until they reach its top, or are most of it.
        if len(shape.heap) > 2 * len(shape.entries) + 16:
            shape.heap = sorted(shape.entries)
        while shape.heap and shape.heap[0] not in shape.entries:
            heapq.heappop(shape.heap)
        if not (shape.entries or keeps_shape):
            del self.shapes[shape.key, shape.awaited, shape.admission, shape.kind]
            self.slotless -= shape.slotless or shape.kind is ShapeKind.SCRIPTS
        return was_first

    def parent_waits(self, parent: int) -> None:
        if parent not in self._waiting_parents:
            self._waiting_parents.add(parent)
            for entry in [self.entries[job] for job in self._descendants.get(parent, ())]:
                shape, depth = entry.shape, -entry.position.negated_depth
                self.put(entry.job, shape.key, shape.admission, entry.ready, depth)

    def parent_ended(self, parent: int) -> None:
        self._waiting_parents.discard(parent)
