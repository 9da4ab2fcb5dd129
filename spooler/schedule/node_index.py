"""Sorts the nodes by any question, and asks again only those that have changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from spooler.classad import Ad
from spooler.model.policy import Policy
from spooler.schedule import ads
from spooler.schedule.ledger import Ledger, LedgerHost
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, any_member, members, set_of, union

Answer = TypeVar("Answer", bound=Hashable)
MOST_QUESTIONS = 2048
_versions = count()  # Unique, so that nothing built on one index passes for current in the next.


@dataclass(slots=True)
class Partition:
    """The nodes by their answers to one question."""

    groups: dict[Any, NodeSet] = field(default_factory=dict)
    stale: NodeSet = EVERY_NODE  # These must be asked again.
    changing: bool = False  # Its answers depend on the load or the time.


class NodeIndex:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self.ledger = ledger
        self.policy = policy
        self.version = next(_versions)  # What was built on its answers holds while this does.
        self._partitions: dict[Hashable, Partition] = {}
        self._ads: dict[int, Ad] = {}
        self._changed: NodeSet = 0

    def node_changed(self, host: LedgerHost) -> None:
        self.version = next(_versions)
        self._changed |= 1 << host.index
        self._ads.pop(host.index, None)

    def time_passed(self) -> None:
        for partition in self._partitions.values():
            if partition.changing:
                partition.stale, partition.changing = EVERY_NODE, False
                self._ads.clear()
                self.version = next(_versions)

    def ad(self, host: LedgerHost) -> Ad:
        if host.index not in self._ads:
            self._ads[host.index] = ads.node_ad(host.node, self.policy)
        return self._ads[host.index]

    def ask(
        self,
        key: Hashable,
        question: Callable[[LedgerHost], Answer],
        by_kind: bool = False,
        changing: bool = False,
    ) -> dict[Answer, NodeSet]:
        """The nodes by their answers. `by_kind` lets one node answer for all that are like it."""
        partition = self._partition(key)
        partition.changing = changing
        if not partition.stale:
            return partition.groups
        stale, hosts = partition.stale & self.ledger.known, self.ledger.hosts
        groups = defaultdict(
            int, {a: nodes & ~partition.stale for a, nodes in partition.groups.items()}
        )
        if by_kind:
            for kind in self.kinds().values():
                if alike := kind & stale:
                    groups[question(hosts[any_member(alike)])] |= alike
        else:
            answers = defaultdict(list)
            for index in members(stale):
                answers[question(hosts[index])].append(index)
            for answer, indices in answers.items():
                groups[answer] |= set_of(indices)
        partition.groups, partition.stale = {a: nodes for a, nodes in groups.items() if nodes}, 0
        return partition.groups

    def kinds(self) -> dict[Hashable, NodeSet]:
        """Nodes whose ads differ only in name and load."""
        return self.ask("kind", self._kind)

    def by_scarcity(self) -> list[NodeSet]:
        """The commonest sort of machine first, and those with GPUs last."""
        hardware = self.ask("hardware", self._hardware, by_kind=True)
        tiers: Counter[tuple[bool, int]] = Counter()
        for (has_gpus, *_), nodes in hardware.items():
            # Sorts whose numbers are within the same power of two count as equally common.
            tiers[has_gpus, -nodes.bit_count().bit_length()] |= nodes
        return [tiers[key] for key in sorted(tiers)]

    def _kind(self, host: LedgerHost) -> Hashable:
        node, policy = host.node, self.policy
        return (
            node.machine,
            repr(node.description),
            ads.traits_of(node, policy),
            ads.pools_of(node, policy),
        )

    def _hardware(self, host: LedgerHost) -> tuple[bool, Hashable]:
        machine = host.node.machine
        assert machine
        gigabytes = round(host.size.memory / 2**30)
        traits = ads.traits_of(host.node, self.policy)
        return machine.gpus > 0, (machine.architecture, machine.cpus, gigabytes, traits)

    def _partition(self, key: Hashable) -> Partition:
        if self._changed:
            for partition in self._partitions.values():
                partition.stale |= self._changed
            self._changed = 0
        # Putting it back at the end keeps the least recently asked question first.
        partition = self._partitions.pop(key) if key in self._partitions else Partition()
        self._partitions[key] = partition
        if len(self._partitions) > MOST_QUESTIONS:
            oldest = self._partitions.pop(next(iter(self._partitions)))
            if oldest.changing:
                self.version = next(_versions)
        return partition


def where(groups: dict[Answer, NodeSet], test: Callable[[Answer], object]) -> NodeSet:
    return union(nodes for answer, nodes in groups.items() if test(answer))
