"""Sorts the nodes by any question, and asks again only those that have changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from spooler.classad import Ad
from spooler.model.policy import Policy
from spooler.schedule import ads
from spooler.schedule.ledger import Host, Ledger
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, members, set_of, union

Answer = TypeVar("Answer", bound=Hashable)
MOST_QUESTIONS = 2048
_editions = count()  # Unique, so that nothing built on one census passes for current in the next.


@dataclass(slots=True)
class Survey:
    groups: dict[Any, NodeSet] = field(default_factory=dict)
    stale: NodeSet = EVERY_NODE
    changing: bool = False  # Its answers depend on the load or the time.


class Census:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self.ledger = ledger
        self.policy = policy
        self.edition = next(
            _editions
        )  # Whatever was built on its answers is good while this stands.
        self._surveys: dict[Hashable, Survey] = {}
        self._ads: dict[int, Ad] = {}
        self._changed: NodeSet = 0

    def node_changed(self, host: Host) -> None:
        self.edition = next(_editions)
        self._changed |= 1 << host.index
        self._ads.pop(host.index, None)

    def time_passed(self) -> None:
        for survey in self._surveys.values():
            if survey.changing:
                survey.stale, survey.changing = EVERY_NODE, False
                self._ads.clear()
                self.edition = next(_editions)

    def ad(self, host: Host) -> Ad:
        if host.index not in self._ads:
            self._ads[host.index] = ads.node_ad(host.node, self.policy)
        return self._ads[host.index]

    def ask(
        self,
        key: Hashable,
        question: Callable[[Host], Answer],
        by_kind: bool = False,
        changing: bool = False,
    ) -> dict[Answer, NodeSet]:
        """The nodes by their answers. `by_kind` lets one node answer for all that are like it."""
        survey = self._survey(key)
        survey.changing = changing
        if not survey.stale:
            return survey.groups
        stale, hosts = survey.stale & self.ledger.known, self.ledger.hosts
        groups = defaultdict(int, {a: nodes & ~survey.stale for a, nodes in survey.groups.items()})
        if by_kind:
            for kind in self.kinds().values():
                if alike := kind & stale:
                    groups[question(hosts[alike.bit_length() - 1])] |= alike
        else:
            answers = defaultdict(list)
            for index in members(stale):
                answers[question(hosts[index])].append(index)
            for answer, indices in answers.items():
                groups[answer] |= set_of(indices)
        survey.groups, survey.stale = {a: nodes for a, nodes in groups.items() if nodes}, 0
        return survey.groups

    def kinds(self) -> dict[Hashable, NodeSet]:
        """Nodes whose ads differ only in name and load."""
        return self.ask("kind", self._kind)

    def by_scarcity(self) -> list[NodeSet]:
        """The commonest sort of machine first, and those with GPUs last."""
        sorts = self.ask("sort", self._sort, by_kind=True)
        tiers: Counter[tuple[bool, int]] = Counter()
        for (has_gpus, *_), nodes in sorts.items():
            tiers[has_gpus, -nodes.bit_count().bit_length()] |= nodes
        return [tiers[key] for key in sorted(tiers)]

    def _kind(self, host: Host) -> Hashable:
        node, policy = host.node, self.policy
        machine = node.hello and node.hello.machine
        return machine, ads.traits_of(node, policy), ads.pools_of(node, policy)

    def _sort(self, host: Host) -> tuple[bool, Hashable]:
        assert host.node.hello
        machine = host.node.hello.machine
        gigabytes = round(host.size.memory / 2**30)
        traits = ads.traits_of(host.node, self.policy)
        return machine.gpus > 0, (machine.architecture, machine.cpus, gigabytes, traits)

    def _survey(self, key: Hashable) -> Survey:
        if self._changed:
            for survey in self._surveys.values():
                survey.stale |= self._changed
            self._changed = 0
        survey = self._surveys.pop(key) if key in self._surveys else Survey()
        self._surveys[key] = survey
        if len(self._surveys) > MOST_QUESTIONS:
            oldest = self._surveys.pop(next(iter(self._surveys)))
            if oldest.changing:
                self.edition = next(_editions)
        return survey


def where(groups: dict[Answer, NodeSet], test: Callable[[Answer], object]) -> NodeSet:
    return union(nodes for answer, nodes in groups.items() if test(answer))
