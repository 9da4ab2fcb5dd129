"""Holds nodes for a job that smaller ones would starve, and lets harmless ones use the gap."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from spooler.schedule.backlog import Entry, Shape
from spooler.schedule.layout import Rule
from spooler.schedule.ledger import Host
from spooler.schedule.matching import Favour, Route
from spooler.schedule.node_sets import NodeSet, union
from spooler.schedule.plan import Plan, Planner
from spooler.schedule.situation import Situation

# With a single reservation, wide jobs on a large cluster would start too seldom to get their share.
NODES_PER_RESERVATION = 4
MOST_RIVALS = 16  # Reservations that compete for the same nodes.
MOST_RESERVATIONS = 20
REVIEWS_AT_ONCE = 1
STALL = 60  # Seconds that an attempt with no limit must have run before the gap is opened.
STALL_RATIO = 4  # The gap is then open to jobs that are this many times shorter than its age.
UNKNOWN_RUN_TIME = 900  # For a job with no limit whose owner has no history.
CHILD_PATIENCE = 30  # After this long, a running parent may be waiting in a way that we cannot see.


@dataclass(slots=True, eq=False)
class Reservation:
    """It is for one task of its shape, whichever starts next."""

    shape: Shape
    favour: Favour
    since: float
    plan: Plan
    inertia: float = 0  # It grows with each move to other nodes, so that moving comes to an end.


@dataclass(slots=True)
class Reservations:
    held: list[Reservation] = field(default_factory=list)
    turn: int = 0

    @property
    def nodes(self) -> NodeSet:
        return union(each.plan.nodes for each in self.held)

    def of(self, shape: Shape) -> list[Reservation]:
        return [each for each in self.held if each.shape is shape]

    def cancel(self, shape: Shape) -> None:
        self.held = [each for each in self.held if each.shape is not shape]

    def fulfil(self, shape: Shape, nodes: NodeSet, slots: int) -> None:
        """A start uses up its own reservation, and any of its owner's that it has emptied."""
        if own := self.of(shape):
            self.held.remove(max(own, key=lambda each: (each.plan.nodes & nodes).bit_count()))
        self.held = [
            each
            for each in self.held
            if each.shape.owner != shape.owner
            or not each.plan.nodes & nodes
            or 2 * slots <= each.plan.route.demand.least
            or (each.shape.entries and each.shape.heap[0] < shape.heap[0])
        ]

    def freed(self, host: Host) -> None:
        for reservation in self.held:
            reservation.plan.closed &= ~(1 << host.index)

    def review(self, situation: Situation) -> None:
        for reservation in self.held[::-1]:
            shape = reservation.shape
            if len(self.of(shape)) > _tasks_in(shape):
                self.held.remove(reservation)
            elif reservation.plan.match is not situation.match(shape):
                self._plan_again(situation, reservation)
        for reservation in sorted(self.held, key=lambda r: r.plan.stands_until)[:REVIEWS_AT_ONCE]:
            if situation.now >= reservation.plan.stands_until:
                self._plan_again(situation, reservation)

    def request(
        self, situation: Situation, shape: Shape, favour: Favour, routes: list[Route]
    ) -> NodeSet:
        """Adds one if it can. Gives the nodes on which no later job may ask for one."""
        routes = [r for r in routes if _can_be_starved(r) and situation.matcher.fits_when_idle(r)]
        if not routes or len(self.of(shape)) >= _tasks_in(shape):
            return 0
        nodes = union(route.usable for route in routes)
        allowed = min(MOST_RIVALS, 1 + nodes.bit_count() // NODES_PER_RESERVATION)
        seniors = [each for each in self.held if not outranks(situation, shape, favour, each)]
        rivals = [each for each in self.held if not nodes & ~each.plan.route.usable]
        if len(seniors) >= MOST_RESERVATIONS or sum(each in seniors for each in rivals) >= allowed:
            return nodes
        self.turn += 1
        taken = union(senior.plan.nodes for senior in seniors)
        plan = Planner(situation, shape, ~taken, turn=self.turn).best(routes)
        if plan is None:
            return nodes if taken & nodes and not self.of(shape) else 0
        kept = [each for each in self.held if not each.plan.nodes & plan.nodes]
        if len(kept) >= MOST_RESERVATIONS or sum(each in kept for each in rivals) >= allowed:
            kept.remove(
                [each for each in (*kept, *rivals) if each in kept and each not in seniors][-1]
            )
        self.held = [*kept, Reservation(shape, favour, situation.now, plan)]
        return nodes

    def binding(
        self, situation: Situation, entry: Entry, favour: Favour, route: Route, nodes: NodeSet
    ) -> Iterator[Plan]:
        """The plans on those nodes that this job must keep out of."""
        if not self.held or is_awaited(situation, entry):
            return
        for reservation in self.held:
            if (
                reservation.plan.nodes & nodes
                and reservation.shape is not entry.shape
                and not outranks(situation, entry.shape, favour, reservation)
                and not _fits_in_gap(situation, entry, route, reservation)
            ):
                yield reservation.plan

    def _plan_again(self, situation: Situation, reservation: Reservation) -> None:
        self.turn += 1
        shape, before = reservation.shape, reservation.plan
        nodes = ~self.nodes | before.nodes
        planner = Planner(situation, shape, nodes, before, reservation.inertia, self.turn)
        plan = planner.best(situation.match(shape).routes)
        if plan is None:
            self.held.remove(reservation)
            return
        if before.nodes & ~plan.nodes:
            reservation.inertia = 2 * (situation.now - reservation.since)
        reservation.plan = plan


def outranks(situation: Situation, shape: Shape, favour: Favour, held: Reservation) -> bool:
    """A swing of fair share is not enough: a half-drained node would be lost at each one."""
    if not held.shape.entries or (shape.awaited and not held.shape.awaited):
        return True
    if favour != held.favour:
        return favour > held.favour
    mine, theirs = shape.heap[0], held.shape.heap[0]
    if shape.owner == held.shape.owner:
        return mine < theirs
    return situation.priority_first and mine.deference < theirs.deference


def is_awaited(situation: Situation, entry: Entry) -> bool:
    """To hold such a job back might hold back the very attempt that a reservation waits for."""
    job = entry.job
    if entry.shape.awaited or not job.ancestors:
        return entry.shape.awaited
    overdue = situation.now - job.submitted >= CHILD_PATIENCE
    return overdue and any(ancestor in situation.ledger.by_job for ancestor in job.ancestors)


def _can_be_starved(route: Route) -> bool:
    demand = route.demand
    return bool(demand.least > 1 or demand.memory or demand.gpus or demand.rule is Rule.WHOLE_NODES)


def _fits_in_gap(situation: Situation, entry: Entry, route: Route, held: Reservation) -> bool:
    now, plan = situation.now, held.plan
    if route.run_time and now + route.run_time <= plan.limit:
        return True
    length = route.run_time or situation.run_times.longest.get(
        entry.job.owner.name, UNKNOWN_RUN_TIME
    )
    cutoff = now - max(STALL, STALL_RATIO * length)
    for blocker in plan.open_ended:
        started = blocker.attempt.started
        # One that itself came in through the gap must last ever longer to keep it open.
        if started + STALL_RATIO * max(0, started - held.since) > cutoff:
            return False
        if blocker.job is not entry.job and blocker.attempt.id in situation.ledger.holdings:
            return True
    return False


def _tasks_in(shape: Shape) -> int:
    """Exact only as far as it matters."""
    return sum(entry.ready for entry in islice(shape.entries.values(), MOST_RIVALS))
