"""Works out why a job waits, from the same tests and plans that keep it waiting."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import ceil, inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spooler.schedule.ads import megabytes
from spooler.schedule.backlog import BacklogEntry, Position, Shape
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Booking
from spooler.schedule.limits import SiteLimit, share_owners
from spooler.schedule.matching import Match, Route
from spooler.schedule.node_sets import NodeSet, members, union
from spooler.schedule.order import SortKey, candidates, sort_key
from spooler.schedule.remedies import counted, remedy
from spooler.schedule.reservation import Planner, Reservations
from spooler.schedule.scheduling_pass import CarriedOver, SchedulingPass

NAMED = 5  # The most jobs that an explanation names in one list.
_LAST = (inf,)  # It sorts after every position.


class Clause(Struct, frozen=True):
    text: str
    rules_out: int  # Nodes that fail it, whatever the other clauses say.


class WaitExplanation(Struct, frozen=True, omit_defaults=True):
    summary: str
    possible: bool = True  # False if it cannot start until the job or the cluster is changed.
    nodes: int = 0
    clauses: tuple[Clause, ...] = ()
    objections: tuple[str, ...] = ()
    ahead: int = 0
    first_ahead: tuple[int, ...] = ()
    wait: float | None = None  # Seconds until it should start; infinite if there is no telling.
    promised: bool = False  # It will start by then, unless a node fails or a job outranks it.
    remedy: str = ""

    def lines(self) -> list[str]:
        lines = [self.summary, *self.objections]
        for clause in self.clauses:
            lines.append(
                f"{clause.text} rules out {clause.rules_out} of {counted(self.nodes, 'node')}"
            )
        if self.ahead:
            jobs = ", ".join(map(str, self.first_ahead)) + ", ..." * (self.ahead > NAMED)
            lines.append(f"ahead of it: {counted(self.ahead, 'job')} ({jobs})")
        if self.wait == inf:
            lines.append("there is no telling when it starts: jobs in its way state no run time")
        elif self.wait is not None:
            lines.append(
                f"it should start {'within' if self.promised else 'in about'} {_span(self.wait)}"
            )
        return [*lines, self.remedy] if self.remedy else lines


def _span(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(ceil(seconds / length), unit)
    return counted(max(1, ceil(seconds)), "second")


class WorkAhead(NamedTuple):
    jobs: int = 0
    first: tuple[int, ...] = ()
    work: float = 0  # Slots times seconds; infinite if there is no telling.


def explain_wait(
    inputs: Inputs, carried: CarriedOver, match: Match, entry: BacklogEntry | None
) -> WaitExplanation:
    matcher, known = inputs.matcher, inputs.ledger.known
    if not known:
        return WaitExplanation("no node has any slots; it waits for one to join", possible=False)
    nearest = max(
        match.routes, key=lambda r: (r.usable.bit_count(), r.suited.bit_count()), default=None
    )
    possible = matcher.could_ever_run(match)
    clauses = tuple(_clauses(inputs, nearest, possible)) if nearest else ()
    facts = WaitExplanation("", nodes=known.bit_count(), clauses=clauses)
    if possible:
        if entry is None:
            return WaitExplanation("none of its tasks is waiting for a node")
        return _explain_possible(inputs, carried, match, entry, facts)
    beyond = _beyond_limits(match)
    if nearest and not beyond:
        by_host = _host_limits(inputs, nearest, nearest.suited)
        beyond = _too_much(by_host)[:NAMED]
    summary = "no known node can meet its request; it waits in case one joins"
    if beyond or not match.routes:
        summary = "the site's rules do not allow its request; it waits in case they change"
    elif nearest and nearest.suited:
        summary = "the known nodes are too few for its request; it waits in case more join"
    cure = remedy(matcher, match.key, matcher.could_ever_run, "it could run")
    objections = (*match.objections, *beyond)
    return replace(facts, summary=summary, possible=False, objections=objections, remedy=cure)


def explain_local(inputs: Inputs, match: Match) -> WaitExplanation:
    """For a job that takes no slot, but counts against quotas."""
    if not match.routes or (beyond := _beyond_limits(match)):
        summary = "the site's rules do not allow its request; it waits in case they change"
        objections = tuple(beyond if match.routes else match.objections)
        return WaitExplanation(summary, possible=False, objections=objections)
    return WaitExplanation(_short_of(inputs, match.routes[0].limits) or "it needs no node")


def _explain_possible(
    inputs: Inputs, carried: CarriedOver, match: Match, entry: BacklogEntry, facts: WaitExplanation
) -> WaitExplanation:
    matcher = inputs.matcher
    routes = [route for route in match.routes if matcher.fits_when_idle(route)]
    if not routes:
        cure = "`bpspool status` shows the state of each node"
        return replace(facts, summary="the nodes that it needs are out of service", remedy=cure)
    if preemptions := carried.preemptions.by_job.get(entry.job.id):
        left = max(0, preemptions[0].due - inputs.now)
        return replace(facts, summary="jobs are being evicted for it", wait=left, promised=True)
    dry_run = SchedulingPass(inputs, carried)
    cure = remedy(matcher, match.key, lambda m: _starts_now(dry_run, entry, m), "it would fit now")
    if parents := _parents_in_the_way(inputs, entry, routes):
        jobs = ", ".join(map(str, parents[:NAMED]))
        summary = f"no progress is possible: waiting parents hold what it needs (job {jobs})"
        cure = cure or "delete one of those, or have parents ask for less"
        return replace(facts, summary=summary, possible=False, remedy=cure)
    ahead = _ahead(inputs, entry, match)
    wait, promised = _wait(inputs, carried, entry, routes, ahead)
    return replace(
        facts,
        summary=_obstacle(dry_run, entry, routes, ahead.jobs > 0),
        ahead=ahead.jobs,
        first_ahead=ahead.first,
        wait=wait,
        promised=promised,
        remedy=cure,
    )


def _clauses(inputs: Inputs, route: Route, at_present: bool) -> Iterator[Clause]:
    ledger, demand = inputs.ledger, route.demand
    failing = {f"needing {test.clause}": ledger.known & ~test.passing for test in route.tests}
    if at_present:
        closed = inputs.matcher.by_closed_reason(route.queue, route.needs.runs_nothing)
        for why_closed, nodes in closed.items():
            failing[f"being {why_closed}"] = nodes & route.suited if why_closed else 0
        memory = demand.memory * demand.step
        free = {
            counted(demand.step, "free slot"): ledger.slots.at_least(demand.step),
            f"{megabytes(memory)} MB of free memory": ledger.memory.at_least(memory),
            counted(demand.gpus, "free GPU"): ledger.gpus.at_least(demand.gpus),
        }
        if demand.needs_idle_nodes:
            free = {"an idle node": ~ledger.busy.at_least(1)}
        failing |= {f"needing {text}": route.usable & ~nodes for text, nodes in free.items()}
    return (Clause(text, nodes.bit_count()) for text, nodes in failing.items() if nodes)


def _beyond_limits(match: Match) -> list[str]:
    return _too_much(limit for route in match.routes for limit in route.limits)


def _too_much(limits: Iterable[SiteLimit]) -> list[str]:
    texts = (f"it asks for {n.wanted}, and {n} is {n.total}" for n in limits if n.wanted > n.total)
    return list(dict.fromkeys(texts))


def _starts_now(dry_run: SchedulingPass, entry: BacklogEntry, match: Match) -> bool:
    """Whether it would, in the same place in the queue but with another request."""
    others = [held for held in dry_run.reservations.held if held.shape is not entry.shape]
    shape = Shape(match.key, entry.shape.awaited, heap=[entry.position], match=match)
    altered = SchedulingPass(dry_run.inputs, CarriedOver(Reservations(others), dry_run.preemptions))
    return altered.grant(BacklogEntry(entry.job, 1, entry.position, shape)) is not None


def _parents_in_the_way(inputs: Inputs, entry: BacklogEntry, routes: list[Route]) -> list[int]:
    """Those that keep what it needs, if they wait for it and no other child can run to free one."""
    ledger = inputs.ledger
    if not entry.shape.awaited or any(route.host_limits for route in routes):
        return []
    if _fits_beside_parents(inputs, entry.shape, routes):
        return []
    if any(booking.job.ancestors and not booking.lent for booking in ledger.bookings.values()):
        return []
    for other in inputs.backlog.shapes.values():
        if other.awaited and _fits_beside_parents(inputs, other, inputs.match(other).routes):
            return []
    return sorted({booking.job.id for booking in ledger.bookings.values() if booking.lent})


def _fits_beside_parents(inputs: Inputs, shape: Shape, routes: list[Route]) -> bool:
    kept_by_parents = inputs.ledger.kept_by_parents
    routes = [
        r for r in routes if all(n.wanted <= n.total - kept_by_parents[n.tally] for n in r.limits)
    ]
    return Planner(inputs, shape).best(routes) is not None


def _obstacle(
    dry_run: SchedulingPass, entry: BacklogEntry, routes: list[Route], behind: bool
) -> str:
    inputs, held = dry_run.inputs, dry_run.reservations.held
    if not any(dry_run.cap(entry, route) for route in routes):
        return _short_of(inputs, routes[0].limits)
    if not any(dry_run.limits_allow(entry, route) for route in routes):
        by_host = (limit for route in routes for limit in _host_limits(inputs, route, route.usable))
        return _short_of(inputs, by_host) or "it waits for a quota that its nodes share"
    if (own := dry_run.reservations.of(entry.shape)) and entry is entry.shape.first:
        names = [host.node.name for host in own[0].plan.wanted]
        nodes = ", ".join(names[:NAMED]) + ", ..." * (len(names) > NAMED)
        return f"it has a reservation on {nodes}, and waits for the jobs there to end"
    if not dry_run.grant(entry) and SchedulingPass(inputs, CarriedOver()).grant(entry):
        usable = union(route.usable for route in routes)
        jobs = {r.shape.first.job.id for r in held if r.shape.entries and r.plan.nodes & usable}
        jobs |= {each.job for each in dry_run.preemptions.listed() if each.nodes & usable}
        return f"the free slots are reserved for job {', '.join(map(str, sorted(jobs)[:NAMED]))}"
    return "it waits for its turn" if behind else "it waits for running jobs to end"


def _short_of(inputs: Inputs, limits: Iterable[SiteLimit]) -> str:
    for limit in limits:
        if 0 <= limit.total - limit.wanted < (used := inputs.ledger.counts[limit.tally]):
            return (
                f"it waits for {limit}: {used} of {limit.total} in use, and it needs {limit.wanted}"
            )
    return ""


def _host_limits(inputs: Inputs, route: Route, nodes: NodeSet) -> Iterator[SiteLimit]:
    if route.host_limits:
        for index in members(nodes):
            yield from route.host_limits.on(inputs.ledger.hosts[index])


def _ahead(inputs: Inputs, entry: BacklogEntry, match: Match) -> WorkAhead:
    """Jobs that want the same nodes and would go first, as the shares stand now."""
    mine, jobs, work = _sort_key(inputs, entry.shape, entry.position.negated_priority), 0, 0.0
    first: list[tuple[SortKey, Position]] = []
    for shape in inputs.backlog.shapes.values():
        other, needs = inputs.match(shape), shape.key.needs
        if entry.attempt and all(each.attempt is entry.attempt for each in shape.entries.values()):
            continue
        if not other.usable & match.usable or not inputs.matcher.could_ever_run(other):
            continue
        levels = {position.negated_priority for position in shape.entries}
        theirs = {level: _sort_key(inputs, shape, level) for level in levels}
        # Each level of priority is wholly ahead, wholly behind, or divided at our own place.
        bounds = {
            n: _LAST if s < mine else entry.position if s == mine else () for n, s in theirs.items()
        }
        ready = [
            each.ready for position, each in shape.entries.items() if position < bounds[position[0]]
        ]
        if ready:
            jobs += len(ready)
            work += (
                sum(ready) * needs.min_slots * (needs.run_time or inputs.run_times.typical or inf)
            )
            positions = (each.position for each in islice(shape.in_order(), min(NAMED, len(ready))))
            first += [(theirs[position.negated_priority], position) for position in positions]
    return WorkAhead(jobs, tuple(position.job for _, position in sorted(first)[:NAMED]), work)


def _sort_key(inputs: Inputs, shape: Shape, negated_priority: int) -> SortKey:
    candidate = candidates(inputs, shape)[0]._replace(position=Position(negated_priority, 0, 0, 0))
    return sort_key(inputs, share_owners(shape.key, inputs.site), candidate)


def _wait(
    inputs: Inputs, carried: CarriedOver, entry: BacklogEntry, routes: list[Route], ahead: WorkAhead
) -> tuple[float, bool]:
    """The time until it would fit, and until the work that is ahead of it has been spread."""
    own = carried.reservations.of(entry.shape)
    if own and entry is entry.shape.first:
        plan, ahead = min((each.plan for each in own), key=lambda each: each.expected), WorkAhead()
    elif found := Planner(inputs, entry.shape).best(routes):
        plan = found
    else:
        return inf, False
    typical, now = inputs.run_times.typical, inputs.now
    holders = [each for limit in plan.route.limits for each in _holders(inputs, limit)]
    open_ended = [*plan.open_ended, *(each for each in holders if each.deadline == inf)]
    if ahead.work == inf or (open_ended and not typical):
        return inf, False
    ages = (now - booking.started for booking in open_ended)
    limit = max([plan.limit, *(each.deadline for each in holders if each.deadline < inf)])
    wait = max(0, limit - now, *(typical - age if age < typical else age for age in ages))
    if ahead.jobs:
        rivals = (each.plan for each in carried.reservations.held if each.plan.nodes & plan.nodes)
        wait = max([wait, *(rival.limit - now for rival in rivals)])
        wait += ahead.work / inputs.matcher.slots_in(plan.route)
    return wait, not ahead.jobs and not open_ended and not holders


def _holders(inputs: Inputs, limit: SiteLimit) -> Iterator[Booking]:
    """The attempts that must end, soonest first, before enough of a quota or consumable is free."""
    ledger = inputs.ledger
    missing = ledger.counts[limit.tally] + limit.wanted - limit.total
    if missing <= 0:
        return
    holders = (h for h in ledger.bookings.values() if limit.tally in h.tallies)
    for booking in sorted(holders, key=lambda each: (each.lent, each.deadline)):
        yield booking
        missing -= booking.tallies[limit.tally]
        if missing <= 0:
            return
