"""How a request's slots are spread over nodes, by the allocation rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from typing import TypeAlias

from spooler.model.needs import Needs
from spooler.model.site import ParallelEnvironment
from spooler.schedule.ledger import Host, Room

Layout: TypeAlias = list[tuple[Host, int]]  # Slots on each host.
Offers: TypeAlias = Iterable[tuple[Host, int]]  # The most on each host, best host first.


class Rule(Enum):
    ONE_NODE = auto()
    FILL_UP = auto()
    ROUND_ROBIN = auto()
    FIXED = auto()
    WHOLE_NODES = auto()


RULES = {"$pe_slots": Rule.ONE_NODE, "$fill_up": Rule.FILL_UP, "$round_robin": Rule.ROUND_ROBIN}


@dataclass(frozen=True, slots=True)
class Demand:
    """A request under one rule. With whole nodes, `least` and `most` count nodes, not slots."""

    rule: Rule
    least: int
    most: int
    step: int  # The fewest slots that are of any use on a node.
    memory: int  # For each slot.
    gpus: int  # For each node.

    @classmethod
    def of(cls, needs: Needs, environment: ParallelEnvironment | None) -> "Demand":
        least, most = needs.min_slots, max(needs.min_slots, needs.max_slots)
        allocation = environment.allocation if environment else needs.per_node or "$fill_up"
        if needs.whole_nodes:
            rule, least, most, step = Rule.WHOLE_NODES, needs.whole_nodes, needs.whole_nodes, 1
        elif isinstance(allocation, int):
            rule, step = Rule.FIXED, max(1, allocation)
            least, most = least + -least % step, most - most % step
        else:
            rule = Rule.ONE_NODE if most == 1 else RULES[allocation]
            step = least if rule is Rule.ONE_NODE else 1
        return cls(rule, least, most, step, needs.memory, needs.gpus)

    def slots_in(self, room: Room, host: Host) -> int:
        """How many slots it could use of that room."""
        if room.gpus < self.gpus > 0:
            return 0
        slots = min(room.slots, room.queue_slots)
        if self.rule is Rule.WHOLE_NODES:
            idle = slots > 0 and room.slots >= host.size.slots
            return room.slots if idle and (not self.memory or room.memory >= self.memory) else 0
        if self.memory:
            slots = min(slots, room.memory // self.memory)
        if slots < self.step:
            return 0
        return self.step if self.rule is Rule.FIXED else slots

    def slots_at_least(self, typical: Host) -> int:
        return self.least * (typical.size.slots if self.rule is Rule.WHOLE_NODES else 1)

    def progress(self, slots: int) -> int:
        """What that many slots on one node count towards `least`."""
        return min(slots, 1) if self.rule is Rule.WHOLE_NODES else slots

    def room_for(self, slots: int) -> Room:
        memory = self.memory if self.rule is Rule.WHOLE_NODES else self.memory * slots
        return Room(slots, memory, self.gpus, slots)

    def lay_out(self, offers: Offers, cap: int) -> Layout:
        """The most that fits, within `cap` slots in all; empty if that is too few."""
        offers = (offer for offer in offers if offer[1])
        if self.rule is Rule.WHOLE_NODES:
            layout = list(islice((offer for offer in offers if offer[1] <= cap), self.least))
            return layout if len(layout) == self.least and size(layout) <= cap else []
        most = min(self.most, cap)
        if self.rule is Rule.FIXED:
            most -= most % self.step
        if most < self.least:
            return []
        layout = _SPREADERS[self.rule](offers, most)
        return layout if size(layout) >= self.least else []


def size(layout: Layout) -> int:
    return sum(slots for _, slots in layout)


def _one_node(offers: Offers, most: int) -> Layout:
    best: Layout = []
    for host, slots in offers:
        if slots >= most:
            return [(host, most)]
        if not best or slots > best[0][1]:
            best = [(host, slots)]
    return best


def _fill_up(offers: Offers, most: int) -> Layout:
    layout = []
    for host, slots in offers:
        layout.append((host, min(slots, most)))
        most -= slots
        if most <= 0:
            break
    return layout


def _round_robin(offers: Offers, most: int) -> Layout:
    limits = dict(islice(offers, most))
    given = dict.fromkeys(limits, 0)
    turn = list(limits)
    while turn and most:
        for host in turn[:most]:
            given[host] += 1
            most -= 1
        turn = [host for host in turn if given[host] < limits[host]]
    return list(given.items())


_SPREADERS: dict[Rule, Callable[[Offers, int], Layout]] = {
    Rule.ONE_NODE: _one_node,
    Rule.FILL_UP: _fill_up,
    Rule.ROUND_ROBIN: _round_robin,
    Rule.FIXED: _fill_up,
}
