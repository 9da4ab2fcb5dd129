"""A job in one line's worth of facts."""

from collections.abc import Collection

from spooler.core.state import State
from spooler.core.task_states import states
from spooler.model.attempt import Failure, Record
from spooler.model.job import Job
from spooler.model.summary import JobInfo, JobState
from spooler.model.task_state import TaskState
from spooler.store.history import StoredHistory

# A job's state is the first of these that all of its tasks have.
_OBSTACLES = {
    TaskState.STUCK: JobState.STUCK,
    TaskState.HELD: JobState.HELD,
    TaskState.BLOCKED: JobState.BLOCKED,
}


def summary(state: State, history: StoredHistory, job: Job) -> JobInfo:
    attempts = state.attempts_of(job)
    failure = history.first_failure(job) if job.ended else None
    tasks, waiting = len(job.spec.tasks), len(job.waiting)
    return JobInfo(
        id=job.id,
        name=job.spec.name,
        owner=job.owner.name,
        state=_ended_state(failure) if job.ended else _live_state(states(state, job)),
        tasks=tasks,
        waiting=waiting,
        running=len(attempts),
        succeeded=tasks - waiting - len(attempts) - job.failed,
        failed=job.failed,
        slots=sum(attempt.grant.slots for attempt in attempts)
        if attempts
        else job.spec.needs.min_slots,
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


def _live_state(found: Collection[TaskState]) -> JobState:
    if running := [each for each in found if TaskState.RUNNING in each]:
        suspended = all(TaskState.SUSPENDED in each for each in running)
        return JobState.SUSPENDED if suspended else JobState.RUNNING
    if any(TaskState.ERROR in each for each in found):
        return JobState.ERROR
    shared = (name for flag, name in _OBSTACLES.items() if all(flag in each for each in found))
    return next(shared, JobState.WAITING)
