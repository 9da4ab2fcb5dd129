"""One pass over the backlog: each shape in its turn starts, evicts, reserves or waits."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice, takewhile

from spooler.model.attempt import Grant
from spooler.schedule import fitting
from spooler.schedule.backlog import Entry, Shape
from spooler.schedule.decisions import Evict, Start
from spooler.schedule.earmarks import Earmark, Earmarks
from spooler.schedule.layout import Layout, size
from spooler.schedule.ledger import Host, Room, Tally
from spooler.schedule.limits import UNLIMITED
from spooler.schedule.matching import Favour, Match, Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, set_of, union
from spooler.schedule.plan import Plan
from spooler.schedule.preemption import Search, Tenants
from spooler.schedule.reservation import Reservations, is_awaited
from spooler.schedule.situation import Situation
from spooler.schedule.turns import NO_FAVOUR, Bid, turns

MOST_EARMARKS = 256
CHEAP_SEARCH = 300  # A failed search for victims that took more effort is not repeated at once.
REST_PER_EFFORT = 0.002


@dataclass(slots=True)
class Promises:
    """What one sitting hands on to the next."""

    reservations: Reservations = field(default_factory=Reservations)
    earmarks: Earmarks = field(default_factory=Earmarks)
    tenants: Tenants = field(default_factory=Tenants)


class Sitting:
    def __init__(self, situation: Situation, promises: Promises) -> None:
        self.situation, self.ledger, self.promises = situation, situation.ledger, promises
        self.reservations, self.earmarks = promises.reservations, promises.earmarks
        self.spoken_for: Counter[Tally] = Counter()  # By waiting jobs whose turn came earlier.
        self._asked_for: NodeSet = 0  # Each node gets one new reservation at most.
        self._passed_over: dict[Shape, None] = {}
        self._unreserved: list[tuple[Bid, list[Route]]] = []

    def decisions(self) -> Iterator[Start | Evict]:
        situation = self.situation
        shapes = list(situation.backlog.shapes.values())
        if situation.backlog.slotless:
            yield from self._start_slotless(shapes)
        yield from self._honour_earmarks()
        if not self._worth_going_on():
            return
        self.reservations.review(situation)
        for bid, line in turns(situation, [shape for shape in shapes if shape.entries]):
            shape = bid.shape
            if not shape.entries or shape in self._passed_over:
                continue
            if bid.place != shape.heap[0]:
                heapq.heappush(line, bid._replace(place=shape.heap[0]))
            elif grant := self._grant_in_turn(bid):
                if earmarks := self.earmarks.by_job.get(shape.first.job.id):
                    self._redeem(earmarks[0])
                yield self._start(shape.first, grant)
                if not self._worth_going_on():
                    return
                if shape.entries:
                    heapq.heappush(line, bid._replace(place=shape.heap[0]))
            elif bid.nodes == EVERY_NODE or not self.grant(shape.first, bid.favour):
                yield from self._pass_over(bid)

    def grant(
        self,
        entry: Entry,
        favour: Favour = NO_FAVOUR,
        nodes: NodeSet = EVERY_NODE,
        earmark: Earmark | None = None,
    ) -> Grant | None:
        """The first queue that can take the task; for a range, the one that gives it most."""
        match = self.situation.match(entry.shape)
        best: tuple[Route, Layout] | None = None
        for route in match.routes:
            roomy = fitting.with_room(self.ledger, route, nodes)
            if roomy and (layout := self._lay_out(entry, favour, match, route, roomy, earmark)):
                if best is None or size(layout) > size(best[1]):
                    best = route, layout
                if size(layout) >= route.demand.most:
                    break
        return best and fitting.write_grant(match.applicant.needs, *best)

    def cap(self, entry: Entry, route: Route) -> int:
        """The most slots that the site-wide limits leave it."""
        cap = UNLIMITED
        for limit in route.limits:
            left = limit.total - self.ledger.counts[limit.tally]
            if not is_awaited(self.situation, entry):
                left -= self.spoken_for[limit.tally]
            if left < limit.wanted:
                return 0
            if limit.tally.counts_slots:
                cap = min(cap, left)
        return cap

    def _worth_going_on(self) -> bool:
        free = self.ledger.slots.at_least(1) & self.situation.matcher.open_nodes()
        return bool(free or self.promises.tenants.nodes)

    def _start(self, entry: Entry, grant: Grant) -> Start:
        if self.reservations.held:
            nodes = set_of(self.ledger.named[node].index for node in grant.nodes)
            self.reservations.fulfil(entry.shape, nodes, grant.slots)
        return Start(entry.job.id, grant)

    def _start_slotless(self, shapes: list[Shape]) -> Iterator[Start]:
        for shape in filter(lambda each: each.slotless, shapes):
            needs, routes = shape.applicant.needs, self.situation.match(shape).routes
            queue = routes[0].queue.name if routes else next(iter(self.situation.site.queues), "")
            grant = Grant(queue, (), run_time=needs.run_time, warning_time=needs.warning_time)
            while shape.entries:
                yield Start(shape.first.job.id, grant)

    def _honour_earmarks(self) -> Iterator[Start]:
        for earmark in self.earmarks.listed():
            entry = self.situation.backlog.entries.get(earmark.job)
            if (
                entry is None
                or entry.shape.applicant != earmark.shape.applicant
                or entry.ready < len(self.earmarks.by_job[earmark.job])
                or earmark.nodes & ~self.situation.match(entry.shape).usable
            ):
                self.earmarks.remove(earmark)
            elif grant := self.grant(entry, earmark=earmark):
                self.earmarks.remove(earmark)
                yield self._start(entry, grant)
            elif not earmark.clearing:
                self.earmarks.remove(earmark)
        for earmark in self.earmarks.listed():
            self._speak_for(earmark.route)

    def _redeem(self, earmark: Earmark) -> None:
        self.earmarks.remove(earmark)
        self.spoken_for.subtract({limit.tally: limit.wanted for limit in earmark.route.limits})

    def _speak_for(self, route: Route) -> None:
        for limit in route.limits:
            self.spoken_for[limit.tally] += limit.wanted

    def _grant_in_turn(self, bid: Bid) -> Grant | None:
        """Those passed over reserve only once somebody behind them is about to start."""
        grant = self.grant(bid.shape.first, bid.favour, bid.nodes)
        if grant is None or not self._unreserved:
            return grant
        self._reserve(bid.shape.owner)
        return self.grant(bid.shape.first, bid.favour, bid.nodes)

    def _reserve(self, starter: int) -> None:
        reservations = self.reservations
        # To pass one's own job in a gap that others cannot use earns no reservation against them.
        deferred = starter if self._is_backfilling(starter) else None
        deserving = [each for each in self._unreserved if each[0].shape.owner != deferred]
        self._unreserved = [each for each in self._unreserved if each[0].shape.owner == deferred]
        # Whoever holds the fewest asks first, or one user's wide jobs would hold them all.
        held = Counter(each.shape.owner for each in reservations.held)
        for bid, routes in sorted(deserving, key=lambda each: held[each[0].shape.owner]):
            if any(route.usable & ~self._asked_for for route in routes):
                self._asked_for |= reservations.request(
                    self.situation, bid.shape, bid.favour, routes
                )
            for reservation in reservations.of(bid.shape)[:1]:
                self._speak_for(reservation.plan.route)

    def _is_backfilling(self, owner: int) -> bool:
        """Whether someone who holds a reservation has had a turn before this owner's first."""
        earlier = takewhile(lambda shape: shape.owner != owner, self._passed_over)
        return any(map(self.reservations.of, earlier))

    def _pass_over(self, bid: Bid) -> Iterator[Evict]:
        shape, situation = bid.shape, self.situation
        self._passed_over[shape] = None
        match = situation.match(shape)
        routes = [route for route in match.routes if route.usable and self.cap(shape.first, route)]
        if routes and self.promises.tenants.nodes:
            yield from list(self._evict_for(shape, routes))
        if not shape.entries or shape.first.job.id in self.earmarks.by_job:
            self.reservations.cancel(shape)
        elif routes:
            self._unreserved.append((bid, routes))
        else:
            self.reservations.cancel(shape)
            self._queue_for_limits(match)

    def _queue_for_limits(self, match: Match) -> None:
        for route in match.routes:
            attainable = all(
                limit.wanted <= limit.total - self.ledger.parked[limit.tally]
                for limit in route.limits
            )
            if attainable and self.situation.matcher.fits_when_idle(route):
                for limit in route.limits:
                    if limit.total - self.ledger.counts[limit.tally] < limit.wanted:
                        self.spoken_for[limit.tally] += limit.wanted
                return

    def _evict_for(self, shape: Shape, routes: list[Route]) -> Iterator[Evict]:
        situation, earmarks = self.situation, self.earmarks
        if situation.now < shape.rest[0] and shape.heap[0].deference >= shape.rest[1]:
            return
        room = MOST_EARMARKS - len(earmarks.listed())
        for entry in islice(shape.in_order(), MOST_EARMARKS):
            for _ in range(min(room, entry.ready - len(earmarks.by_job.get(entry.job.id, ())))):
                eviction = self._evict_once(entry, routes)
                if eviction is None:
                    return
                room -= 1
                if eviction.attempts:
                    yield eviction

    def _evict_once(self, entry: Entry, routes: list[Route]) -> Evict | None:
        situation, effort = self.situation, 0
        for route in routes:
            if not (cap := self.cap(entry, route)):
                continue
            search = Search(situation, self.promises.tenants, self.earmarks, entry, route)
            found = search.run()
            effort += search.effort
            if found and found[0].slots <= cap:
                earmark, victims = found
                self.earmarks.add(earmark)
                self._speak_for(route)
                for victim in victims:
                    self.ledger.evict(victim)
                    self.promises.tenants.evictions[victim.job.id] += 1
                attempts = tuple(victim.attempt.id for victim in victims)
                return Evict(attempts, entry.job.id, situation.site.policy.grace)
        if effort > CHEAP_SEARCH:
            entry.shape.rest = situation.now + effort * REST_PER_EFFORT, entry.place.deference
        return None

    def _lay_out(
        self,
        entry: Entry,
        favour: Favour,
        match: Match,
        route: Route,
        nodes: NodeSet,
        earmark: Earmark | None,
    ) -> Layout:
        situation = self.situation
        cap = self.cap(entry, route)
        if not cap or not fitting.may_suffice(self.ledger, route, nodes):
            return []
        plans: list[Plan] = []
        if earmark is None:
            plans += self.reservations.binding(situation, entry, favour, route, nodes)
        for plan in plans:
            nodes &= ~plan.closed
        if not nodes:
            return []
        preferences = []
        if nodes & (nodes - 1):
            # Last choices: what a reservation waits for, and what other jobs cannot do without.
            avoided = self._coveted, self.reservations.nodes
            preferences = [match.ranks, *([~each, each] for each in avoided if each)]
            preferences.append(situation.matcher.scarcity())
        withheld = partial(self._withheld, plans, route.queue.name, earmark)
        tiers = fitting.split(nodes, preferences)
        offers = fitting.offers(self.ledger, route, tiers, situation.site.policy.pack, withheld)
        return route.demand.lay_out(offers, cap)

    def _withheld(
        self, plans: list[Plan], queue: str, own: Earmark | None, host: Host
    ) -> Room | None:
        if host in self.earmarks.by_host:
            return self.earmarks.shortfall(host, queue, own).positive()
        return next((plan.withheld(host, queue) for plan in plans if host in plan.wanted), None)

    @cached_property
    def _coveted(self) -> NodeSet:
        """The nodes of waiting jobs that can use no more than half of the cluster."""
        matches = map(self.situation.match, self.situation.backlog.shapes.values())
        return union(match.usable for match in matches if match.narrow)
