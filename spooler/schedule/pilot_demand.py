"""Matches waiting work against the pilots that a source could give, by the rules for real nodes."""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol.messages import Hello, Machine
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.pilot import PilotOffer
from spooler.model.site import Site
from spooler.schedule import ads
from spooler.schedule.access import MatchKey
from spooler.schedule.ads import names_in
from spooler.schedule.backlog import Shape
from spooler.schedule.explain import WaitExplanation
from spooler.schedule.inputs import Inputs
from spooler.schedule.layout import AllocationRule
from spooler.schedule.ledger import Ledger
from spooler.schedule.matching import Matcher, Route
from spooler.schedule.node_sets import members
from spooler.schedule.remedies import counted, remedy

START_SECONDS = 5  # Of a pilot's time, which go before it has joined.
COUNTED_JOBS = 10_000  # Of one shape.


class PilotDemand(NamedTuple):
    """What the waiting work asks of one source."""

    pilots: int  # More than have joined.
    kept: frozenset[str]  # Nodes that a wide job will use when the others have come.


class PilotMatcher:
    """One source's pilots, imagined all at once and idle."""

    def __init__(self, site: Site, offer: PilotOffer) -> None:
        self.offer = offer
        self._matchers = [self._matcher_for(site, machine) for machine in offer.machines]

    def _matcher_for(self, site: Site, machine: Machine) -> Matcher:
        offer, ledger = self.offer, Ledger()
        hello = Hello("", "", offer.uid, "", machine, ())
        for number in range(offer.count):
            node = Node(f"{offer.source}-to-come-{number}", number, "", "", b"", hello)
            node.up = node.connected = True
            node.ends = offer.lifetime - START_SECONDS
            ledger.enter_node(node, ads.memory_of(node, site.policy))
        return Matcher(site, ledger)

    def route(self, key: MatchKey) -> tuple[Route, Machine] | None:
        for matcher, machine in zip(self._matchers, self.offer.machines, strict=True):
            asked = key
            if machine.gpus and not machine.gpu_model:  # Only a real one can tell what it has.
                asked = key._replace(needs=_without_gpu_model(key))
            for route in matcher.match(asked).routes:
                if matcher.fits(route, route.suited):
                    return route, machine
        return None

    def objections(self, key: MatchKey) -> Iterator[str]:
        matcher, name = self._matchers[-1], self.offer.source
        match = matcher.match(key)
        yield from match.objections
        for route in match.routes[:1]:
            lacks = [test.clause for test in route.tests if not test.passing]
            beyond = [limit for limit in route.limits if limit.wanted > limit.total]
            yield from (f"no pilot of {name} offers {clause}" for clause in lacks)
            yield from (f"it asks for {n.wanted}, and {n} is {n.total}" for n in beyond)
            if not lacks and not beyond:
                yield f"the {counted(self.offer.count, 'pilot')} of {name} would be too few"

    def remedy(self, key: MatchKey) -> str:
        matcher = self._matchers[-1]
        return remedy(matcher, key, matcher.could_ever_run, "it could run")


def _without_gpu_model(key: MatchKey) -> Needs:
    needs = key.needs
    return replace(needs, requirements="") if "gpumodel" in names_in(needs.requirements) else needs


def amend(
    explanation: WaitExplanation,
    matchers: list[PilotMatcher],
    status: dict[str, tuple[str, ...]],
    key: MatchKey,
    fits: bool,
) -> WaitExplanation:
    """Adds what pilots mean for the job. `fits` is whether the present nodes could ever run it."""
    able = [pilots for pilots in matchers if pilots.route(key)]
    lines = tuple(line for pilots in able for line in status.get(pilots.offer.source, ()))
    if fits:
        return replace(explanation, objections=(*explanation.objections, *lines))
    if able:
        names = " or ".join(pilots.offer.source for pilots in able)
        summary = f"it waits for a pilot of {names}"
        return WaitExplanation(
            summary, nodes=explanation.nodes, clauses=explanation.clauses, objections=lines
        )
    objections = dict.fromkeys(line for each in matchers for line in each.objections(key))
    cure = next(filter(None, (each.remedy(key) for each in matchers)), "")
    other = "`bpspool pilot add` with other options"
    return WaitExplanation(
        "no pilot could run it, so none is submitted for it",
        possible=False,
        objections=tuple(objections),
        remedy=f"{cure}; or use {other}" if cure else f"change its request, or use {other}",
    )


def demand_by_source(
    inputs: Inputs, matchers: list[PilotMatcher], allowed_pilots: dict[str, int]
) -> dict[str, PilotDemand]:
    """Each source in turn takes the tasks that the pilots which it may still submit can hold."""
    shapes = (shape for shape in inputs.backlog.shapes.values() if not shape.slotless)
    waiting = {shape: _startable(inputs, shape) for shape in shapes if inputs.admits(shape)}
    found = {}
    for pilots in matchers:
        name, wanted, kept = pilots.offer.source, 0.0, set[str]()
        for shape, tasks in waiting.items():
            if not tasks or not (way := pilots.route(shape.key)):
                continue
            each, ready = _pilots_for_a_task(*way), 0.0
            if each > 1:  # A task needs several pilots, so those that have come count towards it.
                free = _free_slots(inputs, shape)
                ready = min(sum(free.values()) / way[1].slots, each - 1 / way[1].slots)
                kept.update(free)
            left = allowed_pilots[name] - wanted + ready
            waiting[shape] -= min(tasks, max(0, int(left / each + 1e-9)))
            wanted += tasks * each - ready
        found[name] = PilotDemand(ceil(wanted - 1e-9), frozenset(kept))
    return found


def _startable(inputs: Inputs, shape: Shape) -> int:
    """More nodes are of no use to tasks that a site-wide limit holds back."""
    tasks = sum(entry.ready for entry in islice(shape.entries.values(), COUNTED_JOBS))
    counts = inputs.ledger.counts

    def allowed(route: Route) -> int:
        left = ((n.total - counts[n.tally]) // n.wanted for n in route.limits if n.wanted)
        return max(0, min([tasks, *left]))

    return max(map(allowed, inputs.match(shape).routes), default=0)


def _pilots_for_a_task(route: Route, machine: Machine) -> float:
    demand = route.demand
    if demand.rule is AllocationRule.WHOLE_NODES:
        return demand.least
    slots = min(machine.slots, route.queue.slots or machine.slots)
    if demand.memory:
        slots = min(slots, machine.memory // demand.memory)
    if demand.rule is AllocationRule.FIXED and demand.least > demand.step:
        return demand.least // demand.step
    if demand.least > slots:
        return demand.least / slots
    together = slots // demand.least
    return 1 / (min(together, machine.gpus // demand.gpus) if demand.gpus else together)


def _free_slots(inputs: Inputs, shape: Shape) -> dict[str, int]:
    """On each real node that the shape can use."""
    ledger = inputs.ledger
    nodes = inputs.match(shape).usable & ledger.slots.at_least(1)
    hosts = (ledger.hosts[index] for index in members(nodes))
    return {host.node.name: host.size.slots - host.slots_used for host in hosts}
