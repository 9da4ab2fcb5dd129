"""What is written down about a job: lines for the accounts, and events for its user log."""

from typing import Any

from msgspec.structs import replace

from spooler.core import elastic
from spooler.core.effects import Effects, SaveLogEvent
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Grant, Record
from spooler.model.job import Job
from spooler.model.task_set import TaskSet
from spooler.model.user_log import LogEventKind, UserLogEvent


def of_attempt(job: Job, attempt: Attempt, now: float) -> Record:
    return replace(
        _of_tasks(job, job.spec.tasks.one(attempt.id.task), now),
        started=attempt.started,
        attempt=attempt.id.ordinal,
        grant=attempt.grant,
        ending=attempt.ending,
        failure=attempt.failure,
        detail=attempt.detail,
        disposition=attempt.disposition,
        usage=sum(attempt.moved_usage.values(), attempt.usage),
        peak_programs=attempt.peak_programs,
        note=attempt.note,
        step_ends=attempt.step_ends,
        leftovers=attempt.leftovers,
        killed=attempt.killed,
        slot_seconds=elastic.slot_seconds(attempt, now),
        job_steps=attempt.job_steps,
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
        success_status=job.spec.job_rules.success_status if job.spec.job_rules else 0,
    )


def log_event(
    state: State,
    job: Job,
    tasks: TaskSet,
    kind: LogEventKind,
    grant: Grant | None = None,
    **details: Any,
) -> Effects:
    """Adds to the user log of a job that keeps one."""
    if job.spec.logged and tasks and state.conventions_of(job).logs(details.get("record")):
        host = grant.nodes[0] if grant and grant.shares else state.site.master
        whose = job.id, job.owner, job.spec.dialect
        yield SaveLogEvent(
            UserLogEvent(*whose, tasks, kind, state.now, host, grant=grant, **details)
        )
