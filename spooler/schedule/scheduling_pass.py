"""One pass over the backlog: each shape in its turn starts, evicts, reserves or waits."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice, takewhile

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId, Need
from spooler.model.attempt import Grant
from spooler.schedule import fitting
from spooler.schedule.backlog import BacklogEntry, Shape, ShapeKind
from spooler.schedule.inputs import Inputs
from spooler.schedule.layout import Layout, size
from spooler.schedule.ledger import LedgerHost, Resources, Tally
from spooler.schedule.limits import UNLIMITED
from spooler.schedule.matching import Match, NodeRank, Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, has_several, set_of, union
from spooler.schedule.order import NO_NODE_RANK, Candidate, in_turn
from spooler.schedule.preemption import Preemption, Preemptions, VictimGroups, VictimSearch
from spooler.schedule.reservation import ReservationPlan, Reservations, is_awaited

MOST_PREEMPTIONS = 256
CHEAP_SEARCH = 300  # A failed search for victims that took more effort is not repeated at once.
BACKOFF_PER_EFFORT = 0.002  # Seconds.


class StartTask(Struct, frozen=True):
    job: int
    grant: Grant


class StartProgram(Struct, frozen=True):
    job: int
    attempt: AttemptId
    need: Need
    grant: Grant


class EvictAttempts(Struct, frozen=True):
    attempts: tuple[AttemptId, ...]
    job: int  # Whom they make room for.
    grace: float


@dataclass(slots=True)
class CarriedOver:
    """What one pass hands on to the next."""

    reservations: Reservations = field(default_factory=Reservations)
    preemptions: Preemptions = field(default_factory=Preemptions)
    victim_groups: VictimGroups = field(default_factory=VictimGroups)

    def for_dry_run(self) -> "CarriedOver":
        """With copies of the plans, in which even a look at a node leaves a note."""
        held = [replace(each, plan=replace(each.plan)) for each in self.reservations.held]
        return replace(self, reservations=Reservations(held))


class SchedulingPass:
    def __init__(self, inputs: Inputs, carried: CarriedOver) -> None:
        self.inputs, self.ledger, self.carried = inputs, inputs.ledger, carried
        self.reservations, self.preemptions = carried.reservations, carried.preemptions
        # What waiting jobs whose turn came earlier need of the site-wide limits.
        self.set_aside: Counter[Tally] = Counter()
        self._asked_for: NodeSet = 0  # Each node gets one new reservation at most.
        self._passed_over: dict[Shape, None] = {}  # In the order of their turns.
        self._unreserved: list[tuple[Candidate, list[Route]]] = []  # They may yet reserve.

    def decisions(self) -> Iterator[StartTask | StartProgram | EvictAttempts]:
        """The core carries each one out at its `yield`, so the ledger and the backlog move on."""
        inputs = self.inputs
        shapes = list(inputs.backlog.shapes.values())
        if inputs.backlog.slotless:
            yield from self._start_slotless(shapes)
            yield from self._start_scripts(shapes)
        yield from self._finish_preemptions()
        if not self._worth_going_on():
            return
        self.reservations.review(inputs)
        waiting = [shape for shape in shapes if shape.entries and not shape.slotless]
        for candidate, heap in in_turn(inputs, waiting):
            shape = candidate.shape
            if not shape.entries or shape in self._passed_over:
                continue
            if not inputs.admits(shape):  # Its nodes would stand idle until the master has room.
                self.reservations.cancel(shape)
            elif candidate.position != shape.heap[0]:  # Its first job has started meanwhile.
                heapq.heappush(heap, candidate._replace(position=shape.heap[0]))
            elif grant := self._grant_in_turn(candidate):
                entry = shape.first
                if not entry.attempt and (own := self.preemptions.by_job.get(entry.job.id)):
                    self._drop_preemption(own[0])  # It found room elsewhere first.
                start = self._start(entry, grant)
                if entry.attempt and entry.need:
                    yield StartProgram(start.job, entry.attempt.id, entry.need, grant)
                else:
                    yield start
                if not self._worth_going_on():
                    return
                if shape.entries:
                    heapq.heappush(heap, candidate._replace(position=shape.heap[0]))
            # If it would fit on nodes that rank it lower, it has a later turn for those.
            elif candidate.nodes == EVERY_NODE or not self.grant(shape.first, candidate.node_rank):
                yield from self._pass_over(candidate)

    def grant(
        self,
        entry: BacklogEntry,
        node_rank: NodeRank = NO_NODE_RANK,
        nodes: NodeSet = EVERY_NODE,
        preemption: Preemption | None = None,
    ) -> Grant | None:
        """The first queue that can take the task; for a range, the one that gives it most."""
        match = self.inputs.match(entry.shape)
        best: tuple[Route, Layout] | None = None
        for route in match.routes:
            free = fitting.with_enough_free(self.ledger, route, nodes)
            if free and (layout := self._lay_out(entry, node_rank, match, route, free, preemption)):
                if best is None or size(layout) > size(best[1]):
                    best = route, layout
                if size(layout) >= route.demand.most:
                    break
        return best and fitting.write_grant(*best)

    def cap(self, entry: BacklogEntry, route: Route) -> int:
        """The most slots that the site-wide limits leave it."""
        cap = self.inputs.site.requests.max.slots or UNLIMITED
        for limit in route.limits:
            left = limit.total - self.ledger.counts[limit.tally]
            if not is_awaited(self.inputs, entry):
                left -= self.set_aside[limit.tally]
            if left < limit.wanted:
                return 0
            cap = min(cap, limit.slots_in(left))
        return cap

    def limits_allow(self, entry: BacklogEntry, route: Route) -> bool:
        """Whether it waits for nothing but room on the nodes."""
        if not self.cap(entry, route):
            return False
        matcher = self.inputs.matcher
        return not route.host_limits or matcher.fits(route, route.usable, self.ledger.counts)

    def _worth_going_on(self) -> bool:
        free = self.ledger.slots.at_least(1) & self.inputs.matcher.open_nodes()
        return bool(free or self.carried.victim_groups.nodes)

    def _start(self, entry: BacklogEntry, grant: Grant) -> StartTask:
        if self.reservations.held:
            nodes = set_of(self.ledger.named[node].index for node in grant.nodes)
            self.reservations.fulfil(entry.shape, nodes, grant.slots)
        return StartTask(entry.job.id, grant)

    def _start_slotless(self, shapes: list[Shape]) -> Iterator[StartTask]:
        for shape in filter(lambda each: each.slotless, shapes):
            needs, routes = shape.key.needs, self.inputs.match(shape).routes
            if needs.local:
                yield from self._start_local(shape, routes)
                continue
            queue = routes[0].queue.name if routes else next(iter(self.inputs.site.queues), "")
            grant = Grant(queue, (), run_time=needs.run_time, warning_time=needs.warning_time)
            while shape.entries:
                yield StartTask(shape.first.job.id, grant)

    def _start_scripts(self, shapes: list[Shape]) -> Iterator[StartTask]:
        """One whose programs no open node could take waits like any task, perhaps for a pilot."""
        for shape in shapes:
            routes = self.inputs.match(shape).routes if shape.kind is ShapeKind.SCRIPTS else ()
            if route := next(filter(self.inputs.matcher.fits_when_idle, routes), None):
                while shape.entries and self.inputs.admits(shape):
                    yield StartTask(shape.first.job.id, fitting.write_grant(route, []))

    def _start_local(self, shape: Shape, routes: list[Route]) -> Iterator[StartTask]:
        for route in routes[:1]:  # A second queue would be a way round the first one's quota.
            while shape.entries and self.cap(shape.first, route):
                yield StartTask(shape.first.job.id, fitting.write_grant(route, []))

    def _finish_preemptions(self) -> Iterator[StartTask]:
        """Starts the tasks whose victims have gone, and drops preemptions that are of no use."""
        for preemption in self.preemptions.listed():
            entry = self.inputs.backlog.entries.get(preemption.job)
            if (
                entry is None  # It was deleted or held,
                or entry.shape.key != preemption.shape.key  # or altered,
                or entry.ready < len(self.preemptions.by_job[preemption.job])
                or preemption.nodes & ~self.inputs.match(entry.shape).usable  # or lost a node.
            ):
                self.preemptions.remove(preemption)
            elif self.inputs.admits(entry.shape) and (
                grant := self.grant(entry, preemption=preemption)
            ):
                self.preemptions.remove(preemption)
                yield self._start(entry, grant)
            elif not preemption.victims_remain:
                self.preemptions.remove(preemption)
        for preemption in self.preemptions.listed():
            self._set_aside(preemption.route)

    def _drop_preemption(self, preemption: Preemption) -> None:
        self.preemptions.remove(preemption)
        self.set_aside.subtract({limit.tally: limit.wanted for limit in preemption.route.limits})

    def _set_aside(self, route: Route) -> None:
        for limit in route.limits:
            self.set_aside[limit.tally] += limit.wanted

    def _grant_in_turn(self, candidate: Candidate) -> Grant | None:
        """Those passed over reserve only once somebody behind them is about to start."""
        grant = self.grant(candidate.shape.first, candidate.node_rank, candidate.nodes)
        if grant is None or not self._unreserved:
            return grant
        self._reserve(candidate.shape.owner)
        return self.grant(candidate.shape.first, candidate.node_rank, candidate.nodes)

    def _reserve(self, starter: int) -> None:
        """Lets those who were passed over reserve, before a job of the user `starter` starts."""
        reservations = self.reservations
        # If the starter only backfills, their own wide jobs lose nothing by it, and do not reserve.
        deferred = starter if self._is_backfilling(starter) else None
        deserving = [each for each in self._unreserved if each[0].shape.owner != deferred]
        self._unreserved = [each for each in self._unreserved if each[0].shape.owner == deferred]
        # Whoever holds the fewest asks first, or one user's wide jobs would hold them all.
        held = Counter(each.shape.owner for each in reservations.held)
        for candidate, routes in sorted(deserving, key=lambda each: held[each[0].shape.owner]):
            if any(route.usable & ~self._asked_for for route in routes):
                self._asked_for |= reservations.request(
                    self.inputs, candidate.shape, candidate.node_rank, routes
                )
            for reservation in reservations.of(candidate.shape)[:1]:
                self._set_aside(reservation.plan.route)

    def _is_backfilling(self, owner: int) -> bool:
        """Whether someone who holds a reservation has had a turn before this owner's first."""
        earlier = takewhile(lambda shape: shape.owner != owner, self._passed_over)
        return any(map(self.reservations.of, earlier))

    def _pass_over(self, candidate: Candidate) -> Iterator[EvictAttempts]:
        """It does not fit. It evicts, or waits for nodes, or waits for a site-wide limit."""
        shape, inputs = candidate.shape, self.inputs
        self._passed_over[shape] = None
        match = inputs.match(shape)
        routes = [r for r in match.routes if r.usable and self.limits_allow(shape.first, r)]
        if routes and self.carried.victim_groups.nodes and shape.kind is not ShapeKind.PROGRAMS:
            yield from list(self._evict_for(shape, routes))
        if not shape.entries or shape.first.job.id in self.preemptions.by_job:
            self.reservations.cancel(shape)
        elif routes:
            self._unreserved.append((candidate, routes))
        else:
            self.reservations.cancel(shape)
            self._queue_for_limits(match)

    def _queue_for_limits(self, match: Match) -> None:
        """Keeps later jobs from taking the licences or the quota that it is short of."""
        for route in match.routes:
            attainable = all(
                limit.wanted <= limit.total - self.ledger.kept_by_parents[limit.tally]
                for limit in route.limits
            )
            if attainable and self.inputs.matcher.fits_when_idle(route):
                for limit in route.limits:
                    if limit.total - self.ledger.counts[limit.tally] < limit.wanted:
                        self.set_aside[limit.tally] += limit.wanted
                return

    def _evict_for(self, shape: Shape, routes: list[Route]) -> Iterator[EvictAttempts]:
        inputs, preemptions = self.inputs, self.preemptions
        until, negated_priority = shape.search_backoff
        if inputs.now < until and shape.heap[0].negated_priority >= negated_priority:
            return
        left = MOST_PREEMPTIONS - len(preemptions.listed())
        for entry in islice(shape.in_order(), MOST_PREEMPTIONS):
            unserved = entry.ready - len(preemptions.by_job.get(entry.job.id, ()))
            for _ in range(min(left, unserved)):
                eviction = self._evict_once(entry, routes)
                if eviction is None:
                    return
                left -= 1
                if eviction.attempts:
                    yield eviction

    def _evict_once(self, entry: BacklogEntry, routes: list[Route]) -> EvictAttempts | None:
        inputs, effort = self.inputs, 0
        for route in routes:
            if not (cap := self.cap(entry, route)):
                continue
            search = VictimSearch(
                inputs, self.carried.victim_groups, self.preemptions, entry, route
            )
            found = search.run()
            effort += search.effort
            if found and found[0].slots <= cap:
                preemption, victims = found
                self.preemptions.add(preemption)
                self._set_aside(route)
                for victim in victims:
                    self.ledger.evict(victim)
                    self.carried.victim_groups.evictions[victim.job.id] += 1
                attempts = tuple(victim.attempt.id for victim in victims)
                return EvictAttempts(attempts, entry.job.id, inputs.site.policy.grace)
        if effort > CHEAP_SEARCH:
            until = inputs.now + effort * BACKOFF_PER_EFFORT
            entry.shape.search_backoff = until, entry.position.negated_priority
        return None

    def _lay_out(
        self,
        entry: BacklogEntry,
        node_rank: NodeRank,
        match: Match,
        route: Route,
        nodes: NodeSet,
        preemption: Preemption | None,
    ) -> Layout:
        """Spreads a task over the best of those nodes, leaving what is kept for others."""
        inputs = self.inputs
        cap = self.cap(entry, route)
        if not cap or not fitting.may_suffice(self.ledger, route, nodes):
            return []
        plans: list[ReservationPlan] = []
        if preemption is None:
            plans += self.reservations.binding(inputs, entry, node_rank, route, nodes)
        for plan in plans:
            nodes &= ~plan.closed
        if not nodes:
            return []
        preferences = []
        if has_several(nodes):
            # Last choices: what a reservation waits for, and what other jobs cannot do without.
            avoided = self._needed_by_narrow_jobs, self.reservations.nodes
            preferences = [match.ranks, *([~each, each] for each in avoided if each)]
            preferences.append(inputs.matcher.scarcity())
        withheld = partial(self._withheld, plans, route.queue.name, preemption)
        tiers = fitting.split(nodes, preferences)
        offers = fitting.offers(self.ledger, route, tiers, inputs.site.policy.pack, withheld)
        return route.demand.lay_out(offers, cap)

    def _withheld(
        self, plans: list[ReservationPlan], queue: str, own: Preemption | None, host: LedgerHost
    ) -> Resources | None:
        if host in self.preemptions.by_host:
            return self.preemptions.shortfall(host, queue, own).positive()
        return next((plan.withheld(host, queue) for plan in plans if host in plan.wanted), None)

    @cached_property
    def _needed_by_narrow_jobs(self) -> NodeSet:
        """The nodes of waiting jobs that can use no more than half of the cluster."""
        matches = map(self.inputs.match, self.inputs.backlog.shapes.values())
        return union(match.usable for match in matches if match.narrow)
