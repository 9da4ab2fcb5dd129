"""The jobs that a command's operands and `-u` list name."""

from collections.abc import AsyncIterator, Sequence

from spooler.dialects.call import Call
from spooler.dialects.gridengine.selection import Selector, find_jobs, owned_by
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

EVERY_JOB = Selector("*")
ONLY_WHOLE_JOBS = "denied: the selected option works only on jobs and not on tasks"
JOBS_PER_TURN = 500  # Between these, the spooler serves others.


def targets(call: Call, selector: Selector, users: Sequence[str]) -> list[Job]:
    """Without `-u`, a name stands for the caller's own jobs."""
    if not users:
        return find_jobs(call.state, selector, call.user.uid)
    return owned_by(find_jobs(call.state, selector, None), users)


async def in_turns(call: Call, jobs: Sequence[Job]) -> AsyncIterator[Job]:
    """Those that are still live when their turn comes."""
    for count, job in enumerate(jobs, 1):
        if count % JOBS_PER_TURN == 0:
            await call.flush()
        if job.id in call.state.jobs:
            yield job


def chosen_tasks(call: Call, job: Job, selector: Selector) -> TaskSet:
    """Those that have yet to end. Grid Engine calls a plain job's only task 1."""
    unfinished = call.state.unfinished(job)
    if job.spec.array is None and selector.tasks and selector.tasks[0] == 1:
        return unfinished
    return selector.among(unfinished)


def not_found(selector: Selector, users: Sequence[str]) -> str:
    if users:
        return f"The job {selector.text} of user(s) {','.join(users)} does not exist"
    return f'denied: job "{selector.id or selector.text}" does not exist'
