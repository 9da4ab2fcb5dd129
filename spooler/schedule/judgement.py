"""Works out why a job waits, from the same tests and plans that keep it waiting."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from spooler.schedule.ads import megabytes
from spooler.schedule.backlog import Entry, Place, Shape
from spooler.schedule.layout import Rule
from spooler.schedule.ledger import Holding
from spooler.schedule.limits import Limit, payers
from spooler.schedule.matching import Match, Route
from spooler.schedule.node_sets import union
from spooler.schedule.plan import Planner
from spooler.schedule.remedies import remedy
from spooler.schedule.reservation import Reservations
from spooler.schedule.sitting import Promises, Sitting
from spooler.schedule.situation import Situation
from spooler.schedule.turns import Standing, bids, standing
from spooler.schedule.verdict import NAMED, Clause, Verdict, counted

_LAST = (inf,)


class Ahead(NamedTuple):
    jobs: int = 0
    first: tuple[int, ...] = ()
    work: float = 0  # Slots times seconds; infinite if there is no telling.


def judge(situation: Situation, promises: Promises, match: Match, entry: Entry | None) -> Verdict:
    matcher, known = situation.matcher, situation.ledger.known
    if not known:
        return Verdict("no node has any slots; it waits for one to join", possible=False)
    nearest = max(
        match.routes, key=lambda r: (r.usable.bit_count(), r.suited.bit_count()), default=None
    )
    possible = matcher.could_ever_run(match)
    clauses = tuple(_clauses(situation, nearest, possible)) if nearest else ()
    facts = Verdict("", nodes=known.bit_count(), clauses=clauses)
    if possible:
        if entry is None:
            return Verdict("none of its tasks is waiting for a node")
        return _judge_waiting(situation, promises, match, entry, facts)
    beyond = _beyond_limits(match)
    summary = "no known node can meet its request; it waits in case one joins"
    if beyond or not match.routes:
        summary = "the site's rules do not allow its request; it waits in case they change"
    elif nearest and nearest.suited:
        summary = "the known nodes are too few for its request; it waits in case more join"
    cure = remedy(matcher, match.applicant, matcher.could_ever_run, "it could run")
    objections = (*match.objections, *beyond)
    return replace(facts, summary=summary, possible=False, objections=objections, remedy=cure)


def _judge_waiting(
    situation: Situation, promises: Promises, match: Match, entry: Entry, facts: Verdict
) -> Verdict:
    matcher = situation.matcher
    routes = [route for route in match.routes if matcher.fits_when_idle(route)]
    if not routes:
        cure = "`bpspool status` shows the state of each node"
        return replace(facts, summary="the nodes that it needs are out of service", remedy=cure)
    if earmarks := promises.earmarks.by_job.get(entry.job.id):
        left = max(0, earmarks[0].due - situation.now)
        return replace(facts, summary="jobs are being evicted for it", wait=left, promised=True)
    sitting = Sitting(situation, promises)
    cure = remedy(
        matcher, match.applicant, lambda m: _starts_now(sitting, entry, m), "it would fit now"
    )
    if parents := _parents_in_the_way(situation, entry, routes):
        jobs = ", ".join(map(str, parents[:NAMED]))
        summary = f"no progress is possible: waiting parents hold what it needs (job {jobs})"
        cure = cure or "delete one of those, or have parents ask for less"
        return replace(facts, summary=summary, possible=False, remedy=cure)
    ahead = _ahead(situation, entry, match)
    wait, promised = _wait(situation, promises, entry, routes, ahead)
    return replace(
        facts,
        summary=_obstacle(sitting, entry, routes, ahead.jobs > 0),
        ahead=ahead.jobs,
        first_ahead=ahead.first,
        wait=wait,
        promised=promised,
        remedy=cure,
    )


def _clauses(situation: Situation, route: Route, at_present: bool) -> Iterator[Clause]:
    ledger, demand = situation.ledger, route.demand
    failing = {f"needing {test.clause}": ledger.known & ~test.passing for test in route.tests}
    if at_present:
        for closure, nodes in situation.matcher.closures(route.queue).items():
            failing[f"being {closure}"] = nodes & route.suited if closure else 0
        memory = demand.memory * demand.step
        free = {
            counted(demand.step, "free slot"): ledger.slots.at_least(demand.step),
            f"{megabytes(memory)} MB of free memory": ledger.memory.at_least(memory),
            counted(demand.gpus, "free GPU"): ledger.gpus.at_least(demand.gpus),
        }
        if demand.rule is Rule.WHOLE_NODES:
            free = {"an idle node": ~ledger.busy.at_least(1)}
        failing |= {f"needing {text}": route.usable & ~nodes for text, nodes in free.items()}
    return (Clause(text, nodes.bit_count()) for text, nodes in failing.items() if nodes)


def _beyond_limits(match: Match) -> list[str]:
    limits = (limit for route in match.routes for limit in route.limits)
    texts = (f"it asks for {n.wanted}, and {n} is {n.total}" for n in limits if n.wanted > n.total)
    return list(dict.fromkeys(texts))


def _starts_now(sitting: Sitting, entry: Entry, match: Match) -> bool:
    """Whether it would, in the same place in the queue but with another request."""
    others = [held for held in sitting.reservations.held if held.shape is not entry.shape]
    shape = Shape(match.applicant, entry.shape.awaited, heap=[entry.place], match=match)
    trial = Sitting(sitting.situation, Promises(Reservations(others), sitting.earmarks))
    return trial.grant(Entry(entry.job, 1, entry.place, shape)) is not None


def _parents_in_the_way(situation: Situation, entry: Entry, routes: list[Route]) -> list[int]:
    """Those that keep what it needs, if they wait for it and no other child can run to free one."""
    ledger = situation.ledger
    if not entry.shape.awaited or _fits_beside_parents(situation, entry.shape, routes):
        return []
    if any(holding.job.ancestors and not holding.lent for holding in ledger.holdings.values()):
        return []
    for other in situation.backlog.shapes.values():
        if other.awaited and _fits_beside_parents(situation, other, situation.match(other).routes):
            return []
    return sorted({holding.job.id for holding in ledger.holdings.values() if holding.lent})


def _fits_beside_parents(situation: Situation, shape: Shape, routes: list[Route]) -> bool:
    parked = situation.ledger.parked
    routes = [r for r in routes if all(n.wanted <= n.total - parked[n.tally] for n in r.limits)]
    return Planner(situation, shape).best(routes) is not None


def _obstacle(sitting: Sitting, entry: Entry, routes: list[Route], behind: bool) -> str:
    situation, held = sitting.situation, sitting.reservations.held
    if not any(sitting.cap(entry, route) for route in routes):
        counts = situation.ledger.counts
        limit = next(n for n in routes[0].limits if n.total - counts[n.tally] < n.wanted)
        in_use = f"{counts[limit.tally]} of {limit.total} in use"
        return f"it waits for {limit}: {in_use}, and it needs {limit.wanted}"
    if (own := sitting.reservations.of(entry.shape)) and entry is entry.shape.first:
        names = [host.node.name for host in own[0].plan.wanted]
        nodes = ", ".join(names[:NAMED]) + ", ..." * (len(names) > NAMED)
        return f"it has a reservation on {nodes}, and waits for the jobs there to end"
    if not sitting.grant(entry) and Sitting(situation, Promises()).grant(entry):
        usable = union(route.usable for route in routes)
        jobs = {r.shape.first.job.id for r in held if r.shape.entries and r.plan.nodes & usable}
        jobs |= {earmark.job for earmark in sitting.earmarks.listed() if earmark.nodes & usable}
        return f"the free slots are reserved for job {', '.join(map(str, sorted(jobs)[:NAMED]))}"
    return "it waits for its turn" if behind else "it waits for running jobs to end"


def _ahead(situation: Situation, entry: Entry, match: Match) -> Ahead:
    """Jobs that want the same nodes and would go first, as the shares stand now."""
    mine, jobs, work = _standing(situation, entry.shape, entry.place.deference), 0, 0.0
    first: list[tuple[Standing, Place]] = []
    for shape in situation.backlog.shapes.values():
        other, needs = situation.match(shape), shape.applicant.needs
        if not other.usable & match.usable or not situation.matcher.could_ever_run(other):
            continue
        levels = {place.deference for place in shape.entries}
        theirs = {level: _standing(situation, shape, level) for level in levels}
        # Each level of priority is wholly ahead, wholly behind, or divided at our own place.
        bounds = {
            n: _LAST if s < mine else entry.place if s == mine else () for n, s in theirs.items()
        }
        ready = [each.ready for place, each in shape.entries.items() if place < bounds[place[0]]]
        if ready:
            jobs += len(ready)
            work += (
                sum(ready)
                * needs.min_slots
                * (needs.run_time or situation.run_times.typical or inf)
            )
            places = (each.place for each in islice(shape.in_order(), min(NAMED, len(ready))))
            first += [(theirs[place.deference], place) for place in places]
    return Ahead(jobs, tuple(place.job for _, place in sorted(first)[:NAMED]), work)


def _standing(situation: Situation, shape: Shape, deference: int) -> Standing:
    bid = bids(situation, shape)[0]._replace(place=Place(deference, 0, 0))
    return standing(situation, payers(shape.applicant, situation.site), bid)


def _wait(
    situation: Situation, promises: Promises, entry: Entry, routes: list[Route], ahead: Ahead
) -> tuple[float, bool]:
    """The time until it would fit, and until the work that is ahead of it has been spread."""
    own = promises.reservations.of(entry.shape)
    if own and entry is entry.shape.first:
        plan, ahead = min((each.plan for each in own), key=lambda each: each.expected), Ahead()
    elif found := Planner(situation, entry.shape).best(routes):
        plan = found
    else:
        return inf, False
    typical, now = situation.run_times.typical, situation.now
    holders = [each for limit in plan.route.limits for each in _holders(situation, limit)]
    open_ended = [*plan.open_ended, *(each for each in holders if each.deadline == inf)]
    if ahead.work == inf or (open_ended and not typical):
        return inf, False
    ages = (now - holding.attempt.started for holding in open_ended)
    limit = max([plan.limit, *(each.deadline for each in holders if each.deadline < inf)])
    wait = max(0, limit - now, *(typical - age if age < typical else age for age in ages))
    if ahead.jobs:
        rivals = (each.plan for each in promises.reservations.held if each.plan.nodes & plan.nodes)
        wait = max([wait, *(rival.limit - now for rival in rivals)])
        wait += ahead.work / situation.matcher.slots_in(plan.route)
    return wait, not ahead.jobs and not open_ended and not holders


def _holders(situation: Situation, limit: Limit) -> Iterator[Holding]:
    """The attempts that must end, soonest first, before enough of a quota or consumable is free."""
    ledger = situation.ledger
    missing = ledger.counts[limit.tally] + limit.wanted - limit.total
    if missing <= 0:
        return
    holders = (h for h in ledger.holdings.values() if limit.tally in h.tallies)
    for holding in sorted(holders, key=lambda each: (each.lent, each.deadline)):
        yield holding
        missing -= holding.tallies[limit.tally]
        if missing <= 0:
            return
