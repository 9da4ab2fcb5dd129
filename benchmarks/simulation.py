"""Plays the core's part for the real scheduler, with simulated nodes, jobs and time."""

import heapq
from collections.abc import Callable, Iterable
from math import inf
from typing import Any

import msgspec

from nodeagent.protocol.attempt import AttemptId, User
from nodeagent.protocol.messages import Hello, Machine
from spooler.model.attempt import Attempt, Failure, Grant
from spooler.model.job import Job, JobSpec, Placement
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.policy import Policy
from spooler.model.site import ParallelEnvironment, Queue, Site
from spooler.model.task_set import ONLY_TASK
from spooler.schedule.scheduler import Scheduler
from spooler.schedule.scheduling_pass import EvictAttempts, StartTask

MB, GB = 2**20, 2**30
TICK = 15
GROUPS = {"lab": 50, "office": 60}
USERS = {
    "ann": User("ann", 1000, 1000, (50,)),
    "bob": User("bob", 1001, 1001, (50,)),
    "cat": User("cat", 1002, 1002, (60,)),
    "dan": User("dan", 1003, 1003),
}
RULES = {"smp": "$pe_slots", "mpi": "$fill_up", "spread": "$round_robin"}


def site_with(
    policy: dict[str, Any] | None = None,
    queues: Iterable[Queue] = (),
    environments: Iterable[ParallelEnvironment] = (),
    **fields: Any,
) -> Site:
    offered = {name: ParallelEnvironment(name, allocation=rule) for name, rule in RULES.items()}
    offered |= {each.name: each for each in environments}
    return Site(
        "master",
        {queue.name: queue for queue in queues or [Queue("all.q", environments=tuple(offered))]},
        offered,
        policy=msgspec.convert(policy or {}, Policy),
        group_ids=GROUPS,
        **fields,
    )


class Simulation:
    def __init__(self, nodes: int = 0, slots: int = 4, memory: int = 16 * GB, **site: Any) -> None:
        self.scheduler = Scheduler(site_with(**site))
        self.now = 1000.0
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[int, Job] = {}
        self.ready: dict[int, int] = {}
        self.lasts: dict[int, Callable[[], float]] = {}
        self.started: dict[int, float] = {}  # When each job's first task did.
        self.running: dict[AttemptId, Attempt] = {}
        self.history: list[Attempt] = []
        self.evicted: list[AttemptId] = []
        self.endings: list[tuple[float, AttemptId]] = []
        for number in range(nodes):
            self.add_node(f"n{number}", slots, memory)

    def add_node(
        self, name: str, slots: int = 4, memory: int = 16 * GB, gpus: int = 0, uid: int = 0
    ) -> None:
        hello = Hello("epoch", "1", uid, "/", Machine(slots, slots, memory, "x86_64", gpus), ())
        self.nodes[name] = Node(name, len(self.nodes), "", "", b"", hello)
        self.change(name, up=True, connected=True)

    def change(self, name: str, **fields: object) -> None:
        for field, value in fields.items():
            setattr(self.nodes[name], field, value)
        self.scheduler.node_changed(self.nodes[name])

    def submit(
        self,
        slots: int = 1,
        *,
        user: str = "ann",
        tasks: int = 1,
        lasts: float | Callable[[], float] = inf,
        priority: int = 0,
        parent: int = 0,
        rerunnable: bool | None = None,
        **needs: Any,
    ) -> int:
        wanted = Needs(**{"min_slots": slots, "max_slots": slots, **needs})
        spec = JobSpec("job", "simulated", wanted, priority=priority, rerunnable=rerunnable)
        job = Job(len(self.jobs) + 1, USERS[user], user, self.now, spec, ONLY_TASK)
        if parent:
            job.ancestors = (*self.jobs[parent].ancestors, parent)
        self.jobs[job.id] = job
        self.lasts[job.id] = lasts if callable(lasts) else lambda: lasts
        self.offer(job.id, tasks)
        return job.id

    def offer(self, job: int, ready: int) -> None:
        self.ready[job] = ready
        self.scheduler.offer(self.jobs[job], ready, len(self.jobs[job].ancestors))

    def decide(self) -> list[int]:
        """The jobs that start."""
        started = []
        for decision in self.scheduler.decide(self.now):
            if isinstance(decision, StartTask):
                self.start(decision.job, decision.grant)
                started.append(decision.job)
                continue
            assert isinstance(decision, EvictAttempts)
            for victim in decision.attempts:
                self.running[victim].failure = Failure.PREEMPTED
                self.evicted.append(victim)
                heapq.heappush(self.endings, (self.now + decision.grace, victim))
        return started

    def start(self, job: int, grant: Grant) -> None:
        assert self.ready[job] > 0
        which = AttemptId(job, len(self.history) + 1, 1)
        attempt = self.running[which] = Attempt(which, grant, Placement.AUTO, True, self.now, ())
        self.history.append(attempt)
        self.started.setdefault(job, self.now)
        self.scheduler.occupy(self.jobs[job], attempt)
        self.offer(job, self.ready[job] - 1)
        heapq.heappush(self.endings, (self.now + self.lasts[job](), which))

    def end(self, which: AttemptId) -> None:
        attempt = self.running.pop(which)
        self.scheduler.release(self.jobs[which.job], attempt, self.now)
        if attempt.failure:
            self.offer(which.job, self.ready[which.job] + 1)

    def finish(self, job: int) -> list[int]:
        self.end(self.attempt(job).id)
        return self.decide()

    def run(self, seconds: float) -> None:
        """As in the spooler, a decision follows each ending, and each tick."""
        until = self.now + seconds
        self.decide()
        while self.now < until:
            self.now = min(until, self.now + TICK, self.endings[0][0] if self.endings else inf)
            while self.endings and self.endings[0][0] <= self.now:
                if (which := heapq.heappop(self.endings)[1]) in self.running:
                    self.end(which)
                    self.decide()
            self.decide()

    def lend(self, job: int, lent: bool = True) -> None:
        self.scheduler.lend(self.jobs[job], self.attempt(job), lent)

    def attempt(self, job: int) -> Attempt:
        return next(attempt for which, attempt in self.running.items() if which.job == job)

    def layout(self, job: int) -> dict[str, int]:
        return {share.node: len(share.slots) for share in self.attempt(job).grant.shares}

    def slots_of(self, user: str) -> int:
        mine = (a for a in self.running.values() if self.jobs[a.id.job].owner.name == user)
        return sum(attempt.grant.slots for attempt in mine)

    def why(self, job: int) -> str:
        return "\n".join(self.scheduler.explain(self.jobs[job], self.now).lines())
