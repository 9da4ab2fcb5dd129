"""A job in one line's worth of facts."""

from spooler.core import dependency
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Record
from spooler.model.job import Job
from spooler.model.summary import JobInfo, JobState
from spooler.store.history import StoredHistory


def summary(state: State, history: StoredHistory, job: Job) -> JobInfo:
    attempts = state.attempts_of(job)
    failure = history.first_failure(job) if job.ended else None
    tasks, waiting = len(job.spec.tasks), len(job.waiting)
    return JobInfo(
        id=job.id,
        name=job.spec.name,
        owner=job.owner.name,
        state=_ended_state(failure) if job.ended else _live_state(state, job, attempts),
        tasks=tasks,
        waiting=waiting,
        running=len(attempts),
        succeeded=tasks - waiting - len(attempts) - job.failed,
        failed=job.failed,
        slots=sum(attempt.grant.slots for attempt in attempts) or job.spec.needs.min_slots,
        nodes=tuple(dict.fromkeys(node for attempt in attempts for node in attempt.grant.nodes)),
        submitted=job.submitted,
        started=job.started or None,
        ended=job.ended or None,
        status=(failure.status or 1 if failure else 0) if job.ended else None,
        parent=job.parent or None,
    )


def _ended_state(failure: Record | None) -> JobState:
    if failure is None:
        return JobState.SUCCEEDED
    return JobState.CANCELLED if failure.failure is Failure.CANCELLED else JobState.FAILED


def _live_state(state: State, job: Job, attempts: list[Attempt]) -> JobState:
    if attempts:
        return JobState.SUSPENDED if all(each.suspended for each in attempts) else JobState.RUNNING
    if job.errors:
        return JobState.ERROR
    if job.doomed and not job.waiting - job.doomed:
        return JobState.STUCK
    if job.holds and not job.waiting - job.held:
        return JobState.HELD
    if job.unmet and not job.waiting - dependency.blocked(state, job):
        return JobState.BLOCKED
    return JobState.WAITING
