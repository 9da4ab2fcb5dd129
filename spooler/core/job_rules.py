"""Applies a job's own rules to an attempt that is over, and keeps the reasons for its holds."""

from msgspec.structs import replace

from spooler.core import outcome
from spooler.core.effects import Effects
from spooler.core.records import log_event
from spooler.core.state import State
from spooler.core.task_states import attempt_state
from spooler.model.attempt import Attempt, Disposition, Failure, Record
from spooler.model.conventions import RuleAction, RuleDecision
from spooler.model.job import Job
from spooler.model.job_rules import HoldReason, LastRun
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.user_log import LogEventKind
from spooler.schedule.requests import over_caps

_KEPT = (Failure.PROGRAM, Failure.TIMEOUT, Failure.MEMORY)


def judge(state: State, job: Job, attempt: Attempt) -> HoldReason | None:
    """May change the attempt's disposition. Gives the reason if that is to wait for a person."""
    job_rules, task = job.spec.job_rules, attempt.id.task
    if job_rules is None:
        return None
    tasks, conventions = job.spec.tasks.one(task), state.conventions_of(job)
    exited = attempt.ending and not attempt.failure
    if attempt.failure in _KEPT:
        attempt.disposition = Disposition.AWAIT_REPAIR
    elif exited and (job_rules.end_on_exit or job_rules.hold_on_exit.when):
        job.exits[task] = job.exits.get(task, 0) + 1
        match conventions.after_exit(job, attempt, attempt_state(job, attempt), state.now):
            case RuleDecision(RuleAction.HOLD, why, code, subcode):
                outcome.fail(attempt, Failure.ERROR, why, Disposition.AWAIT_REPAIR)
                return HoldReason(tasks, state.now, why, code, subcode)
            case RuleDecision(RuleAction.REQUEUE, why):
                outcome.fail(attempt, Failure.REQUEUED, why, Disposition.RUN_AGAIN)
    if attempt.disposition is not Disposition.AWAIT_REPAIR or attempt.failure is None:
        return None
    return HoldReason(tasks, state.now, attempt.detail, *conventions.hold_codes(attempt))


def note_run(state: State, job: Job, attempt: Attempt, record: Record) -> None:
    """For a task that waits again. Its request may depend on how its runs went."""
    if job.spec.job_rules:
        task, before = attempt.id.task, job.last_runs.get(attempt.id.task)
        peak = max(record.usage.peak_memory, before.peak_memory if before else 0)
        job.last_runs[task] = LastRun(peak, attempt.ending)
        needs = state.conventions_of(job).next_needs(job, task, state.now)
        if needs != job.spec.needs_of(task) and not any(over_caps(needs, state.site)):
            job.spec = job.spec.with_part(record.tasks, needs)


def _count_hold(job: Job, tasks: TaskSet) -> None:
    counts = {1: tasks}
    for times, held in sorted(job.times_held.items()):
        counts[1] -= held
        counts[times] = counts.get(times, NO_TASKS) | (held - tasks)
        counts[times + 1] = held & tasks
    job.times_held = {times: held for times, held in counts.items() if held}


def hold_for(state: State, job: Job, reason: HoldReason) -> Effects:
    _count_hold(job, reason.tasks)
    forget_reasons(job, reason.tasks)
    last = job.hold_reasons[-1] if job.hold_reasons else None
    if last and replace(last, tasks=reason.tasks, time=reason.time) == reason:
        both = replace(reason, tasks=last.tasks | reason.tasks)
        job.hold_reasons = (*job.hold_reasons[:-1], both)
    else:
        job.hold_reasons += (reason,)
    yield from log_event(state, job, reason.tasks, LogEventKind.HELD, reason=reason)


def forget_reasons(job: Job, tasks: TaskSet) -> None:
    if job.hold_reasons:
        left = (replace(reason, tasks=reason.tasks - tasks) for reason in job.hold_reasons)
        job.hold_reasons = tuple(reason for reason in left if reason.tasks)
