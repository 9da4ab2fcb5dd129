"""Holds nodes for a job that smaller ones would starve, and lets harmless ones use the gap."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf

from spooler.schedule.backlog import Entry, Shape
from spooler.schedule.fitting import free_room
from spooler.schedule.forecast import Cost, forecast
from spooler.schedule.layout import Rule
from spooler.schedule.ledger import Holding, Host, Room
from spooler.schedule.matching import Favour, Match, Route
from spooler.schedule.node_sets import NodeSet, set_of, union
from spooler.schedule.situation import Situation

MOST_RESERVATIONS = 4
REST_PER_NODE = 0.002  # Seconds for which a plan stands, for each node that it looked at.
STALL = 60  # Seconds that an attempt with no limit must have run before the gap is opened.
STALL_RATIO = 4  # The gap is then open to jobs that are this many times shorter than its age.
UNKNOWN_RUN_TIME = 900  # For a job with no limit whose owner has no history.
CHILD_PATIENCE = 30  # After this long, a running parent may be waiting in a way that we cannot see.


@dataclass(slots=True, eq=False)
class Plan:
    match: Match
    route: Route
    wanted: dict[Host, Room]
    nodes: NodeSet
    limit: float  # When the last attempt in its way must end, of those that have a limit.
    open_ended: list[Holding]  # Those in its way that have none.
    stands_until: float
    closed: NodeSet = 0  # Found to have no slot to spare, since the last release there.

    def withheld(self, host: Host, queue: str) -> Room:
        """What must stay free now, since it will not come free in time."""
        room, own_queue = self.wanted[host], self.route.queue.name
        for holding, share in host.shares.items():
            if holding.deadline <= self.limit and not holding.lent:
                room = room.minus(holding.room(share, own_queue))
        if room.slots >= host.size.slots - host.slots_used:
            self.closed |= 1 << host.index
        return room.positive(queue == own_queue)


@dataclass(slots=True, eq=False)
class Reservation:
    """It belongs to whichever job is first in its shape, until one of them starts."""

    shape: Shape
    favour: Favour
    since: float
    plan: Plan
    # Added to guesses about other nodes. It grows with each move, so that moving comes to an end.
    inertia: float = 0


@dataclass(slots=True)
class Reservations:
    held: dict[Shape, Reservation] = field(default_factory=dict)
    turn: int = 0

    def freed(self, host: Host) -> None:
        for reservation in self.held.values():
            reservation.plan.closed &= ~(1 << host.index)

    def review(self, situation: Situation) -> None:
        for shape, reservation in list(self.held.items()):
            plan = reservation.plan
            if not shape.entries:
                del self.held[shape]
            elif plan.match is not situation.match(shape) or situation.now >= plan.stands_until:
                self._plan_again(situation, reservation)

    def request(
        self, situation: Situation, shape: Shape, favour: Favour, routes: list[Route]
    ) -> None:
        """Jobs that compete for the same nodes take turns; the others reserve side by side."""
        routes = [route for route in routes if _can_be_starved(route)]
        if shape in self.held or not routes:
            return
        nodes = union(route.usable for route in routes)
        seniors = [r for r in self.held.values() if not outranks(situation, shape, favour, r)]
        if len(seniors) >= MOST_RESERVATIONS:
            return
        if any(not nodes & ~senior.plan.route.usable for senior in seniors):
            return
        taken = union(senior.plan.nodes for senior in seniors)
        if plan := self.best_plan(situation, shape, routes, taken):
            for other in list(self.held.values()):
                rival = other.plan.nodes & plan.nodes or not other.plan.route.usable & ~nodes
                if other not in seniors and (rival or len(self.held) >= MOST_RESERVATIONS):
                    del self.held[other.shape]
            self.held[shape] = Reservation(shape, favour, situation.now, plan)

    def binding(
        self, situation: Situation, entry: Entry, favour: Favour, route: Route
    ) -> Iterator[Plan]:
        """The plans that this job must keep out of."""
        if not self.held or is_awaited(situation, entry):
            return
        for reservation in self.held.values():
            if (
                reservation.shape is not entry.shape
                and reservation.shape.entries
                and not outranks(situation, entry.shape, favour, reservation)
                and not _fits_in_gap(situation, entry, route, reservation)
            ):
                yield reservation.plan

    def best_plan(
        self,
        situation: Situation,
        shape: Shape,
        routes: list[Route],
        taken: NodeSet = 0,
        before: Reservation | None = None,
    ) -> Plan | None:
        self.turn += 1
        promised = before is not None and not before.plan.open_ended
        for guessing in (False, True) if promised else (True,):
            plans = (
                _plan(situation, shape, route, ~taken, before, guessing, self.turn)
                for route in routes
            )
            if best := min(filter(None, plans), key=lambda found: found[0], default=None):
                return best[1]
        return None

    def _plan_again(self, situation: Situation, reservation: Reservation) -> None:
        shape = reservation.shape
        taken = union(other.plan.nodes for other in self.held.values() if other is not reservation)
        plan = self.best_plan(situation, shape, situation.match(shape).routes, taken, reservation)
        if plan is None:
            del self.held[shape]
            return
        if reservation.plan.nodes & ~plan.nodes:
            reservation.inertia = 2 * (situation.now - reservation.since)
        reservation.plan = plan


def outranks(situation: Situation, shape: Shape, favour: Favour, held: Reservation) -> bool:
    """A swing of fair share is not enough: a half-drained node would be lost at each one."""
    if not held.shape.entries or (shape.awaited and not held.shape.awaited):
        return True
    if favour != held.favour:
        return favour > held.favour
    mine, theirs = shape.heap[0], held.shape.heap[0]
    if shape.applicant.owner.uid == held.shape.applicant.owner.uid:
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
    longest = situation.run_times.longest.get(entry.job.owner.name, UNKNOWN_RUN_TIME)
    needed = max(STALL, STALL_RATIO * (route.run_time or longest))
    # An attempt that itself came in through the gap must last ever longer to keep it open.
    return any(
        now - each.attempt.started - STALL_RATIO * max(0, each.attempt.started - held.since)
        >= needed
        and each.job is not entry.job
        and each.attempt.id in situation.ledger.holdings
        for each in plan.open_ended
    )


def _plan(
    situation: Situation,
    shape: Shape,
    route: Route,
    nodes: NodeSet,
    before: Reservation | None,
    guessing: bool,
    turn: int,
) -> tuple[Cost, Plan] | None:
    match = situation.match(shape)
    if not situation.matcher.fits_when_idle(route):
        return None
    outlook = partial(_outlook, situation, shape, route, before, guessing)
    favourites = before.plan.wanted if before else ()
    found = forecast(situation.ledger, route, nodes & route.usable, outlook, favourites, turn)
    if not found.rungs:
        return None
    rungs = found.rungs.values()
    leavers = [holding for rung in rungs for holding in rung.leavers]
    open_ended = [each for each in leavers if each.deadline == inf or each.lent]
    limits = (each.deadline for each in leavers if each.deadline < inf and not each.lent)
    return max(rung.cost for rung in rungs), Plan(
        match,
        route,
        {rung.host: route.demand.room_for(rung.slots) for rung in rungs},
        set_of(rung.host.index for rung in rungs),
        max(limits, default=situation.now),
        sorted(open_ended, key=lambda each: each.attempt.started)[:8],
        situation.now + found.examined * REST_PER_NODE,
    )


def _outlook(
    situation: Situation,
    shape: Shape,
    route: Route,
    before: Reservation | None,
    guessing: bool,
    host: Host,
) -> tuple[Room, list[tuple[Cost, Holding]]]:
    """An attempt with no limit is expected to run about as long again as it has."""
    now = situation.now
    leavers: list[tuple[Cost, Holding]] = []
    open_ended = []
    for holding in host.shares:
        if not holding.lent and (deadline := holding.deadline) < inf:
            leavers.append(((deadline,), holding))
        elif guessing and not (holding.lent and shape.awaited):
            open_ended.append(holding)
    open_ended.sort(key=lambda each: -each.attempt.started)
    for count, holding in enumerate(open_ended, 1):
        wait = now - holding.attempt.started + situation.run_times.typical * count / 2
        if before and host not in before.plan.wanted:
            wait = 2 * wait + before.inertia
        leavers.append(((now + wait,), holding))
    leavers.sort(key=lambda leaver: leaver[0])
    return free_room(route, host), leavers
