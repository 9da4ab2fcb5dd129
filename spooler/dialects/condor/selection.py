"""Which jobs a command line names: by cluster, by cluster.proc, by owner and by constraint."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spooler import classad
from spooler.classad import Ad, Expression
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor.ad_text import expression
from spooler.dialects.condor.cluster import Cluster
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.schedule.ads import names_in

_MEASURED = {"remoteusercpu", "remotesyscpu", "memoryusage", "residentsetsize", "imagesize"}
_ID = re.compile(r"(\d{1,18})(?:\.(\d{1,18})?)?", re.ASCII)


class Target(NamedTuple):
    cluster: int | None = None
    proc: int | None = None
    owner: str | None = None

    def among(self, job: Job, tasks: TaskSet) -> TaskSet:
        if self.cluster not in (None, job.id) or self.owner not in (None, job.owner.name):
            return NO_TASKS
        if self.proc is None:
            return tasks
        return tasks.one(self.proc) if self.proc in tasks else NO_TASKS


def target(word: str) -> Target:
    if match := _ID.fullmatch(word):
        return Target(int(match[1]), int(match[2]) if match[2] else None)
    if not re.fullmatch(r"[^\W\d][\w.$@-]*", word):
        raise Refusal(f'"{word}" names no job; write CLUSTER, CLUSTER.PROC or a user')
    return Target(owner=word.partition("@")[0])


def names_usage(words: Iterable[str]) -> bool:
    return any(name in word.lower() for word in words for name in _MEASURED)


def _reads_only(clause: Expression, *names: str) -> bool:
    return names_in(str(clause)) <= set(names)


class Selection:
    """Any one of the targets, and all of the constraints."""

    def __init__(self, targets: Iterable[Target], constraints: Sequence[str], now: float) -> None:
        self.targets = list(targets)
        self.constraints = [expression(text) for text in constraints]
        self._now = now
        # Conditions on these need no proc's whole ad, which is costly to make.
        clauses = [clause for each in self.constraints for clause in classad.clauses(each)]
        self._on_cluster = [c for c in clauses if _reads_only(c, "clusterid", "owner")]
        self._on_proc = [c for c in clauses if _reads_only(c, "clusterid", "owner", "procid")]

    @property
    def clusters(self) -> list[int] | None:
        """None unless it names nothing but clusters and procs."""
        numbers = {each.cluster for each in self.targets}
        return sorted(filter(None, numbers)) if numbers and None not in numbers else None

    def among(self, job: Job, tasks: TaskSet) -> TaskSet:
        if not self._admits(self._on_cluster, job, 0):
            return NO_TASKS
        named = NO_TASKS
        for each in self.targets:
            if part := each.among(job, tasks):
                named |= part
        return named if self.targets else tasks

    def names(self, cluster: int, proc: int) -> bool:
        """By its numbers alone."""
        fitting = (t.cluster in (None, cluster) and t.proc in (None, proc) for t in self.targets)
        return not self.targets or any(fitting)

    def accepts(self, ad: Ad) -> bool:
        return all(classad.holds(each, ad, now=self._now) for each in self.constraints)

    def may_accept(self, job: Job, task: int) -> bool:
        return self._admits(self._on_proc, job, task)

    def _admits(self, clauses: list[Expression], job: Job, task: int) -> bool:
        if not clauses:
            return True
        ad = Ad({"ClusterId": job.id, "Owner": job.owner.name, "ProcId": task})
        return all(classad.holds(clause, ad) for clause in clauses)

    async def live(self, call: Call, measures: bool = False) -> list[tuple[Cluster, TaskSet]]:
        """The clusters that have some of the procs in the queue, and those procs."""
        jobs, numbers = call.state.jobs, self.clusters
        found, looked, used = [], 0, {}
        if measures or any(_MEASURED & names_in(str(each)) for each in self.constraints):
            running = (jobs[number] for number in call.state.running)
            used = await call.usage(job for job in running if self.among(job, job.spec.tasks))
        async for part in pacing.slices(call, list(jobs) if numbers is None else numbers, 500):
            for job in filter(None, map(jobs.get, part)):
                if not self.among(job, job.spec.tasks):
                    continue
                cluster = Cluster(call, job, used)
                tasks = self.among(job, cluster.procs)
                if self.constraints:
                    kept = []
                    for task in tasks:
                        if self.may_accept(job, task) and self.accepts(cluster.ad(task)):
                            kept.append(task)
                        if (looked := looked + 1) % pacing.PARAGRAPHS == 0:
                            await call.flush()
                    tasks = TaskSet.of(kept, tasks.step)
                if tasks:
                    found.append((cluster, tasks))
        return found
