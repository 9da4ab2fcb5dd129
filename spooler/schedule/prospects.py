"""Judges waiting work against the pilots that a source could give, by the rules for real nodes."""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol.messages import Hello, Machine
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.pilot import Prospect
from spooler.model.site import Site
from spooler.schedule import ads
from spooler.schedule.ads import names_in
from spooler.schedule.backlog import Shape
from spooler.schedule.layout import Rule
from spooler.schedule.ledger import Ledger
from spooler.schedule.matching import Matcher, Route
from spooler.schedule.node_sets import members
from spooler.schedule.permission import Applicant
from spooler.schedule.remedies import remedy
from spooler.schedule.situation import Situation
from spooler.schedule.verdict import Verdict, counted

START_SECONDS = 5  # Of a pilot's time, which go before it has joined.
COUNTED_JOBS = 10_000  # Of one shape.


class Want(NamedTuple):
    """What the waiting work asks of one source."""

    pilots: int  # More than have joined.
    kept: frozenset[str]  # Nodes that a wide job will use when the others have come.


class Outlook:
    """One source's pilots, imagined all at once and idle."""

    def __init__(self, site: Site, prospect: Prospect) -> None:
        self.prospect = prospect
        self.news: tuple[str, ...] = ()  # How its real pilots fare.
        self._matchers = [self._imagine(site, machine) for machine in prospect.machines]

    def _imagine(self, site: Site, machine: Machine) -> Matcher:
        prospect, ledger = self.prospect, Ledger()
        hello = Hello("", "", prospect.uid, "", machine, ())
        for number in range(prospect.count):
            node = Node(f"{prospect.source}-to-come-{number}", number, "", "", b"", hello)
            node.up = node.connected = True
            node.ends = prospect.lifetime - START_SECONDS
            ledger.enter_node(node, ads.memory_of(node, site.policy))
        return Matcher(site, ledger)

    def route(self, applicant: Applicant) -> tuple[Route, Machine] | None:
        for matcher, machine in zip(self._matchers, self.prospect.machines, strict=True):
            asked = applicant
            if machine.gpus and not machine.gpu_model:  # Only a real one can tell what it has.
                asked = applicant._replace(needs=_without_gpu_model(applicant))
            for route in matcher.match(asked).routes:
                if matcher.fits(route, route.suited):
                    return route, machine
        return None

    def objections(self, applicant: Applicant) -> Iterator[str]:
        matcher, name = self._matchers[-1], self.prospect.source
        match = matcher.match(applicant)
        yield from match.objections
        for route in match.routes[:1]:
            lacks = [test.clause for test in route.tests if not test.passing]
            beyond = [limit for limit in route.limits if limit.wanted > limit.total]
            yield from (f"no pilot of {name} offers {clause}" for clause in lacks)
            yield from (f"it asks for {n.wanted}, and {n} is {n.total}" for n in beyond)
            if not lacks and not beyond:
                yield f"the {counted(self.prospect.count, 'pilot')} of {name} would be too few"

    def remedy(self, applicant: Applicant) -> str:
        matcher = self._matchers[-1]
        return remedy(matcher, applicant, matcher.could_ever_run, "it could run")


def _without_gpu_model(applicant: Applicant) -> Needs:
    needs = applicant.needs
    return replace(needs, requirements="") if "gpumodel" in names_in(needs.requirements) else needs


def amend(verdict: Verdict, outlooks: list[Outlook], applicant: Applicant, fits: bool) -> Verdict:
    """`fits` says whether the nodes that have joined could ever run it."""
    able = [outlook for outlook in outlooks if outlook.route(applicant)]
    news = tuple(line for outlook in able for line in outlook.news)
    if fits:
        return replace(verdict, objections=(*verdict.objections, *news))
    if able:
        names = " or ".join(outlook.prospect.source for outlook in able)
        summary = f"it waits for a pilot of {names}"
        return Verdict(summary, nodes=verdict.nodes, clauses=verdict.clauses, objections=news)
    objections = dict.fromkeys(line for each in outlooks for line in each.objections(applicant))
    cure = next(filter(None, (each.remedy(applicant) for each in outlooks)), "")
    other = "`bpspool pilot add` with other options"
    return Verdict(
        "no pilot could run it, so none is submitted for it",
        possible=False,
        objections=tuple(objections),
        remedy=f"{cure}; or use {other}" if cure else f"change its request, or use {other}",
    )


def wants(situation: Situation, outlooks: list[Outlook], room: dict[str, int]) -> dict[str, Want]:
    """Each source in turn takes the tasks that its `room` for more pilots can hold."""
    shapes = (shape for shape in situation.backlog.shapes.values() if not shape.slotless)
    waiting = {shape: _startable(situation, shape) for shape in shapes}
    found = {}
    for outlook in outlooks:
        name, wanted, kept = outlook.prospect.source, 0.0, set[str]()
        for shape, tasks in waiting.items():
            if not tasks or not (way := outlook.route(shape.applicant)):
                continue
            each, ready = _pilots_for_a_task(*way), 0.0
            if each > 1:
                free = _free_slots(situation, shape)
                ready = min(sum(free.values()) / way[1].slots, each - 1 / way[1].slots)
                kept.update(free)
            left = room[name] - wanted + ready
            waiting[shape] -= min(tasks, max(0, int(left / each + 1e-9)))
            wanted += tasks * each - ready
        found[name] = Want(ceil(wanted - 1e-9), frozenset(kept))
    return found


def _startable(situation: Situation, shape: Shape) -> int:
    """More nodes are of no use to tasks that a site-wide limit holds back."""
    tasks = sum(entry.ready for entry in islice(shape.entries.values(), COUNTED_JOBS))
    counts = situation.ledger.counts

    def allowed(route: Route) -> int:
        left = ((n.total - counts[n.tally]) // n.wanted for n in route.limits if n.wanted)
        return max(0, min([tasks, *left]))

    return max(map(allowed, situation.match(shape).routes), default=0)


def _pilots_for_a_task(route: Route, machine: Machine) -> float:
    demand = route.demand
    if demand.rule is Rule.WHOLE_NODES:
        return demand.least
    slots = min(machine.slots, route.queue.slots or machine.slots)
    if demand.memory:
        slots = min(slots, machine.memory // demand.memory)
    if demand.rule is Rule.FIXED and demand.least > demand.step:
        return demand.least // demand.step
    if demand.least > slots:
        return demand.least / slots
    together = slots // demand.least
    return 1 / (min(together, machine.gpus // demand.gpus) if demand.gpus else together)


def _free_slots(situation: Situation, shape: Shape) -> dict[str, int]:
    """On each real node that the shape can use."""
    ledger = situation.ledger
    nodes = situation.match(shape).usable & ledger.slots.at_least(1)
    hosts = (ledger.hosts[index] for index in members(nodes))
    return {host.node.name: host.size.slots - host.slots_used for host in hosts}
