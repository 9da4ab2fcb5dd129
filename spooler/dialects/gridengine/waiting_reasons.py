"""Why a job waits, for the "scheduling info" of `qstat -j`."""

from collections.abc import Iterator
from typing import NamedTuple

from spooler.core.task_states import having, never_met, waiting_states
from spooler.dialects.call import Call
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.task_state import TaskState

Verdicts = dict[tuple[int, Needs], list[str]]


class SchedulerMessage(NamedTuple):
    number: int  # Grid Engine's, for XML; 0 where it has none.
    text: str


def of_job(call: Call, job: Job, verdicts: Verdicts | None = None) -> Iterator[SchedulerMessage]:
    """With `verdicts`, jobs of one owner and shape share a verdict, which is slow to work out."""
    state = call.state
    found = waiting_states(state, job)
    if having(found, TaskState.ERROR):
        yield SchedulerMessage(32, "Job is in error state")
    if having(found, TaskState.HELD):
        yield SchedulerMessage(33, "Job is in hold state")
    if having(found, TaskState.DEFERRED):
        yield SchedulerMessage(34, "execution time not reached")
    if having(found, TaskState.BLOCKED):
        yield SchedulerMessage(35, "job dropped because of job dependencies")
        if why := never_met(state, job):
            yield SchedulerMessage(0, f"job can never start: {why}")
    if TaskState.WAITING not in found:
        return
    if 0 < job.spec.max_running <= len(state.running.get(job.id, ())):
        yield SchedulerMessage(0, "job dropped because of its limit on tasks that run at once")
    else:
        known, shape = {} if verdicts is None else verdicts, (job.owner.uid, job.spec.needs)
        if shape not in known:
            known[shape] = call.scheduler.explain(job, state.now).lines()
        yield from (SchedulerMessage(0, line) for line in known[shape])
