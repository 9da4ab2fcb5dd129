"""Who holds what: the one account of slots, memory, GPUs and all that is counted site-wide."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId, Share
from spooler.model.attempt import Attempt, Failure, Grant
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.schedule.node_sets import NodesByAmount, NodeSet

BookingKey = AttemptId | tuple[AttemptId, int]


class Resources(NamedTuple):
    """Amounts on one node, as one queue sees them."""

    slots: int = 0
    memory: int = 0
    gpus: int = 0
    queue_slots: int = 0

    def plus(self, other: "Resources") -> "Resources":
        return Resources(
            self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3]
        )

    def minus(self, other: "Resources") -> "Resources":
        return Resources(
            self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3] - other[3]
        )

    def positive(self, same_queue: bool = True) -> "Resources":
        """With nothing below 0. Another queue's slots do not count against this one's."""
        return Resources(
            max(0, self[0]), max(0, self[1]), max(0, self[2]), max(0, self[3]) * same_queue
        )


class Tally(NamedTuple):
    """Something that is counted over the whole site."""

    # "consumable", "environment", "user" or "group"; or, for a quota or a node's own consumable,
    # "slots" or "amount".
    kind: str
    name: str

    @property
    def counts_slots(self) -> bool:
        return self.kind not in ("consumable", "amount")


@dataclass(slots=True, eq=False)
class Booking:
    """What one running attempt holds, or an elastic one holds for one of its programs."""

    job: Job
    attempt: Attempt
    grant: Grant
    started: float
    tallies: dict[Tally, int]
    number: int = 0  # Of a program's grant.
    hosts: tuple["LedgerHost", ...] = ()
    deadline: float = inf  # When its run time limit ends it.
    lent: bool = False  # It waits for other jobs, and its slots count as free meanwhile.
    evicted: bool = False

    @property
    def key(self) -> "BookingKey":
        return (self.attempt.id, self.number) if self.number else self.attempt.id

    @property
    def leaving(self) -> bool:
        """A restart of the spooler forgets `evicted`, but the attempt still knows."""
        return self.evicted or self.attempt.failure is Failure.PREEMPTED

    def resources(self, share: Share, queue: str) -> Resources:
        """What its end would give back."""
        slots = 0 if self.lent else len(share.slots)
        in_queue = slots if queue == self.grant.queue else 0
        if slots and self.grant.exclusive:
            slots = next(host.size.slots for host in self.hosts if host.node.name == share.node)
        return Resources(slots, share.memory, len(share.gpus), in_queue)


@dataclass(slots=True, eq=False)
class LedgerHost:
    """A node's size, and what is booked on it."""

    index: int  # Its bit in a NodeSet.
    node: Node
    size: Resources = field(default_factory=Resources)
    slots_used: int = 0
    memory_used: int = 0
    gpus_used: set[int] = field(default_factory=set)
    queue_used: dict[str, int] = field(default_factory=dict)
    shares: dict[Booking, Share] = field(default_factory=dict)
    exclusive: int = 0  # The bookings that keep all others away.

    @property
    def slots_free(self) -> int:
        return 0 if self.exclusive else self.size.slots - self.slots_used

    def free(self, queue: str, queue_slots: int) -> Resources:
        return Resources(
            self.slots_free,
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
        self.hosts: list[
            LedgerHost
        ] = []  # A removed node keeps its place, in case its name returns.
        self.named: dict[str, LedgerHost] = {}
        self.known: NodeSet = 0  # The nodes that have slots, whether or not they are up.
        self.bookings: dict[BookingKey, Booking] = {}
        self.by_attempt: dict[AttemptId, dict[int, Booking]] = {}  # Only those of programs.
        self.by_job: dict[int, set[Booking]] = {}
        self.counts: Counter[Tally] = Counter()
        self.kept_by_parents: Counter[Tally] = Counter()  # The part that waiting parents keep.
        self.evicted: Counter[Tally] = Counter()  # The part that is on its way out.
        self.slots, self.memory, self.gpus = (
            NodesByAmount(),
            NodesByAmount(),
            NodesByAmount(),
        )  # What is free.
        self.busy = NodesByAmount()  # Slots in use.
        self.busy_in: defaultdict[str, NodesByAmount] = defaultdict(NodesByAmount)  # By queue.

    def host(self, name: str) -> LedgerHost:
        if name not in self.named:
            self.named[name] = LedgerHost(len(self.hosts), Node(name, 0, "", "", b""))
            self.hosts.append(self.named[name])
        return self.named[name]

    def enter_node(self, node: Node, memory: int, gpus: int | None = None) -> LedgerHost:
        host = self.host(node.name)
        host.node, host.size = node, Resources()
        if machine := node.machine:
            gpus = machine.gpus if gpus is None else gpus
            host.size = Resources(node.slots, memory, gpus)
        self._know(host, host.size.slots > 0)
        return host

    def remove_node(self, name: str) -> LedgerHost:
        return self.enter_node(Node(name, 0, "", "", b""), 0)

    def add(self, booking: Booking) -> None:
        attempt = booking.attempt
        booking.hosts = tuple(self.host(share.node) for share in booking.grant.shares)
        booking.deadline = attempt.started + (attempt.grant.run_time or inf)
        self.bookings[booking.key] = booking
        if booking.number:
            self.by_attempt.setdefault(attempt.id, {})[booking.number] = booking
        self.by_job.setdefault(booking.job.id, set()).add(booking)
        self._book(booking, 1)

    def remove(self, booking: Booking) -> None:
        del self.bookings[booking.key]
        if booking.number:
            del self.by_attempt[booking.attempt.id][booking.number]
            if not self.by_attempt[booking.attempt.id]:
                del self.by_attempt[booking.attempt.id]
        self.by_job[booking.job.id].remove(booking)
        if not self.by_job[booking.job.id]:
            del self.by_job[booking.job.id]
        if booking.evicted:
            self.evicted.subtract(booking.tallies)
        self._book(booking, -1)

    def extend(self, attempt: Attempt) -> None:
        for booking in self.by_job.get(attempt.id.job, ()):
            if booking.attempt.id == attempt.id:
                booking.deadline = attempt.started + (attempt.grant.run_time or inf)

    def evict(self, booking: Booking) -> None:
        booking.evicted = True
        self.evicted.update(booking.tallies)

    def lend(self, booking: Booking, lent: bool) -> None:
        self._book(booking, -1)
        booking.lent = lent
        self._book(booking, 1)

    def recount(self, booking: Booking, tallies: dict[Tally, int]) -> None:
        self.remove(booking)
        booking.tallies = tallies
        self.add(booking)
        if booking.evicted:
            self.evict(booking)

    def _book(self, booking: Booking, sign: int) -> None:
        grant = booking.grant
        for tally, amount in booking.tallies.items():
            if not (booking.lent and tally.counts_slots):
                self.counts[tally] += sign * amount
                if booking.lent:
                    self.kept_by_parents[tally] += sign * amount
        for host, share in zip(booking.hosts, grant.shares, strict=True):
            slots = 0 if booking.lent else sign * len(share.slots)
            host.slots_used += slots
            host.exclusive += sign * (grant.exclusive and not booking.lent)
            host.queue_used[grant.queue] = host.queue_used.get(grant.queue, 0) + slots
            self.busy_in[grant.queue].set(host.index, host.queue_used[grant.queue])
            host.memory_used += sign * share.memory
            if sign > 0:
                host.shares[booking] = share
                host.gpus_used.update(share.gpus)
            else:
                del host.shares[booking]
                host.gpus_used.difference_update(share.gpus)
            self._measure(host)

    def _know(self, host: LedgerHost, known: bool) -> None:
        bit = 1 << host.index
        self.known = self.known | bit if known else self.known & ~bit
        self._measure(host)

    def _measure(self, host: LedgerHost) -> None:
        self.slots.set(host.index, host.slots_free)
        self.memory.set(host.index, host.size.memory - host.memory_used)
        self.gpus.set(host.index, host.size.gpus - len(host.gpus_used))
        self.busy.set(host.index, host.slots_used)
