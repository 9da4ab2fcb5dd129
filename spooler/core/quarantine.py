"""Takes jobs that trip a bug out of the core's way, as the state is restored.

The usual handlers may be what fails on such a job, so its stored form is changed directly. Agents
kill a dropped attempt at their next Hello, and it gets no clean-up.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from nodeagent.protocol.attempt import AttemptId
from spooler.core import dependency, machine, outcome, records, tasks
from spooler.core.effects import Act, DropAttempt, Effects, RetireJob, SaveJob, SaveRecord, Write
from spooler.core.records import log_event
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure
from spooler.model.conventions import Conventions
from spooler.model.job import Hold, Job
from spooler.model.site import Site
from spooler.model.snapshot import Snapshot
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.user_log import LogEventKind


class Severity(IntEnum):
    HOLD = 0  # Its attempts go on, but for the one that is named.
    STOP = 1  # It is held, and all its attempts are dropped.
    END = 2


class Measure(NamedTuple):
    severity: Severity
    why: str
    attempt: AttemptId | None = None


def restore(
    site: Site,
    snapshot: Snapshot,
    now: float,
    measures: Mapping[int, Measure],
    conventions: Mapping[str, Conventions],
) -> tuple[State, list[Write | Act]]:
    """Like `machine.restore`. It also gives the writes that make the measures last."""
    chosen = [(job, measures[job.id]) for job in snapshot.jobs if job.id in measures]
    dropped = {job.id: _take_out(snapshot, job, measure, now) for job, measure in chosen}
    snapshot.jobs = [job for job in snapshot.jobs if not job.ended]
    state = machine.restore(site, snapshot, now, conventions)
    return state, [each for job, _ in chosen for each in _record(state, job, dropped[job.id])]


def _take_out(snapshot: Snapshot, job: Job, measure: Measure, now: float) -> list[Attempt]:
    """Gives the attempts that it drops."""
    # The client of an attached job starts it only once, and a claim has nothing to run later.
    ends = measure.severity is Severity.END or bool(job.spec.attached_to or job.spec.lease)
    drops_all = ends or measure.severity is Severity.STOP
    running = [attempt for attempt in snapshot.attempts if attempt.id.job == job.id]
    dropped = {each.id: each for each in running if drops_all or each.id == measure.attempt}
    snapshot.attempts = [attempt for attempt in snapshot.attempts if attempt.id not in dropped]
    job.fault = measure.why
    job.timeline += ((now, f"{'ended' if ends else 'held'} by the spooler: {measure.why}"),)
    for attempt in dropped.values():
        outcome.fail(
            attempt,
            Failure.ERROR,
            measure.why,
            Disposition.END if ends else Disposition.AWAIT_REPAIR,
        )
        if not ends:
            job.waiting |= job.spec.tasks.one(attempt.id.task)
            job.attempts_made[attempt.id.task] = attempt.id.ordinal
    if ends:
        job.ended, job.holds, job.unmet = now, {}, ()
    else:
        started = TaskSet.of((attempt.id.task for attempt in running), job.waiting.step)
        job.holds[Hold.SYSTEM] = job.waiting | started
    return list(dropped.values())


def _record(state: State, job: Job, dropped: list[Attempt]) -> Effects:
    yield from (DropAttempt(attempt.id) for attempt in dropped)
    lines = [records.of_attempt(job, attempt, state.now) for attempt in dropped]
    if job.ended and job.waiting:
        lines.append(records.of_cancelled(job, job.waiting, job.fault, state.now))
    for record in lines:
        yield SaveRecord(record)
        yield from log_event(
            state, job, record.tasks, LogEventKind.ACCOUNTED, record.grant, record=record
        )
    if not job.ended:
        yield SaveJob(job)
        return
    over = job.waiting | TaskSet.of((attempt.id.task for attempt in dropped), job.waiting.step)
    job.waiting, job.failed = NO_TASKS, job.failed + len(over)
    yield RetireJob(job)
    for dependent in dependency.on_progress(state, job, over, True):
        yield from tasks.changed(state, dependent)
