"""Lines for the accounts."""

from msgspec.structs import replace

from spooler.model.attempt import Attempt, Failure, Record
from spooler.model.job import Job
from spooler.model.task_set import TaskSet


def of_attempt(job: Job, attempt: Attempt, now: float) -> Record:
    return replace(
        _of_tasks(job, job.spec.tasks.one(attempt.id.task), now),
        started=attempt.started,
        attempt=attempt.id.number,
        grant=attempt.grant,
        ending=attempt.ending,
        failure=attempt.failure,
        detail=attempt.detail,
        fate=attempt.fate,
        usage=sum(attempt.moved_usage.values(), attempt.usage),
        peak_programs=attempt.peak_programs,
        note=attempt.note,
        step_ends=attempt.step_ends,
    )


def of_cancelled(job: Job, tasks: TaskSet, why: str, now: float) -> Record:
    return replace(_of_tasks(job, tasks, now), failure=Failure.CANCELLED, detail=why)


def _of_tasks(job: Job, tasks: TaskSet, now: float) -> Record:
    return Record(
        job=job.id,
        tasks=tasks,
        is_array=job.spec.array is not None,
        name=job.spec.name,
        owner=job.owner.name,
        group=job.group,
        submitted=job.submitted,
        ended=now,
        project=job.spec.needs.project,
        account=job.spec.account,
        priority=job.spec.priority,
        success_status=job.spec.conduct.success_status if job.spec.conduct else 0,
    )
