"""Job ids as Slurm writes them: 12, 12_3, 12_[3-5], 12.0, and the id of an array's own task."""

import re
from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.dialects.slurm import values
from spooler.model.job import Job
from spooler.model.task_set import NO_TASKS, TaskSet

MIN_JOB_AGE = 300  # Seconds for which squeue and scontrol know a job that has ended.
_ID = re.compile(r"(\d{1,18})(?:_(\d+|\*|\[[^\]]*\]))?(?:\.(\d{1,9}|batch|extern))?", re.ASCII)


class Target(NamedTuple):
    job: Job
    tasks: TaskSet | None  # None for all.
    step: str  # Empty for the job itself.


def split_ids(text: str) -> list[str]:
    return re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", text)


def find(call: Call, text: str) -> Target | None:
    """None if there is no such job or task. Raises a ValueError for text that is no id."""
    if not (found := _ID.fullmatch(text)):
        raise ValueError(text)
    number, step = int(found[1]), found[3] or ""
    indices = values.ranges(re.sub(r"%\d+", "", found[2])) if found[2] not in (None, "*") else []
    if not (job := call.state.jobs.get(number) or call.history.job(number)):
        return None if indices else _task_with_id(call, number, step)
    if not indices:
        return Target(job, None, step)
    tasks = NO_TASKS
    for part in indices if job.spec.array else ():
        if chosen := job.spec.tasks.select(part.start, part[-1], part.step):
            tasks |= chosen
    return Target(job, tasks, step) if tasks else None


def is_remembered(call: Call, job: Job) -> bool:
    return not job.ended or call.state.now - job.ended < MIN_JOB_AGE


def own_id(job: Job, task: int) -> int:
    """The task's $SLURM_JOB_ID."""
    return task_id(job.id, job.spec.tasks, task) if job.spec.tasks_have_ids else job.id


def task_id(job: int, tasks: TaskSet, task: int) -> int:
    return (
        job
        - sum(stop - max(start, task) for start, stop in tasks.runs if stop > task) // tasks.step
    )


def _task_with_id(call: Call, number: int, step: str) -> Target | None:
    live = next((job for job in call.state.jobs.values() if job.id > number), None)
    for job in filter(None, (live, call.history.job_above(number))):
        tasks, before = job.spec.tasks, number - (job.id - len(job.spec.tasks))
        for start, stop in tasks.runs if job.spec.tasks_have_ids and before >= 0 else ():
            if (task := start + before * tasks.step) < stop:
                return Target(job, tasks.one(task), step)
            before -= (stop - start) // tasks.step
    return None
