"""Finds the queues and nodes that suit a request, whatever runs on them at present."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf, isnan
from typing import NamedTuple

from msgspec.structs import replace

from spooler.classad import Ad, Expression, clauses, evaluate, holds
from spooler.model.needs import Needs
from spooler.model.resources import ExecutionHost
from spooler.model.site import ParallelEnvironment, Queue, Site
from spooler.schedule import ads, queues
from spooler.schedule.access import MatchKey, NodeAccess
from spooler.schedule.host_limits import HostLimits
from spooler.schedule.hosts import lacking, values_at
from spooler.schedule.layout import AllocationRule, SlotDemand
from spooler.schedule.ledger import Ledger, LedgerHost, Resources, Tally
from spooler.schedule.limits import UNLIMITED, SiteLimit, limits
from spooler.schedule.node_index import NodeIndex, where
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, any_member, members, union
from spooler.schedule.queue_choices import choices
from spooler.schedule.quotas import Place
from spooler.schedule.requests import with_defaults

MOST_MATCHES = 4096
REVIEW_SECONDS = 10  # After these, time alone may have changed a decision.


class NodeTest(NamedTuple):
    """One condition of a request, in words for `explain`, and the nodes that meet it."""

    clause: str
    passing: NodeSet


class NodeRank(NamedTuple):
    """How much a node wants a job."""

    pool_priority: int = 0
    rank: float = 0


@dataclass(slots=True, eq=False)
class Route:
    """One way to serve a request: a queue, and perhaps a parallel environment."""

    queue: Queue
    environment: ParallelEnvironment | None
    demand: SlotDemand
    tests: list[NodeTest]
    suited: NodeSet  # They pass every test.
    usable: NodeSet  # And the queue is open there.
    run_time: float
    limits: list[SiteLimit]
    caps: dict[int, NodeSet]  # The nodes by their slots in the queue, if it has any of its own.
    needs: Needs  # With the defaults of the site and the queue.
    host_limits: HostLimits | None
    fits_when_idle: bool | None = None  # On the usable nodes; None until somebody asks.


@dataclass(slots=True, eq=False)
class Match:
    key: MatchKey
    version: int  # Of the node index that it was made from.
    routes: list[Route] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)  # Why other queues give no route.
    usable: NodeSet = 0
    narrow: bool = False  # It can use no more than half of the nodes.
    ranks: list[NodeSet] = field(default_factory=list)  # By the job's Rank, best first.
    node_ranks: dict[NodeRank, NodeSet] = field(default_factory=dict)
    possible: bool | None = None  # Whether it fits the idle cluster, once somebody has asked.


class Matcher:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self.site = site
        self.ledger = ledger
        self.node_index = NodeIndex(ledger, site.policy)
        self.now = 0.0
        traits = site.policy.nodes.values()
        texts = (text for each in traits for text in (each.requirements, each.rank))
        # The attributes of a job that the nodes' own expressions can see.
        self.read_by_nodes = frozenset[str]().union(*map(ads.names_in, texts))
        self.nodes_rank_jobs = any(each.rank for each in traits) or any(
            pool.priority for pool in site.policy.pools.values()
        )
        self._overview = -1, 0, list[NodeSet]()  # The version, the open nodes, and scarcity.
        self._matches: dict[MatchKey, Match] = {}

    def match(self, key: MatchKey) -> Match:
        match = self._matches.get(key)
        if match is None or match.version != self.node_index.version:
            if len(self._matches) >= MOST_MATCHES:
                self._matches.clear()
            match = self._matches[key] = self._match(key)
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

    def by_closed_reason(self, queue: Queue, to_claims: bool = False) -> dict[str, NodeSet]:
        return self.node_index.ask(
            ("closed", queue.name, to_claims), lambda h: queues.why_closed(queue, h.node, to_claims)
        )

    def queue_slots(self, queue: Queue) -> dict[int, NodeSet]:
        def slots(host: LedgerHost) -> int:
            return queues.slots_on(queue, host.node) if queues.covers(queue, host.node) else 0

        return self.node_index.ask(("slots", queue.name), slots)

    def _current_overview(self) -> tuple[int, NodeSet, list[NodeSet]]:
        if self._overview[0] != self.node_index.version:
            nodes = union(
                self.by_closed_reason(queue, True).get("", 0) for queue in self.site.queues.values()
            )
            self._overview = self.node_index.version, nodes, self.node_index.by_scarcity()
        return self._overview

    def fits(self, route: Route, nodes: NodeSet, counts: Mapping[Tally, int] | None = None) -> bool:
        """Whether it would on those nodes, if they were idle and `counts` of their limits taken."""
        if any(limit.wanted > limit.total for limit in route.limits):
            return False
        totals = (limit.slots_in(limit.total) for limit in route.limits)
        cap = min([self.site.requests.max.slots or UNLIMITED, *totals])
        demand, reach = route.demand, 0
        if route.host_limits:
            idle = (
                (host, demand.slots_in(host.size._replace(queue_slots=slots), host))
                for slots, offered in self.queue_slots(route.queue).items()
                for host in (self.ledger.hosts[index] for index in members(nodes & offered))
            )
            return bool(demand.lay_out(route.host_limits.cut(idle, counts or {}), cap))
        # Nodes of one size with as many slots in the queue fit as much, so one stands for all.
        for size, sized in self._sizes().items():
            for queue_slots, offered in self.queue_slots(route.queue).items():
                if alike := nodes & sized & offered:
                    host = self.ledger.hosts[any_member(alike)]
                    slots = demand.slots_in(size._replace(queue_slots=queue_slots), host)
                    if demand.rule is not AllocationRule.WHOLE_NODES or slots * demand.least <= cap:
                        reach += demand.progress(slots) * alike.bit_count()
        return reach >= demand.least

    def _sizes(self) -> dict[Resources, NodeSet]:
        return self.node_index.ask("size", lambda host: host.size, by_kind=True)

    def _node_ranks(self, key: MatchKey) -> dict[NodeRank, NodeSet]:
        ranks = {0.0: self.ledger.known}
        if any(traits.rank for traits in self.site.policy.nodes.values()):
            ranks = self._evaluated(key, "TARGET.Rank", number=True)
        node_ranks: dict[NodeRank, NodeSet] = defaultdict(int)
        for pools, in_pools in self._pools().items():
            priority = self._pool_priority(key, pools)
            for rank, ranked in ranks.items():
                if nodes := in_pools & ranked:
                    node_ranks[NodeRank(priority, rank)] |= nodes
        return node_ranks

    def _match(self, key: MatchKey) -> Match:
        match, needs = Match(key, self.node_index.version), key.needs
        tests = [*self._permission_tests(key), *self._expression_tests(key)]
        tests += self._time_tests(needs.run_time)
        default = self.site.requests.default.queue
        asked = needs.queues or ((default,) if default else ())
        for queue in sorted(self.site.queues.values(), key=lambda each: (each.order, each.name)):
            if hosts := queues.requested_hosts(queue, asked):
                for variant, environment, nodes in choices(
                    queue, key, self.site, self.node_index, match.objections
                ):
                    own = [NodeTest(f"a node on which {queue.name} takes it", nodes)]
                    own = own if queue.overrides else []
                    own += self._resource_tests(queue, needs)
                    match.routes.append(
                        self._route(match, variant, hosts, environment, tests + own)
                    )
        if not match.routes and not match.objections:
            match.objections.append(f"no queue matches {', '.join(asked) or '*'}")
        match.objections = list(dict.fromkeys(match.objections))
        match.usable = union(route.usable for route in match.routes)
        match.narrow = 2 * match.usable.bit_count() <= self.open_nodes().bit_count()
        ranks = self._evaluated(key, needs.rank, number=True) if needs.rank else {0.0: EVERY_NODE}
        match.ranks = [ranks[rank] for rank in sorted(ranks, reverse=True)]
        match.node_ranks = self._node_ranks(key)
        return match

    def _resource_tests(self, queue: Queue, needs: Needs) -> Iterator[NodeTest]:
        site = self.site
        if needs.resources or (site.resources and needs.consumables) or site.forced:
            offered = self.node_index.ask(
                ("values", queue.name), lambda h: tuple(values_at(queue, h.node.name, site).items())
            )
            failing: dict[str, NodeSet] = defaultdict(int)
            for values, nodes in offered.items():
                for clause in lacking(needs, dict(values), site):
                    failing[clause] |= nodes
            yield from (NodeTest(clause, ~nodes) for clause, nodes in failing.items())

    def _route(
        self,
        match: Match,
        queue: Queue,
        hosts: tuple[str, ...],
        environment: ParallelEnvironment | None,
        shared: list[NodeTest],
    ) -> Route:
        key, site = match.key, self.site
        needs = with_defaults(key.needs, queue, site)
        demand = SlotDemand.of(needs, environment)
        tests = [*self._queue_tests(queue, hosts, demand), *shared, *self._size_tests(demand)]
        suited = self.ledger.known
        for test in tests:
            suited &= test.passing
        usable = suited & self.by_closed_reason(queue, needs.runs_nothing).get("", 0)
        place = Place(
            queue.name, environment.name if environment else "", site.master * needs.local
        )
        counted = list(limits(key, needs, place, environment, demand.least or needs.local, site))
        by_host = HostLimits(key, needs, demand, place, site)
        caps = self.queue_slots(queue) if queue.slots is not None or queue.host_slots else {}
        return Route(
            *(queue, environment, demand, tests, suited, usable, needs.run_time, counted, caps),
            needs=needs,
            host_limits=by_host if by_host.may_bind() and not needs.slotless else None,
        )

    def _queue_tests(
        self, queue: Queue, hosts: tuple[str, ...], demand: SlotDemand
    ) -> Iterator[NodeTest]:
        slots = self.queue_slots(queue)
        yield NodeTest(f"a place in queue {queue.name}", where(slots, bool))
        if "*" not in hosts:
            named = self.node_index.ask(
                ("hosts", hosts), lambda h: ads.named_by(h.node.name, map(self.site.expand, hosts))
            )
            yield NodeTest(f"the host {' or '.join(hosts)}", named.get(True, 0))
        if demand.step > 1:
            wide = where(slots, lambda count: not 0 < count < demand.step)
            yield NodeTest(f"{demand.step} slots on one node", wide)

    def _size_tests(self, demand: SlotDemand) -> Iterator[NodeTest]:
        sizes = self._sizes()
        if memory := demand.memory * demand.step:
            enough = where(sizes, lambda size: size.memory >= memory)
            yield NodeTest(f"{ads.megabytes(memory)} MB of memory on one node", enough)
        if gpus := demand.gpus:
            yield NodeTest(f"{gpus} GPU{'s' * (gpus > 1)}", where(sizes, lambda s: s.gpus >= gpus))

    def _time_tests(self, run_time: float) -> Iterator[NodeTest]:
        if run_time and self.node_index.ask("ends", lambda host: host.node.ends < inf).get(True):
            end = self.now + REVIEW_SECONDS + run_time  # The answer stands until the next review.
            key = "lasts", run_time
            lasting = self.node_index.ask(key, lambda host: host.node.ends >= end, changing=True)
            yield NodeTest(f"a run time of {run_time:.0f} s", lasting.get(True, 0))

    def _permission_tests(self, key: MatchKey) -> Iterator[NodeTest]:
        site, user = self.site, key.owner.name
        accesses = self.node_index.ask("access", lambda host: NodeAccess.of(host.node))
        if not key.needs.runs_nothing:
            joined = self.node_index.ask("joined", lambda host: host.node.hello is not None)
            if False in joined:
                yield NodeTest("a machine whose agent has joined", ~joined[False])
        yield NodeTest(f"an agent that serves {user}", where(accesses, lambda d: d.serves(key)))
        admitted = where(accesses, lambda access: access.admits(key, site))
        yield NodeTest(f"a node mode that admits {user}", admitted)
        if site.hosts:
            described = self.node_index.ask("described", self._access_to)
            admitted = where(described, lambda host: key.may_run_on(host, site))
            yield NodeTest(f"a host that admits {user} and the job's project", admitted)
        if pools := site.policy.pools:
            allowed = {name: pool.allowed or (user,) for name, pool in pools.items()}
            open_to = {name for name in pools if key.is_among(allowed[name], site)}
            admitted = where(self._pools(), lambda names: not names or open_to.intersection(names))
            yield NodeTest(f"a pool that admits {user}", admitted)

    def _access_to(self, host: LedgerHost) -> ExecutionHost:
        return replace(self.site.host(host.node.name), name="", values=(), other_fields=())

    def _expression_tests(self, key: MatchKey) -> Iterator[NodeTest]:
        if text := key.needs.requirements:
            for clause in map(str, clauses(ads.expression(text))):
                yield NodeTest(clause.strip(), self._evaluated(key, clause).get(1, 0))
        if any(traits.requirements for traits in self.site.policy.nodes.values()):
            willing = self._evaluated(key, "TARGET.Requirements")
            policy = self.site.policy
            asked = self.node_index.ask("asks", lambda h: ads.requirements_of(h.node, policy), True)
            for text, nodes in asked.items():
                if text:
                    yield NodeTest(
                        f"to meet a node's Requirements ({text})", willing.get(1, 0) | ~nodes
                    )

    def _evaluated(self, key: MatchKey, text: str, number: bool = False) -> dict[float, NodeSet]:
        """The nodes by an expression's value, or else by its truth, as seen from the job."""
        own = (ads.names_in(value) for _, value in key.needs.attributes)
        read = ads.names_in(text).union(*own)
        if read & {"requirements", "rank"}:
            read |= self.read_by_nodes
        job, expression = ads.job_ad(key), ads.expression(text)
        # Jobs that agree in all that the expression can read share one answer.
        seen = tuple(item for item in job.attributes.items() if item[0] in read or "*" in read)
        evaluator = _number if number else holds
        return self.node_index.ask(
            (text, number, seen),
            lambda host: float(evaluator(expression, job, self.node_index.ad(host), self.now)),
            by_kind=not read & ads.INDIVIDUAL,
            changing=bool(read & ads.CHANGING),
        )

    def _pools(self) -> dict[tuple[str, ...], NodeSet]:
        return self.node_index.ask("pools", lambda h: ads.pools_of(h.node, self.site.policy), True)

    def _pool_priority(self, key: MatchKey, pools: tuple[str, ...]) -> int:
        entries = (item for name in pools for item in self.site.policy.pools[name].priority.items())
        return max((n for who, n in entries if key.is_among((who,), self.site)), default=0)


def _number(expression: Expression, my: Ad, target: Ad, now: float) -> float:
    value = evaluate(expression, my, target, now)
    return value if isinstance(value, int | float) and not isnan(value) else 0
