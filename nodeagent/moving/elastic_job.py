"""The hub's account of one elastic attempt: its program grants, and who uses or waits for them."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from nodeagent.moving.messages import Ask, Place, ProgramId
from nodeagent.moving.node_chooser import PipeEnd
from nodeagent.protocol.attempt import Need, Permit, ProgramGrant, Share
from nodeagent.protocol.messages import Demand, Grants

Parent = tuple[
    str, int
]  # A heavy program's host and pid. It lends its slot to one child at a time.


def parent_of(program: ProgramId, ask: Ask) -> Parent | None:
    """If its slot would do for the program."""
    return (program.origin, ask.lender) if ask.lender and not ask.need else None


@dataclass(eq=False, slots=True)
class Waiting:
    question: Place
    stated: Need  # What it will have in the end.
    need: Need  # What it waits for: with the memory that was learned, or without a CPU.
    since: float
    ends: Sequence[PipeEnd]
    parent: Parent | None = None
    heeds_learned: bool = True


@dataclass(eq=False, slots=True)
class Running:
    node: str
    key: bytes  # What its peak memory is remembered under.
    need: Need
    ends: Sequence[PipeEnd]
    grants: list[ProgramGrant] = field(default_factory=list)  # None for a borrower.
    shares: tuple[Share, ...] = ()  # What it was told that it has.
    parent: Parent | None = None  # If it has that one's slot.
    since: float = inf  # If this agent started it.
    claims: int = 0  # The grant that an earlier agent gave it, until it has that back.
    cores: int = 0  # As its node has measured them.
    idle_since: float = inf
    computes: bool = False
    # Its ghost is gone or out of reach. By this time its node has surely ended it.
    doubted_until: float = inf

    @property
    def spare_cpus(self) -> int:
        held = sum(grant.need.cpus for grant in self.grants) + bool(self.parent)
        return held - max(self.need.cpus, self.cores)

    def lacks(self) -> Iterator[tuple[Need, int]]:
        """What it uses beyond its grants, and so is owed on its node."""
        held = [grant.need for grant in self.grants]
        if self.need.spreads:
            return
        if self.spare_cpus < 0:
            yield Need(nodes=(self.node,)), -self.spare_cpus
        if (memory := self.need.memory - sum(each.memory for each in held)) > 0:
            yield Need(0, memory, nodes=(self.node,), learned=True), 1


@dataclass(eq=False, slots=True)
class ElasticJob:
    permit: Permit
    news: Grants  # The spooler's last word.
    told: Demand  # And ours.
    seen: int = 0  # The highest number of any grant so far.

    # Each grant is free, reserved or returned, or else a running program has it.
    grants: dict[int, ProgramGrant] = field(default_factory=dict)
    free: dict[int, float] = field(default_factory=dict)  # Since when.
    # Until when they are kept for programs that an earlier agent may have started on them.
    reserved: dict[int, float] = field(default_factory=dict)
    returned: set[int] = field(default_factory=set)  # Until the spooler shows that it knows.

    waiting: OrderedDict[ProgramId, Waiting] = field(default_factory=OrderedDict)
    queues: dict[Need, OrderedDict[ProgramId, Waiting]] = field(default_factory=dict)
    running: dict[ProgramId, Running] = field(default_factory=dict)
    owed: dict[ProgramId, Running] = field(default_factory=dict)  # Those that lack something.
    lingering: dict[ProgramId, str] = field(default_factory=dict)  # Their descendants' nodes.
    avoided: set[str] = field(default_factory=set)  # Nodes that the hub could not reach.

    waiting_at: dict[PipeEnd, OrderedDict[ProgramId, Waiting]] = field(default_factory=dict)
    running_at: dict[PipeEnd, set[ProgramId]] = field(default_factory=dict)
    # The ends where programs wait and none runs, while one runs at the pipe's other end.
    unserved_ends: dict[PipeEnd, None] = field(default_factory=dict)

    children: dict[Parent, OrderedDict[ProgramId, Waiting]] = field(
        default_factory=dict
    )  # Waiting.
    lent: set[Parent] = field(default_factory=set)
    child_asked_at: dict[str, float] = field(default_factory=dict)  # By node.

    calm_since: float = 0  # When a program last started or ended.
    loans: int = 0  # Of CPUs to end a stall. Each program's end takes one off.
    longest_runs: dict[bytes, float] = field(default_factory=dict)  # Of those that computed.
    review_at: float = inf
    told_at: float = 0

    def enqueue(self, program: ProgramId, waiting: Waiting) -> None:
        self.waiting[program] = waiting
        self.queues.setdefault(waiting.need, OrderedDict())[program] = waiting
        if waiting.parent:
            self.children.setdefault(waiting.parent, OrderedDict())[program] = waiting
        for end in waiting.ends:
            self.waiting_at.setdefault(end, OrderedDict())[program] = waiting
            self._check_pipe(end)

    def dequeue(self, program: ProgramId) -> None:
        if waiting := self.waiting.pop(program, None):
            self._leave_queue(program, waiting.need)
            if waiting.parent:
                del self.children[waiting.parent][program]
                if not self.children[waiting.parent]:
                    del self.children[waiting.parent]
            for end in waiting.ends:
                del self.waiting_at[end][program]
                if not self.waiting_at[end]:
                    del self.waiting_at[end]
                self._check_pipe(end)

    def requeue(self, waiting: Waiting, need: Need) -> None:
        if need != waiting.need:
            program = waiting.question.program
            self._leave_queue(program, waiting.need)
            waiting.need = need
            self.queues.setdefault(need, OrderedDict())[program] = waiting

    def enter(self, program: ProgramId, running: Running) -> None:
        self.running[program] = running
        if running.parent:
            self.lent.add(running.parent)
        self.recount(program)
        for end in running.ends:
            self.running_at.setdefault(end, set()).add(program)
            self._check_pipe(end)

    def leave(self, program: ProgramId) -> list[ProgramGrant]:
        """Returns the grants that it had."""
        running = self.running.pop(program)
        self.owed.pop(program, None)
        if running.parent:
            self.lent.remove(running.parent)
        for end in running.ends:
            self.running_at[end].discard(program)
            if not self.running_at[end]:
                del self.running_at[end]
            self._check_pipe(end)
        return running.grants

    def recount(self, program: ProgramId) -> None:
        running = self.running[program]
        if running.doubted_until == inf and any(running.lacks()):
            self.owed[program] = running
        else:
            self.owed.pop(program, None)

    def take(self, number: int) -> ProgramGrant:
        self.free.pop(number, None)
        self.reserved.pop(number, None)
        return self.grants[number]

    def give_back(self, number: int) -> None:
        self.take(number)
        del self.grants[number]
        self.returned.add(number)

    def heads(self) -> list[Waiting]:
        """Those whose partners run, and then the first of each queue, the oldest first."""
        firsts = (next(iter(queue.values())) for queue in self.queues.values())
        return [*self.joined(), *sorted(firsts, key=lambda each: each.since)]

    def joined(self) -> list[Waiting]:
        """The programs for which a running one may be waiting at a pipe."""
        return [next(iter(self.waiting_at[end].values())) for end in self.unserved_ends]

    def heirs(self) -> list[Waiting]:
        """The first waiting child of each parent whose slot is unused."""
        return [_first(queue) for each, queue in self.children.items() if each not in self.lent]

    def partners(self, waiting: Waiting) -> list[str]:
        """The nodes of the programs at the far ends of its pipes."""
        far = (self.running_at.get(_far(end), ()) for end in waiting.ends)
        return [self.running[min(each, key=str)].node for each in far if each]

    def wanted(self) -> tuple[tuple[Need, int], ...]:
        """What running programs are owed comes first, and then what has waited longest."""
        wanted: Counter[Need] = Counter()
        for running in self.owed.values():
            wanted.update(dict(running.lacks()))
        for need, queue in sorted(self.queues.items(), key=lambda each: _first(each[1]).since):
            wanted[need] += len(queue)
        return tuple(wanted.items())

    def _leave_queue(self, program: ProgramId, need: Need) -> None:
        del self.queues[need][program]
        if not self.queues[need]:
            del self.queues[need]

    def _check_pipe(self, end: PipeEnd) -> None:
        for each in (end, _far(end)):
            served = each in self.running_at or _far(each) not in self.running_at
            if each in self.waiting_at and not served:
                self.unserved_ends[each] = None
            else:
                self.unserved_ends.pop(each, None)


def serves(grant: ProgramGrant, need: Need) -> bool:
    """Learned figures differ from program to program, so a larger one will do for a smaller."""
    given = grant.need
    if given == need:
        return True
    alike = (given.cpus, given.gpus, given.spreads) == (need.cpus, need.gpus, need.spreads)
    roomy = given.memory == need.memory or (given.learned and given.memory > need.memory)
    return alike and roomy and (not need.nodes or grant.node in need.nodes)


def without_cpus(need: Need) -> Need:
    return replace(need, cpus=0, spreads=False)


def _first(queue: OrderedDict[ProgramId, Waiting]) -> Waiting:
    return next(iter(queue.values()))


def _far(end: PipeEnd) -> PipeEnd:
    return PipeEnd(end.host, end.inode, not end.writes)
