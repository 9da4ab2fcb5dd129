"""Queue instances, each a queue on one node, and the flags that choose among them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct

from nodeagent.protocol.attempt import User
from spooler.core.read_only import ReadOnlyState, SchedulerQueries
from spooler.dialects.call import Call
from spooler.dialects.gridengine import resources, values
from spooler.dialects.gridengine.flags import failure, listed
from spooler.dialects.options import Option, by_name
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.node import Node, grid_engine_arch
from spooler.model.site import Queue
from spooler.schedule.access import MatchKey
from spooler.schedule.ads import named_by
from spooler.schedule.queues import requested_hosts

FILTERS = by_name(
    Option("-l", "resource_list", "only queues that offer these resources"),
    Option("-pe", "pe_list...", "only queues with one of these parallel environments"),
    Option("-q", "queue_list...", "only these queues: QUEUE, QUEUE@HOST or a pattern"),
    Option("-qs", "a|c|d|o|s|u|A|C|D|E|S", "only queues in one of these states"),
    Option("-U", "user_list...", "only queues that admit one of these users"),
)


class Instance(Struct, frozen=True):
    queue: Queue
    node: Node
    slots: int
    used: int

    @property
    def name(self) -> str:
        return f"{self.queue.name}@{self.node.name}"

    @property
    def qtype(self) -> str:
        return "BIP" if self.queue.environments else "BI"

    @property
    def occupancy(self) -> str:
        return f"0/{self.used}/{self.slots}"

    @property
    def load(self) -> float | None:
        return float(self.node.heartbeat.load) if self.node.up else None

    @property
    def cpus(self) -> int:
        return max(1, self.node.hello.machine.cpus) if self.node.hello else 1

    @property
    def arch(self) -> str:
        return grid_engine_arch(self.node.hello.machine.architecture) if self.node.hello else ""

    @property
    def disabled(self) -> bool:
        return self.queue.name in self.node.disabled

    @property
    def suspended(self) -> bool:
        return self.queue.name in self.node.suspended

    @property
    def in_error(self) -> bool:
        return self.queue.name in self.node.errors

    @property
    def states(self) -> str:
        down = not self.node.up
        holds = {
            "a": down,
            "d": self.disabled or self.node.drained,
            "u": down,
            "E": self.in_error,
            "s": self.suspended,
        }
        return "".join(letter for letter, state in holds.items() if state)

    def explained(self, letters: str) -> Iterator[str]:
        """Why it is in these states. Grid Engine has no letter to ask why a node is drained."""
        if "a" in letters and not self.node.up:
            yield f"error: the agent of {self.node.name} does not answer"
        if letters and self.node.drained:
            yield f"host {self.node.name} is drained: {self.node.drained}"
        if "E" in letters and self.in_error:
            job, _, cause = self.node.errors[self.queue.name].partition(": ")
            yield (
                f"queue {self.queue.name} marked QERROR as result of {job}'s failure "
                f"at host {self.node.name}"
            )
            yield cause


class QueueFilter(Struct, frozen=True):
    queues: Sequence[str] = ()
    resources: str = ""
    environments: Sequence[str] = ()
    states: str = ""
    users: Sequence[str] = ()

    @classmethod
    def of(cls, given: Mapping[str, list[str]]) -> "QueueFilter":
        states = "".join(listed(given.get("-qs", ())))
        if wrong := states.strip(FILTERS["-qs"].values):
            raise failure(f"error: unknown queue state '{wrong[0]}'", "try d, s, u or E")
        return cls(
            listed(given.get("-q", ())),
            ",".join(given.get("-l", ())),
            listed(given.get("-pe", ())),
            states,
            listed(given.get("-U", ())),
        )

    def __bool__(self) -> bool:
        return self.narrows_jobs or bool(self.states)

    @property
    def narrows_jobs(self) -> bool:
        """Whether a waiting job is left out if none of the chosen queues suits it."""
        return bool(self.queues or self.resources or self.environments or self.users)

    def names_nothing(self, call: Call) -> bool:
        queues = call.state.site.queues.values()
        return bool(self.queues) and not any(requested_hosts(q, tuple(self.queues)) for q in queues)

    def select(self, call: Call) -> list[Instance]:
        """In Grid Engine's order: by sequence number, queue and host."""
        tests = list(self._tests(call))
        return [each for each in all_instances(call.scheduler) if all(test(each) for test in tests)]

    def _tests(self, call: Call) -> Iterator[Callable[[Instance], object]]:
        site = call.state.site
        if self.queues:
            patterns = tuple(self.queues)
            yield lambda each: named_by(
                each.node.name, map(site.expand, requested_hosts(each.queue, patterns))
            )
        if self.states:
            yield lambda each: set(self.states) & set(each.states)
        if self.environments:
            names = {n for n in site.environments for p in self.environments if fnmatchcase(n, p)}
            if not names:
                raise failure("error: no such parallel environment", "`qconf -spl` lists them")
            yield lambda each: names.intersection(each.queue.environments)
        if self.users:
            keys = [_match_key(call, name) for name in self.users]
            yield lambda each: any(
                one.may_use(each.queue, site) and one.may_use(site.host(each.node.name), site)
                for one in keys
            )
        if self.resources:
            yield _offers(call, self.resources)


def all_instances(scheduler: SchedulerQueries) -> list[Instance]:
    found = [
        Instance(queue, node, slots, scheduler.slots_used(node.name, queue.name))
        for queue, node, slots in scheduler.queue_instances()
        if node.slots
    ]
    return sorted(found, key=lambda each: (each.queue.order, each.queue.name, each.node.name))


def execution_hosts(state: ReadOnlyState) -> list[Node]:
    return [node for _, node in sorted(state.nodes.items()) if node.slots]


def could_run(scheduler: SchedulerQueries, instances: list[Instance]) -> Callable[[Job], bool]:
    """Tests whether a job suits any of these instances."""
    places = {(each.queue.name, each.node.name) for each in instances}

    @cache
    def suits(owner: User, group: str, needs: Needs) -> bool:
        return not places.isdisjoint(scheduler.suitable(owner, group, needs))

    return lambda job: suits(job.owner, job.group, job.spec.needs)


def _match_key(call: Call, name: str) -> MatchKey:
    """Only the caller's groups are known, so another user counts by name."""
    if name == call.user.name:
        return MatchKey(call.user, call.group, Needs())
    return MatchKey(User(name, -1, -1), name[1:] if name.startswith("@") else "", Needs())


def _offers(call: Call, text: str) -> Callable[[Instance], bool]:
    """Raises a Rejection for a request that makes no sense."""
    site, others, free_slots = call.state.site, [], 0.0
    for name, value in values.resource_list(text):
        resource = resources.find_complex(site, name)
        if resource.use is resources.ResourceUse.SLOTS:
            free_slots = resources.amount(resource, value)
        else:
            others.append((name, value))
    needs = resources.needs_of(site, tuple(others))
    places = set(call.scheduler.suitable(call.user, call.group, needs))
    return lambda each: (
        (each.queue.name, each.node.name) in places and max(0, each.slots - each.used) >= free_slots
    )
