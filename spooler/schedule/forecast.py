"""Finds where a request would fit first, if running attempts left in a given order."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias

from spooler.schedule.layout import AllocationRule
from spooler.schedule.ledger import Booking, Ledger, LedgerHost, Resources
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import NodeSet, set_of

SAMPLE = 24  # On a large cluster a forecast looks at this many nodes more than it must.

Cost: TypeAlias = tuple[float, ...]  # A time for a reservation, and lost work for a preemption.
# What a node has to begin with, and who might leave it, cheapest first.
ReleaseOrder: TypeAlias = Callable[[LedgerHost], tuple[Resources, list[tuple[Cost, Booking]]]]


@dataclass(slots=True)
class RunTimes:
    """What recent attempts took, for guessing about those that state no limit."""

    typical: float = 0
    longest: dict[str, float] = field(default_factory=dict)  # By user, slowly forgotten.

    def note(self, user: str, seconds: float) -> None:
        self.typical += (seconds - self.typical) * (0.05 if self.typical else 1)
        self.longest[user] = max(seconds, self.longest.get(user, 0) * 0.98)


class ReleaseStep(NamedTuple):
    """Once these have left, the node has this many slots for the request."""

    cost: Cost
    order: int
    slots: int
    host: LedgerHost
    ending: list[Booking]


@dataclass(slots=True)
class Forecast:
    # One for each node, cheapest first; none if the request would never fit.
    releases: list[ReleaseStep]
    examined: int
    surplus: int = 0  # The last to leave may free more than was missing.

    def trimmed(self, earliest: bool = False) -> list[ReleaseStep]:
        """Without the surplus, which comes off the last nodes to be ready, or else the first."""
        kept, surplus = [], self.surplus
        for release in self.releases if earliest else self.releases[::-1]:
            cut = min(surplus, release.slots)
            surplus -= cut
            if cut < release.slots:
                kept.append(release._replace(slots=release.slots - cut))
        return kept if earliest else kept[::-1]


def forecast(
    ledger: Ledger,
    route: Route,
    nodes: NodeSet,
    release_order: ReleaseOrder,
    preferred: Collection[LedgerHost] = (),
    sample: int = 0,
) -> Forecast:
    """Successive values of `sample` look at different parts of the cluster."""
    demand, releases, reach, examined = route.demand, list[ReleaseStep](), 0, 0
    for host in _candidates(ledger, nodes, preferred, sample):
        if reach >= 2 * demand.least and examined >= len(preferred) + SAMPLE:
            break
        examined += 1
        if on_host := list(_release_steps(ledger, route, host, examined, release_order)):
            releases += on_host
            reach += demand.progress(on_host[-1].slots)
    # Take the cheapest steps until it fits. A later step on a node replaces the earlier one.
    chosen: dict[LedgerHost, ReleaseStep] = {}
    missing = demand.least
    for release in sorted(releases, key=lambda each: each[:3]):
        before = chosen.pop(release.host).slots if release.host in chosen else 0
        missing -= demand.progress(release.slots) - demand.progress(before)
        chosen[release.host] = release
        if missing <= 0:
            return Forecast([*chosen.values()], examined, -missing)
    return Forecast([], examined)


def _candidates(
    ledger: Ledger, nodes: NodeSet, preferred: Collection[LedgerHost], sample: int
) -> Iterator[LedgerHost]:
    """The preferred nodes, then those with a free slot, then the rest from a moving start."""
    yield from (host for host in preferred if nodes >> host.index & 1)
    nodes &= ~set_of(host.index for host in preferred)
    free = nodes & ledger.slots.at_least(1)
    start = sample * SAMPLE % max(1, len(ledger.hosts))
    later = (nodes ^ free) >> start << start  # The two shifts clear the bits below it.
    parts = (free, later, nodes ^ free ^ later)
    for index in chain.from_iterable(map(ledger.slots.ordered, parts)):
        yield ledger.hosts[index]


def _release_steps(
    ledger: Ledger, route: Route, host: LedgerHost, order: int, release_order: ReleaseOrder
) -> Iterator[ReleaseStep]:
    demand = route.demand
    takes_one_size = demand.rule in (AllocationRule.FIXED, AllocationRule.WHOLE_NODES)
    resources, ending = release_order(host)

    def slots_in(resources: Resources) -> int:
        """Like a site-wide limit, one on a node is waited for: it is not reserved or taken away."""
        slots = demand.slots_in(resources, host)
        limits = route.host_limits
        return limits.slots_on(host, slots, ledger.counts) if limits else slots

    if best := slots_in(resources):
        yield ReleaseStep((), order, best, host, [])
    for count, (cost, booking) in enumerate(ending, 1):
        if best >= demand.least or (best and takes_one_size):
            return
        resources = resources.plus(booking.resources(host.shares[booking], route.queue.name))
        if (slots := slots_in(resources)) > best:
            best = slots
            yield ReleaseStep(cost, order, slots, host, [each for _, each in ending[:count]])
