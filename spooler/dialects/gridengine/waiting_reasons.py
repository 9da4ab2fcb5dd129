"""Why a job waits, for the "scheduling info" of `qstat -j`."""

from collections.abc import Iterator
from typing import NamedTuple

from spooler.core import dependency, tasks
from spooler.core.state import State
from spooler.model.job import Job
from spooler.model.needs import Needs

Verdicts = dict[tuple[int, Needs], list[str]]


class Reason(NamedTuple):
    number: int  # Grid Engine's, for XML; 0 where it has none.
    text: str


def of_job(state: State, job: Job, verdicts: Verdicts | None = None) -> Iterator[Reason]:
    """With `verdicts`, jobs of one owner and shape share a verdict, which is slow to work out."""
    if not job.waiting:
        return
    if job.errors:
        yield Reason(32, "Job is in error state")
    if job.held & job.waiting:
        yield Reason(33, "Job is in hold state")
    if job.spec.not_before > state.now:
        yield Reason(34, "execution time not reached")
    if dependency.blocked(state, job):
        yield Reason(35, "job dropped because of job dependencies")
        if why := dependency.never_met(state, job):
            yield Reason(0, f"job can never start: {why}")
    if not tasks.ready(state, job):
        return
    if 0 < job.spec.max_running <= len(state.running.get(job.id, ())):
        yield Reason(0, "job dropped because of its limit on tasks that run at once")
    else:
        known, shape = {} if verdicts is None else verdicts, (job.owner.uid, job.spec.needs)
        if shape not in known:
            known[shape] = state.scheduler.explain(job, state.now).lines()
        yield from (Reason(0, line) for line in known[shape])
