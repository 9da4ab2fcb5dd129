"""Who holds what: the one account of slots, memory, GPUs and all that is counted site-wide."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId, Share
from spooler.model.attempt import Attempt, Failure
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.schedule.node_sets import Gauge, NodeSet


class Room(NamedTuple):
    """Amounts on one node, as one queue sees them."""

    slots: int = 0
    memory: int = 0
    gpus: int = 0
    queue_slots: int = 0

    def plus(self, other: "Room") -> "Room":
        return Room(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])

    def minus(self, other: "Room") -> "Room":
        return Room(self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3] - other[3])

    def positive(self, same_queue: bool = True) -> "Room":
        return Room(max(0, self[0]), max(0, self[1]), max(0, self[2]), max(0, self[3]) * same_queue)


class Tally(NamedTuple):
    """Something that is counted over the whole site."""

    kind: str  # "consumable", "environment", "user" or "group".
    name: str

    @property
    def counts_slots(self) -> bool:
        return self.kind != "consumable"


@dataclass(slots=True, eq=False)
class Holding:
    job: Job
    attempt: Attempt
    tallies: dict[Tally, int]
    hosts: tuple["Host", ...] = ()
    deadline: float = inf
    lent: bool = False
    evicted: bool = False

    @property
    def leaving(self) -> bool:
        """A restart of the spooler forgets `evicted`, but the attempt still knows."""
        return self.evicted or self.attempt.failure is Failure.PREEMPTED

    def room(self, share: Share, queue: str) -> Room:
        """What its end would give back."""
        slots = 0 if self.lent else len(share.slots)
        in_queue = slots if queue == self.attempt.grant.queue else 0
        return Room(slots, share.memory, len(share.gpus), in_queue)


@dataclass(slots=True, eq=False)
class Host:
    """A node's page in the ledger."""

    index: int
    node: Node
    size: Room = field(default_factory=Room)
    slots_used: int = 0
    memory_used: int = 0
    gpus_used: set[int] = field(default_factory=set)
    queue_used: dict[str, int] = field(default_factory=dict)
    shares: dict[Holding, Share] = field(default_factory=dict)

    def free(self, queue: str, queue_slots: int) -> Room:
        return Room(
            self.size.slots - self.slots_used,
            self.size.memory - self.memory_used,
            self.size.gpus - len(self.gpus_used),
            queue_slots - self.queue_used.get(queue, 0),
        )

    def free_slot_numbers(self) -> list[int]:
        busy = {n for held, share in self.shares.items() if not held.lent for n in share.slots}
        return [number for number in range(self.size.slots) if number not in busy]

    def free_gpu_numbers(self) -> list[int]:
        return [number for number in range(self.size.gpus) if number not in self.gpus_used]


class Ledger:
    def __init__(self) -> None:
        self.hosts: list[Host] = []  # A removed node keeps its place, in case its name returns.
        self.named: dict[str, Host] = {}
        self.known: NodeSet = 0
        self.holdings: dict[AttemptId, Holding] = {}
        self.by_job: dict[int, set[Holding]] = {}
        self.counts: Counter[Tally] = Counter()
        self.parked: Counter[Tally] = Counter()  # The part that waiting parents keep.
        self.evicted: Counter[Tally] = Counter()  # The part that is on its way out.
        self.slots, self.memory, self.gpus = Gauge(), Gauge(), Gauge()  # What is free.
        self.busy = Gauge()  # Slots in use.
        self.busy_in: defaultdict[str, Gauge] = defaultdict(Gauge)  # By queue.

    def host(self, name: str) -> Host:
        if name not in self.named:
            self.named[name] = Host(len(self.hosts), Node(name, 0, "", "", b""))
            self.hosts.append(self.named[name])
        return self.named[name]

    def enter_node(self, node: Node, memory: int) -> Host:
        host = self.host(node.name)
        host.node, host.size = node, Room()
        if node.hello:
            host.size = Room(node.slots, memory, node.hello.machine.gpus)
        self._know(host, host.size.slots > 0)
        return host

    def remove_node(self, name: str) -> Host:
        return self.enter_node(Node(name, 0, "", "", b""), 0)

    def add(self, holding: Holding) -> None:
        attempt = holding.attempt
        holding.hosts = tuple(self.host(share.node) for share in attempt.grant.shares)
        if attempt.grant.run_time:
            holding.deadline = attempt.started + attempt.grant.run_time
        self.holdings[attempt.id] = holding
        self.by_job.setdefault(holding.job.id, set()).add(holding)
        self._book(holding, 1)

    def remove(self, holding: Holding) -> None:
        del self.holdings[holding.attempt.id]
        self.by_job[holding.job.id].remove(holding)
        if not self.by_job[holding.job.id]:
            del self.by_job[holding.job.id]
        if holding.evicted:
            self.evicted.subtract(holding.tallies)
        self._book(holding, -1)

    def evict(self, holding: Holding) -> None:
        holding.evicted = True
        self.evicted.update(holding.tallies)

    def lend(self, holding: Holding, lent: bool) -> None:
        self._book(holding, -1)
        holding.lent = lent
        self._book(holding, 1)

    def recount(self, holding: Holding, tallies: dict[Tally, int]) -> None:
        self.remove(holding)
        holding.tallies = tallies
        self.add(holding)
        if holding.evicted:
            self.evict(holding)

    def _book(self, holding: Holding, sign: int) -> None:
        grant = holding.attempt.grant
        for tally, amount in holding.tallies.items():
            if not (holding.lent and tally.counts_slots):
                self.counts[tally] += sign * amount
                if holding.lent:
                    self.parked[tally] += sign * amount
        for host, share in zip(holding.hosts, grant.shares, strict=True):
            slots = 0 if holding.lent else sign * len(share.slots)
            host.slots_used += slots
            host.queue_used[grant.queue] = host.queue_used.get(grant.queue, 0) + slots
            self.busy_in[grant.queue].set(host.index, host.queue_used[grant.queue])
            host.memory_used += sign * share.memory
            if sign > 0:
                host.shares[holding] = share
                host.gpus_used.update(share.gpus)
            else:
                del host.shares[holding]
                host.gpus_used.difference_update(share.gpus)
            self._measure(host)

    def _know(self, host: Host, known: bool) -> None:
        bit = 1 << host.index
        self.known = self.known | bit if known else self.known & ~bit
        self._measure(host)

    def _measure(self, host: Host) -> None:
        self.slots.set(host.index, host.size.slots - host.slots_used)
        self.memory.set(host.index, host.size.memory - host.memory_used)
        self.gpus.set(host.index, host.size.gpus - len(host.gpus_used))
        self.busy.set(host.index, host.slots_used)
