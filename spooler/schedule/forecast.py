"""Finds where a request would fit first, if running attempts left in a given order."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias

from spooler.schedule.layout import Rule
from spooler.schedule.ledger import Holding, Host, Ledger, Room
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import NodeSet, set_of

SAMPLE = 24  # On a large cluster a forecast looks at this many nodes more than it must.

Cost: TypeAlias = tuple[float, ...]
# What a node has to begin with, and who might leave it, cheapest first.
Outlook: TypeAlias = Callable[[Host], tuple[Room, list[tuple[Cost, Holding]]]]


@dataclass(slots=True)
class RunTimes:
    """What recent attempts took, for guessing about those that state no limit."""

    typical: float = 0
    longest: dict[str, float] = field(default_factory=dict)  # By user, slowly forgotten.

    def note(self, user: str, seconds: float) -> None:
        self.typical += (seconds - self.typical) * (0.05 if self.typical else 1)
        self.longest[user] = max(seconds, self.longest.get(user, 0) * 0.98)


class Rung(NamedTuple):
    """Once these have left, the node has this many slots for the request."""

    cost: Cost
    order: int
    slots: int
    host: Host
    leavers: list[Holding]


@dataclass(slots=True)
class Forecast:
    rungs: list[Rung]  # One for each node, cheapest first; none if the request would never fit.
    examined: int
    surplus: int = 0  # The last to leave may free more than was missing.

    def trimmed(self, earliest: bool = False) -> list[Rung]:
        """Without the surplus, which comes off the last nodes to be ready, or else the first."""
        kept, surplus = [], self.surplus
        for rung in self.rungs if earliest else self.rungs[::-1]:
            cut = min(surplus, rung.slots)
            surplus -= cut
            if cut < rung.slots:
                kept.append(rung._replace(slots=rung.slots - cut))
        return kept if earliest else kept[::-1]


def forecast(
    ledger: Ledger,
    route: Route,
    nodes: NodeSet,
    outlook: Outlook,
    favourites: Collection[Host] = (),
    turn: int = 0,
) -> Forecast:
    """Successive values of `turn` sample different parts of the cluster."""
    demand, rungs, reach, examined = route.demand, list[Rung](), 0, 0
    for host in _candidates(ledger, nodes, favourites, turn):
        if reach >= 2 * demand.least and examined >= len(favourites) + SAMPLE:
            break
        examined += 1
        if ladder := list(_ladder(route, host, examined, outlook)):
            rungs += ladder
            reach += demand.progress(ladder[-1].slots)
    chosen: dict[Host, Rung] = {}
    missing = demand.least
    for rung in sorted(rungs, key=lambda each: each[:3]):
        before = chosen.pop(rung.host).slots if rung.host in chosen else 0
        missing -= demand.progress(rung.slots) - demand.progress(before)
        chosen[rung.host] = rung
        if missing <= 0:
            return Forecast([*chosen.values()], examined, -missing)
    return Forecast([], examined)


def _candidates(
    ledger: Ledger, nodes: NodeSet, favourites: Collection[Host], turn: int
) -> Iterator[Host]:
    yield from (host for host in favourites if nodes >> host.index & 1)
    nodes &= ~set_of(host.index for host in favourites)
    free = nodes & ledger.slots.at_least(1)
    start = turn * SAMPLE % max(1, len(ledger.hosts))
    later = (nodes ^ free) >> start << start
    parts = (free, later, nodes ^ free ^ later)
    for index in chain.from_iterable(map(ledger.slots.ordered, parts)):
        yield ledger.hosts[index]


def _ladder(route: Route, host: Host, order: int, outlook: Outlook) -> Iterator[Rung]:
    demand = route.demand
    room, leavers = outlook(host)
    if best := demand.slots_in(room, host):
        yield Rung((), order, best, host, [])
    for count, (cost, holding) in enumerate(leavers, 1):
        if best >= demand.least or (best and demand.rule in (Rule.FIXED, Rule.WHOLE_NODES)):
            return
        room = room.plus(holding.room(host.shares[holding], route.queue.name))
        if (slots := demand.slots_in(room, host)) > best:
            best = slots
            yield Rung(cost, order, slots, host, [each for _, each in leavers[:count]])
