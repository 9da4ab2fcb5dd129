"""Finds the queues and nodes that suit a request, whatever runs on them at present."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf, isnan
from typing import NamedTuple

from spooler.classad import Ad, Expression, clauses, evaluate, holds
from spooler.model.site import ParallelEnvironment, Queue, Site
from spooler.schedule import ads, queues
from spooler.schedule.census import Census, where
from spooler.schedule.layout import Demand, Rule
from spooler.schedule.ledger import Host, Ledger, Room
from spooler.schedule.limits import UNLIMITED, Limit, limits
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, union
from spooler.schedule.permission import Applicant, Door

MOST_MATCHES = 4096
REVIEW = 10  # Seconds after which time alone may have changed a decision.


class Test(NamedTuple):
    clause: str
    passing: NodeSet


class Favour(NamedTuple):
    """How much a node wants a job."""

    pool_priority: int = 0
    rank: float = 0


@dataclass(slots=True, eq=False)
class Route:
    """One way to serve a request: a queue, and perhaps a parallel environment."""

    queue: Queue
    environment: ParallelEnvironment | None
    demand: Demand
    tests: list[Test]
    suited: NodeSet  # They pass every test.
    usable: NodeSet  # And the queue is open there.
    run_time: float
    limits: list[Limit]
    caps: dict[int, NodeSet]  # The nodes by their slots in the queue, if it has any of its own.
    fits_when_idle: bool | None = None  # On the usable nodes; None until somebody asks.


@dataclass(slots=True, eq=False)
class Match:
    applicant: Applicant
    edition: int
    routes: list[Route] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)  # Why other queues give no route.
    usable: NodeSet = 0
    narrow: bool = False  # It can use no more than half of the nodes.
    ranks: list[NodeSet] = field(default_factory=list)  # By the job's Rank, best first.
    favours: dict[Favour, NodeSet] = field(default_factory=dict)
    possible: bool | None = None  # Whether it fits the idle cluster, once somebody has asked.


class Matcher:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self.site = site
        self.ledger = ledger
        self.census = Census(ledger, site.policy)
        self.now = 0.0
        traits = site.policy.nodes.values()
        texts = (text for each in traits for text in (each.requirements, each.rank))
        self.read_by_nodes = frozenset[str]().union(*map(ads.names_in, texts))
        self.has_favourites = any(each.rank for each in traits) or any(
            pool.priority for pool in site.policy.pools.values()
        )
        self._overview = -1, 0, list[NodeSet]()
        self._matches: dict[Applicant, Match] = {}

    def match(self, applicant: Applicant) -> Match:
        match = self._matches.get(applicant)
        if match is None or match.edition != self.census.edition:
            if len(self._matches) >= MOST_MATCHES:
                self._matches.clear()
            match = self._matches[applicant] = self._match(applicant)
        return match

    def could_ever_run(self, match: Match) -> bool:
        if match.possible is None:
            match.possible = any(self.fits(route, route.suited) for route in match.routes)
        return match.possible

    def fits_when_idle(self, route: Route) -> bool:
        if route.fits_when_idle is None:
            route.fits_when_idle = self.fits(route, route.usable)
        return route.fits_when_idle

    def slots_in(self, route: Route) -> int:
        offered = self.queue_slots(route.queue).items()
        return sum(slots * (nodes & route.usable).bit_count() for slots, nodes in offered)

    def open_nodes(self) -> NodeSet:
        return self._current_overview()[1]

    def scarcity(self) -> list[NodeSet]:
        return self._current_overview()[2]

    def closures(self, queue: Queue) -> dict[str, NodeSet]:
        return self.census.ask(("closure", queue.name), lambda h: queues.closure(queue, h.node))

    def queue_slots(self, queue: Queue) -> dict[int, NodeSet]:
        def slots(host: Host) -> int:
            return queues.slots_on(queue, host.node) if queues.covers(queue, host.node) else 0

        return self.census.ask(("slots", queue.name), slots)

    def _current_overview(self) -> tuple[int, NodeSet, list[NodeSet]]:
        if self._overview[0] != self.census.edition:
            nodes = union(self.closures(queue).get("", 0) for queue in self.site.queues.values())
            self._overview = self.census.edition, nodes, self.census.by_scarcity()
        return self._overview

    def fits(self, route: Route, nodes: NodeSet) -> bool:
        """Whether it would on those nodes, if they were idle."""
        if any(limit.wanted > limit.total for limit in route.limits):
            return False
        cap = min((n.total for n in route.limits if n.tally.counts_slots), default=UNLIMITED)
        demand, reach = route.demand, 0
        for size, sized in self._sizes().items():
            for queue_slots, offered in self.queue_slots(route.queue).items():
                if alike := nodes & sized & offered:
                    host = self.ledger.hosts[alike.bit_length() - 1]
                    slots = demand.slots_in(size._replace(queue_slots=queue_slots), host)
                    if demand.rule is not Rule.WHOLE_NODES or slots * demand.least <= cap:
                        reach += demand.progress(slots) * alike.bit_count()
        return reach >= demand.least

    def _sizes(self) -> dict[Room, NodeSet]:
        return self.census.ask("size", lambda host: host.size, by_kind=True)

    def _favours(self, applicant: Applicant) -> dict[Favour, NodeSet]:
        ranks = {0.0: self.ledger.known}
        if any(traits.rank for traits in self.site.policy.nodes.values()):
            ranks = self._judged(applicant, "TARGET.Rank", number=True)
        favours: dict[Favour, NodeSet] = defaultdict(int)
        for pools, in_pools in self._pools().items():
            priority = self._pool_priority(applicant, pools)
            for rank, ranked in ranks.items():
                if nodes := in_pools & ranked:
                    favours[Favour(priority, rank)] |= nodes
        return favours

    def _match(self, applicant: Applicant) -> Match:
        match, needs = Match(applicant, self.census.edition), applicant.needs
        tests = [*self._permission_tests(applicant), *self._expression_tests(applicant)]
        tests += self._time_tests(needs.run_time)
        for queue in sorted(self.site.queues.values(), key=lambda each: (each.order, each.name)):
            if hosts := queues.requested_hosts(queue, needs.queues):
                objections = list(queues.objections(queue, applicant, self.site))
                match.objections += objections
                for environment in () if objections else self._environments(queue, match):
                    match.routes.append(self._route(match, queue, hosts, environment, tests))
        if not match.routes and not match.objections:
            match.objections.append(f"no queue matches {', '.join(needs.queues) or '*'}")
        match.usable = union(route.usable for route in match.routes)
        match.narrow = 2 * match.usable.bit_count() <= self.open_nodes().bit_count()
        ranks = (
            self._judged(applicant, needs.rank, number=True) if needs.rank else {0.0: EVERY_NODE}
        )
        match.ranks = [ranks[rank] for rank in sorted(ranks, reverse=True)]
        match.favours = self._favours(applicant)
        return match

    def _environments(self, queue: Queue, match: Match) -> Iterator[ParallelEnvironment | None]:
        applicant, site = match.applicant, self.site
        pattern = applicant.needs.environment
        if not pattern:
            demand = Demand.of(applicant.needs, None)
            if demand.least <= demand.most:
                yield None
            else:
                match.objections.append(
                    f"its slots are no multiple of {demand.step}, its number for each node"
                )
            return
        names = [
            n for n in queue.environments if n in site.environments and fnmatchcase(n, pattern)
        ]
        if not names:
            match.objections.append(f"queue {queue.name} offers no parallel environment {pattern}")
        for name in names:
            environment = site.environments[name]
            demand = Demand.of(applicant.needs, environment)
            if not applicant.may_use(environment, site):
                match.objections.append(f"{name} does not admit {applicant.owner.name}")
            elif demand.least > demand.most:
                match.objections.append(f"{name} grants slots in multiples of {demand.step}")
            else:
                yield environment

    def _route(
        self,
        match: Match,
        queue: Queue,
        hosts: tuple[str, ...],
        environment: ParallelEnvironment | None,
        shared: list[Test],
    ) -> Route:
        needs = match.applicant.needs
        demand = Demand.of(needs, environment)
        tests = [*self._queue_tests(queue, hosts, demand), *shared, *self._size_tests(demand)]
        suited = self.ledger.known
        for test in tests:
            suited &= test.passing
        usable = suited & self.closures(queue).get("", 0)
        run_time = needs.run_time or queue.run_time
        counted = list(limits(match.applicant, environment, demand.least, self.site))
        caps = self.queue_slots(queue) if queue.slots is not None or queue.host_slots else {}
        return Route(queue, environment, demand, tests, suited, usable, run_time, counted, caps)

    def _queue_tests(self, queue: Queue, hosts: tuple[str, ...], demand: Demand) -> Iterator[Test]:
        slots = self.queue_slots(queue)
        yield Test(f"a place in queue {queue.name}", where(slots, bool))
        if "*" not in hosts:
            named = self.census.ask(("hosts", hosts), lambda h: ads.named_by(h.node.name, hosts))
            yield Test(f"the host {' or '.join(hosts)}", named.get(True, 0))
        if demand.step > 1:
            wide = where(slots, lambda count: not 0 < count < demand.step)
            yield Test(f"{demand.step} slots on one node", wide)

    def _size_tests(self, demand: Demand) -> Iterator[Test]:
        sizes = self._sizes()
        if memory := demand.memory * demand.step:
            roomy = where(sizes, lambda size: size.memory >= memory)
            yield Test(f"{ads.megabytes(memory)} MB of memory on one node", roomy)
        if gpus := demand.gpus:
            yield Test(f"{gpus} GPU{'s' * (gpus > 1)}", where(sizes, lambda s: s.gpus >= gpus))

    def _time_tests(self, run_time: float) -> Iterator[Test]:
        if run_time and self.census.ask("ends", lambda host: host.node.ends < inf).get(True):
            end = self.now + REVIEW + run_time  # The answer stands until the next review.
            key = "lasts", run_time
            lasting = self.census.ask(key, lambda host: host.node.ends >= end, changing=True)
            yield Test(f"a run time of {run_time:.0f} s", lasting.get(True, 0))

    def _permission_tests(self, applicant: Applicant) -> Iterator[Test]:
        site, user = self.site, applicant.owner.name
        doors = self.census.ask("door", lambda host: Door.of(host.node))
        yield Test(f"an agent that serves {user}", where(doors, lambda d: d.serves(applicant)))
        admitted = where(doors, lambda door: door.admits(applicant, site))
        yield Test(f"a node mode that admits {user}", admitted)
        if pools := site.policy.pools:
            guests = {name: pool.allowed or (user,) for name, pool in pools.items()}
            open_to = {name for name in pools if applicant.is_among(guests[name], site)}
            admitted = where(self._pools(), lambda names: not names or open_to.intersection(names))
            yield Test(f"a pool that admits {user}", admitted)

    def _expression_tests(self, applicant: Applicant) -> Iterator[Test]:
        if text := applicant.needs.requirements:
            for clause in map(str, clauses(ads.expression(text))):
                yield Test(clause.strip(), self._judged(applicant, clause).get(1, 0))
        if any(traits.requirements for traits in self.site.policy.nodes.values()):
            willing = self._judged(applicant, "TARGET.Requirements")
            policy = self.site.policy
            asked = self.census.ask("asks", lambda h: ads.requirements_of(h.node, policy), True)
            for text, nodes in asked.items():
                if text:
                    yield Test(
                        f"to meet a node's Requirements ({text})", willing.get(1, 0) | ~nodes
                    )

    def _judged(
        self, applicant: Applicant, text: str, number: bool = False
    ) -> dict[float, NodeSet]:
        """The nodes by an expression's value, or else by its truth, as seen from the job."""
        own = (ads.names_in(value) for _, value in applicant.needs.attributes)
        read = ads.names_in(text).union(*own)
        if read & {"requirements", "rank"}:
            read |= self.read_by_nodes
        job, expression = ads.job_ad(applicant), ads.expression(text)
        # Jobs that agree in all that the expression can read share one answer.
        seen = tuple(item for item in job.attributes.items() if item[0] in read or "*" in read)
        judge = _number if number else holds
        return self.census.ask(
            (text, number, seen),
            lambda host: float(judge(expression, job, self.census.ad(host), self.now)),
            by_kind=not read & ads.INDIVIDUAL,
            changing=bool(read & ads.CHANGING),
        )

    def _pools(self) -> dict[tuple[str, ...], NodeSet]:
        return self.census.ask("pools", lambda h: ads.pools_of(h.node, self.site.policy), True)

    def _pool_priority(self, applicant: Applicant, pools: tuple[str, ...]) -> int:
        entries = (item for name in pools for item in self.site.policy.pools[name].priority.items())
        return max((n for who, n in entries if applicant.is_among((who,), self.site)), default=0)


def _number(expression: Expression, my: Ad, target: Ad, now: float) -> float:
    value = evaluate(expression, my, target, now)
    return value if isinstance(value, int | float) and not isnan(value) else 0
