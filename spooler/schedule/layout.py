"""How a request's slots are spread over nodes, by the allocation rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from typing import TypeAlias

from spooler.model.needs import Needs
from spooler.model.site import ParallelEnvironment
from spooler.schedule.ledger import LedgerHost, Resources

Layout: TypeAlias = list[tuple[LedgerHost, int]]  # Slots on each host.
Offers: TypeAlias = Iterable[tuple[LedgerHost, int]]  # The most on each host, best host first.


class AllocationRule(Enum):
    ONE_NODE = auto()
    FILL_UP = auto()
    ROUND_ROBIN = auto()
    FIXED = auto()
    WHOLE_NODES = auto()


RULES = {
    "$pe_slots": AllocationRule.ONE_NODE,
    "$fill_up": AllocationRule.FILL_UP,
    "$round_robin": AllocationRule.ROUND_ROBIN,
}


@dataclass(frozen=True, slots=True)
class SlotDemand:
    """A request under one rule. With whole nodes, `least` and `most` count nodes, not slots."""

    rule: AllocationRule
    least: int
    most: int
    step: int  # The fewest slots that are of any use on a node.
    memory: int  # For each slot.
    gpus: int  # For each node.
    exclusive: bool = False

    @classmethod
    def of(cls, needs: Needs, environment: ParallelEnvironment | None) -> "SlotDemand":
        least, most = needs.min_slots, max(needs.min_slots, needs.max_slots)
        allocation = environment.allocation if environment else needs.per_node or "$fill_up"
        if needs.whole_nodes:
            rule, least, most, step = (
                AllocationRule.WHOLE_NODES,
                needs.whole_nodes,
                needs.whole_nodes,
                1,
            )
        elif isinstance(allocation, int):
            rule, step = AllocationRule.FIXED, max(1, allocation)
            least, most = least + -least % step, most - most % step
        else:
            rule = AllocationRule.ONE_NODE if most == 1 else RULES[allocation]
            step = least if rule is AllocationRule.ONE_NODE else 1
        return cls(rule, least, most, step, needs.memory, needs.gpus, needs.exclusive)

    @property
    def needs_idle_nodes(self) -> bool:
        return self.exclusive or self.rule is AllocationRule.WHOLE_NODES

    def slots_in(self, resources: Resources, host: LedgerHost) -> int:
        """How many slots it could use of that room."""
        if resources.gpus < self.gpus > 0 or (self.exclusive and resources.slots < host.size.slots):
            return 0
        slots = min(resources.slots, resources.queue_slots)
        if self.rule is AllocationRule.WHOLE_NODES:
            idle = slots > 0 and resources.slots >= host.size.slots
            return (
                resources.slots
                if idle and (not self.memory or resources.memory >= self.memory)
                else 0
            )
        if self.memory:
            slots = min(slots, resources.memory // self.memory)
        if slots < self.step:
            return 0
        return self.step if self.rule is AllocationRule.FIXED else slots

    def within(self, slots: int, room: int) -> int:
        """What it could use of those slots, if it may have no more than `room`."""
        if slots <= room:
            return slots
        return 0 if room < self.step or self.rule is AllocationRule.WHOLE_NODES else room

    def slots_at_least(self, typical: LedgerHost) -> int:
        return self.least * (typical.size.slots if self.rule is AllocationRule.WHOLE_NODES else 1)

    def progress(self, slots: int) -> int:
        """What that many slots on one node count towards `least`."""
        return min(slots, 1) if self.rule is AllocationRule.WHOLE_NODES else slots

    def resources_for(self, slots: int, host: LedgerHost) -> Resources:
        memory = self.memory if self.rule is AllocationRule.WHOLE_NODES else self.memory * slots
        return Resources(host.size.slots if self.exclusive else slots, memory, self.gpus, slots)

    def lay_out(self, offers: Offers, cap: int) -> Layout:
        """The most that fits, within `cap` slots in all; empty if that is too few."""
        offers = (offer for offer in offers if offer[1])
        if self.rule is AllocationRule.WHOLE_NODES:
            layout = list(islice((offer for offer in offers if offer[1] <= cap), self.least))
            return layout if len(layout) == self.least and size(layout) <= cap else []
        most = min(self.most, cap)
        if self.rule is AllocationRule.FIXED:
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


_SPREADERS: dict[AllocationRule, Callable[[Offers, int], Layout]] = {
    AllocationRule.ONE_NODE: _one_node,
    AllocationRule.FILL_UP: _fill_up,
    AllocationRule.ROUND_ROBIN: _round_robin,
    AllocationRule.FIXED: _fill_up,
}
