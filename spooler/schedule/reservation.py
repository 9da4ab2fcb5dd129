"""Holds nodes for a job that smaller ones would starve, and lets harmless ones use the gap."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import inf

from spooler.schedule.backlog import BacklogEntry, Shape, ShapeKind
from spooler.schedule.fitting import free_resources
from spooler.schedule.forecast import Cost, forecast
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Booking, LedgerHost, Resources
from spooler.schedule.matching import Match, NodeRank, Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, set_of, union

# Seconds for which a plan is kept, for each node that it looked at and each in the cluster.
# So planning again takes a bounded part of the spooler's time.
VALID_PER_EXAMINED, VALID_PER_NODE = 0.002, 0.0002
OLDEST = 8  # A plan remembers this many of the attempts with no limit that are in its way.
# With a single reservation, wide jobs on a large cluster would start too seldom to get their share.
NODES_PER_RESERVATION = 4
MOST_RIVALS = 16  # Reservations that compete for the same nodes.
MOST_RESERVATIONS = 20
REVIEWS_AT_ONCE = 1
STALL = 60  # Seconds that an attempt with no limit must have run before the gap is opened.
STALL_RATIO = 4  # The gap is then open to jobs that are this many times shorter than its age.
UNKNOWN_RUN_TIME = 900  # For a job with no limit whose owner has no history.
UNSEEN_WAIT_SECONDS = 30  # After these, a child's parent may be waiting without telling us.


@dataclass(slots=True, eq=False)
class ReservationPlan:
    """Where and when a waiting task will fit, as running attempts end by themselves."""

    match: Match
    route: Route
    wanted: dict[LedgerHost, Resources]
    nodes: NodeSet
    limit: float  # When the last attempt in its way must end, of those that have a limit.
    open_ended: list[Booking]  # The oldest of those that have none.
    expected: Cost  # When it should start.
    valid_until: float
    closed: NodeSet = 0  # Found to have no slot to spare, since the last release there.

    def withheld(self, host: LedgerHost, queue: str) -> Resources:
        """What must stay free now, since it will not come free in time."""
        resources, own_queue = self.wanted[host], self.route.queue.name
        for booking, share in host.shares.items():
            if booking.deadline <= self.limit and not booking.lent:
                resources = resources.minus(booking.resources(share, own_queue))
        if resources.slots >= host.size.slots - host.slots_used:
            self.closed |= 1 << host.index
        return resources.positive(queue == own_queue)


@dataclass(slots=True)
class Planner:
    inputs: Inputs
    shape: Shape
    nodes: NodeSet = EVERY_NODE
    before: ReservationPlan | None = None  # The plan to improve on.
    move_penalty: float = 0  # Seconds added to each guess about a node outside that plan.
    sample: int = 0  # Which part of a large cluster it looks at.

    def best(self, routes: list[Route]) -> ReservationPlan | None:
        """A start that limits guarantee is never given up for a guess."""
        promised = self.before is not None and not self.before.open_ended
        for guessing in (False, True) if promised else (True,):
            plans = filter(None, (self._plan(route, guessing) for route in routes))
            if plan := min(plans, key=lambda each: each.expected, default=None):
                return plan
        return None

    def _plan(self, route: Route, guessing: bool) -> ReservationPlan | None:
        inputs, nodes = self.inputs, self.nodes & route.usable
        if not inputs.matcher.fits(route, nodes):
            return None
        release_order = partial(self._release_order, route, guessing)
        preferred = self.before.wanted if self.before else ()
        found = forecast(inputs.ledger, route, nodes, release_order, preferred, self.sample)
        if not found.releases:
            return None
        ending = [booking for release in found.releases for booking in release.ending]
        open_ended = [each for each in ending if each.deadline == inf or each.lent]
        limits = (each.deadline for each in ending if each.deadline < inf and not each.lent)
        # When the time is sure, a surplus can be given away at once.
        releases = found.trimmed(earliest=not open_ended)
        valid = found.examined * VALID_PER_EXAMINED + len(inputs.ledger.hosts) * VALID_PER_NODE
        return ReservationPlan(
            inputs.match(self.shape),
            route,
            {each.host: route.demand.resources_for(each.slots, each.host) for each in releases},
            set_of(release.host.index for release in releases),
            max(limits, default=inputs.now),
            sorted(open_ended, key=lambda each: each.started)[:OLDEST],
            found.releases[-1].cost,
            inputs.now + valid,
        )

    def _release_order(
        self, route: Route, guessing: bool, host: LedgerHost
    ) -> tuple[Resources, list[tuple[Cost, Booking]]]:
        """An attempt with no limit is expected to run about as long again as it has."""
        now, typical = self.inputs.now, self.inputs.run_times.typical
        ending: list[tuple[Cost, Booking]] = []
        open_ended = []
        for booking in host.shares:
            if booking.deadline < inf and not booking.lent:
                ending.append(((booking.deadline,), booking))
            elif guessing and not (booking.lent and self.shape.awaited):
                open_ended.append(booking)
        open_ended.sort(key=lambda each: -each.started)
        for count, booking in enumerate(open_ended, 1):
            wait = now - booking.started + typical * count / 2
            if self.before and host not in self.before.wanted:
                wait = 2 * wait + self.move_penalty
            ending.append(((now + wait,), booking))
        ending.sort(key=lambda each: each[0])
        return free_resources(route, host), ending


@dataclass(slots=True, eq=False)
class Reservation:
    """It is for one task of its shape, whichever starts next."""

    shape: Shape
    node_rank: NodeRank
    since: float
    plan: ReservationPlan
    move_penalty: float = 0  # It grows with each move to other nodes, so that moving ends.


@dataclass(slots=True)
class Reservations:
    held: list[Reservation] = field(default_factory=list)
    sample: int = 0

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
            or 2 * slots <= each.plan.route.demand.least  # Most of that one is still there.
            or (each.shape.entries and each.shape.heap[0] < shape.heap[0])
        ]

    def freed(self, host: LedgerHost) -> None:
        for reservation in self.held:
            reservation.plan.closed &= ~(1 << host.index)

    def review(self, inputs: Inputs) -> None:
        """Drops those with no task left. Plans again if the nodes changed, or the plan is old."""
        for reservation in self.held[::-1]:
            shape = reservation.shape
            if len(self.of(shape)) > _tasks_in(shape):
                self.held.remove(reservation)
            elif reservation.plan.match is not inputs.match(shape):
                self._plan_again(inputs, reservation)
        for reservation in sorted(self.held, key=lambda r: r.plan.valid_until)[:REVIEWS_AT_ONCE]:
            if inputs.now >= reservation.plan.valid_until:
                self._plan_again(inputs, reservation)

    def request(
        self, inputs: Inputs, shape: Shape, node_rank: NodeRank, routes: list[Route]
    ) -> NodeSet:
        """Adds one if it can. Gives the nodes on which no later job may ask for one."""
        routes = [r for r in routes if _can_be_starved(r) and inputs.matcher.fits_when_idle(r)]
        if not routes or len(self.of(shape)) >= _tasks_in(shape):
            return 0
        nodes = union(route.usable for route in routes)
        allowed = min(MOST_RIVALS, 1 + nodes.bit_count() // NODES_PER_RESERVATION)
        # Those that it may not displace, and those that could use all of its nodes.
        higher = [each for each in self.held if not outranks(inputs, shape, node_rank, each)]
        rivals = [each for each in self.held if not nodes & ~each.plan.route.usable]
        if len(higher) >= MOST_RESERVATIONS or sum(each in higher for each in rivals) >= allowed:
            return nodes
        self.sample += 1
        taken = union(each.plan.nodes for each in higher)
        plan = Planner(inputs, shape, ~taken, sample=self.sample).best(routes)
        if plan is None:
            return nodes if taken & nodes and not self.of(shape) else 0
        kept = [each for each in self.held if not each.plan.nodes & plan.nodes]
        if len(kept) >= MOST_RESERVATIONS or sum(each in kept for each in rivals) >= allowed:
            lower = [each for each in (*kept, *rivals) if each in kept and each not in higher]
            kept.remove(lower[-1])  # The newest rival if there is one, or else the newest.
        self.held = [*kept, Reservation(shape, node_rank, inputs.now, plan)]
        return nodes

    def binding(
        self, inputs: Inputs, entry: BacklogEntry, node_rank: NodeRank, route: Route, nodes: NodeSet
    ) -> Iterator[ReservationPlan]:
        """The plans on those nodes that this job must keep out of."""
        if not self.held or is_awaited(inputs, entry):
            return
        for reservation in self.held:
            if (
                reservation.plan.nodes & nodes
                and reservation.shape is not entry.shape
                and not outranks(inputs, entry.shape, node_rank, reservation)
                and not _fits_in_gap(inputs, entry, route, reservation)
            ):
                yield reservation.plan

    def _plan_again(self, inputs: Inputs, reservation: Reservation) -> None:
        self.sample += 1
        shape, before = reservation.shape, reservation.plan
        nodes = ~self.nodes | before.nodes
        planner = Planner(inputs, shape, nodes, before, reservation.move_penalty, self.sample)
        plan = planner.best(inputs.match(shape).routes)
        if plan is None:
            self.held.remove(reservation)
            return
        if before.nodes & ~plan.nodes:
            reservation.move_penalty = 2 * (inputs.now - reservation.since)
        reservation.plan = plan


def outranks(inputs: Inputs, shape: Shape, node_rank: NodeRank, held: Reservation) -> bool:
    """A swing of fair share is not enough: a half-drained node would be lost at each one."""
    if not held.shape.entries or (shape.awaited and not held.shape.awaited):
        return True
    if node_rank != held.node_rank:
        return node_rank > held.node_rank
    mine, theirs = shape.heap[0], held.shape.heap[0]
    if shape.owner == held.shape.owner:
        # Nor is a swing in what an elastic job holds. Such a job has had its turn, by starting.
        has_started = shape.kind is ShapeKind.PROGRAMS and mine.job != theirs.job
        return mine._replace(held=int(has_started)) < theirs._replace(held=0)
    return inputs.priority_first and mine.negated_priority < theirs.negated_priority


def is_awaited(inputs: Inputs, entry: BacklogEntry) -> bool:
    """To hold such a job back might hold back the very attempt that a reservation waits for."""
    job = entry.job
    if entry.shape.awaited or not job.ancestors:
        return entry.shape.awaited
    overdue = inputs.now - job.submitted >= UNSEEN_WAIT_SECONDS
    return overdue and any(ancestor in inputs.ledger.by_job for ancestor in job.ancestors)


def _can_be_starved(route: Route) -> bool:
    demand = route.demand
    return bool(demand.least > 1 or demand.memory or demand.gpus or demand.needs_idle_nodes)


def _fits_in_gap(inputs: Inputs, entry: BacklogEntry, route: Route, held: Reservation) -> bool:
    """Whether the job may backfill the reserved nodes.

    It may if it surely ends before the reservation can start. It also may if the reservation waits
    for an attempt with no limit that has already run far longer than this job should take.
    """
    now, plan = inputs.now, held.plan
    if route.run_time and now + route.run_time <= plan.limit:
        return True
    length = route.run_time or inputs.run_times.longest.get(entry.job.owner.name, UNKNOWN_RUN_TIME)
    cutoff = now - max(STALL, STALL_RATIO * length)
    for blocker in plan.open_ended:
        started = blocker.started
        # One that itself came in through the gap must last ever longer to keep it open.
        if started + STALL_RATIO * max(0, started - held.since) > cutoff:
            return False
        if blocker.job is not entry.job and blocker.key in inputs.ledger.bookings:
            return True
    return False


def _tasks_in(shape: Shape) -> int:
    """Exact only as far as it matters."""
    return sum(entry.ready for entry in islice(shape.entries.values(), MOST_RIVALS))
