"""What people ask of jobs: submit, alter, cancel, hold, suspend and the rest."""

from msgspec.structs import replace

from spooler.core import dependency, job_rules, outcome, records, signals, tasks, time_limits
from spooler.core.effects import Effects, SaveAttempt, SaveJob, SaveRecord
from spooler.core.records import log_event
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Disposition, Failure
from spooler.model.job import Hold, Job
from spooler.model.job_rules import HoldReason
from spooler.model.refusal import NoSuchJob, Refusal
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.user_log import LogEventKind

MAX_DEPTH = 1000


def on_submit(state: State, event: events.Submit) -> Effects:
    spec, limit = event.spec, state.site.jobs_per_user
    if state.jobs_of[event.owner.uid] >= limit:
        raise Refusal(f"{event.owner.name} has {limit:,} jobs, the limit; use an array, or wait")
    number = state.last_job + 1 + (len(spec.tasks) if spec.tasks_have_ids else 0)
    job = Job(number, event.owner, event.group, state.now, spec, waiting=spec.tasks)
    if parent := state.jobs.get(event.parent):
        if parent.bars_children:
            raise Refusal(f"job {parent.id} is being cancelled with its tree; it submits no more")
        job.holds_children = parent.holds_children
        # A chain of jobs that each submit the next may go on for ever; its root is kept.
        job.ancestors = (*parent.ancestors[:1], *parent.ancestors[1:][2 - MAX_DEPTH :], parent.id)
    job.origin = event.origin
    if held := spec.tasks if job.holds_children or event.held else spec.held:
        job.holds[Hold.USER] = held
    if spec.held:
        why = "submitted on hold at user's request"
        code = state.conventions_of(job).submission_hold_code
        job.hold_reasons = (HoldReason(held, state.now, why, code),)
    dependency.check(state, job, spec, event.histories)
    dependency.bind(state, job, event.histories)
    state.last_job = job.id
    tasks.enter(state, job)
    yield from log_event(state, job, spec.tasks, LogEventKind.SUBMITTED)
    if spec.immediate:
        state.immediate.add(job.id)
    yield from tasks.changed(state, job)


def on_rule_tree(state: State, event: events.RuleTree) -> Effects:
    job = _job(state, event.job)
    job.holds_children, job.bars_children = event.held, job.bars_children or event.cancelled
    yield from tasks.changed(state, job)


def on_adopt(state: State, event: events.Adopt) -> Effects:
    if attempt := state.attempt(event.attempt):
        attempt.adopted |= {event.child}
        yield SaveAttempt(attempt)


def on_alter(state: State, event: events.Alter) -> Effects:
    job = _job(state, event.job)
    if event.spec.array != job.spec.array:
        raise Refusal(f"the tasks of job {job.id} cannot change; delete some, or submit it again")
    old = job.spec.dependencies, job.spec.any_dependency
    rebinds = (event.spec.dependencies, event.spec.any_dependency) != old
    if rebinds:
        dependency.check(state, job, event.spec, event.histories)
    tasks.forget_name(state, job)
    job.spec = event.spec
    state.named[job.owner.uid, job.spec.name].add(job.id)
    if rebinds:
        dependency.bind(state, job, event.histories)
    tasks.set_alarm(state, job.id, job.spec.not_before)
    for attempt in state.attempts_of(job):
        time_limits.watch(state, job, attempt)
    tasks.add_to_timeline(state, job, f"altered by {event.by}")
    yield from tasks.changed(state, job)


def on_cancel(state: State, event: events.Cancel) -> Effects:
    job, why = _job(state, event.job), event.reason or f"cancelled by {event.by}"
    running = state.attempts_of(job, event.tasks)
    _record_request(state, job, event, "cancelled")
    yield SaveJob(job)
    yield from cancel_waiting(state, job, _chosen(job.waiting, event), why)
    for attempt in running:
        grace = 0 if event.force else signals.notice(state, attempt)
        yield from signals.end(state, attempt, Failure.CANCELLED, why, Disposition.END, grace)


def cancel_waiting(state: State, job: Job, cancelled: TaskSet, why: str) -> Effects:
    if not cancelled:
        return
    job.waiting -= cancelled
    job.errors = {task: error for task, error in job.errors.items() if task not in cancelled}
    job.interrupted = frozenset(task for task in job.interrupted if task not in cancelled)
    job.attempts_made = {task: n for task, n in job.attempts_made.items() if task not in cancelled}
    record = records.of_cancelled(job, cancelled, why, state.now)
    yield SaveRecord(record)
    yield from log_event(state, job, cancelled, LogEventKind.ACCOUNTED, record=record)
    yield from tasks.progressed(state, job, cancelled, failed=True)


def on_set_hold(state: State, event: events.SetHold) -> Effects:
    job = _job(state, event.job)
    if held := _chosen(state.unfinished(job), event):
        job.holds[event.hold] = job.holds.get(event.hold, NO_TASKS) | held
    _record_request(state, job, event, "held")
    yield from tasks.changed(state, job)


def on_stop(state: State, event: events.Stop) -> Effects:
    job = _job(state, event.job)
    if not (held := _chosen(state.unfinished(job), event)):
        return
    for attempt in state.attempts_of(job, held):
        if not attempt.failure:
            yield from log_event(
                state, job, held.one(attempt.id.task), LogEventKind.STOPPED, attempt.grant
            )
        why, grace = event.reason.text, signals.notice(state, attempt)
        yield from signals.end(state, attempt, Failure.HELD, why, Disposition.RUN_AGAIN, grace)
    if job.id in state.jobs:  # A claim has ended by now.
        yield from job_rules.hold_for(state, job, replace(event.reason, tasks=held, time=state.now))
        yield from on_set_hold(state, events.SetHold(job.id, event.tasks, event.by))


def on_release_hold(state: State, event: events.ReleaseHold) -> Effects:
    job = _job(state, event.job)
    held = job.holds.pop(event.hold, NO_TASKS)
    if rest := held - _chosen(held, event):
        job.holds[event.hold] = rest
    freed = held - rest
    if freed and event.hold is Hold.SYSTEM:
        job.fault = ""
        if job.spec.job_rules and job.spec.job_rules.periodic:
            state.periodic.add(job.id)
    if event.reason:
        freed |= _chosen(TaskSet.of(job.errors, job.waiting.step), event)
        job.errors = {task: error for task, error in job.errors.items() if task not in freed}
    yield from _freed(state, job, freed, event.reason or f"released by {event.by}")
    _record_request(state, job, event, "released")
    yield from tasks.changed(state, job)


def on_suspend(state: State, event: events.Suspend) -> Effects:
    job = _job(state, event.job)
    for attempt in state.attempts_of(job, event.tasks):
        yield from signals.suspend(state, attempt)
    _record_request(state, job, event, "suspended")
    yield from tasks.changed(state, job)


def on_resume(state: State, event: events.Resume) -> Effects:
    job = _job(state, event.job)
    for attempt in state.attempts_of(job, event.tasks):
        yield from signals.resume(state, attempt)
    _record_request(state, job, event, "resumed")
    yield from tasks.changed(state, job)


def on_requeue(state: State, event: events.Requeue) -> Effects:
    job, why = _job(state, event.job), f"requeued by {event.by}"
    for attempt in state.attempts_of(job, event.tasks):
        grace = job.spec.kill_wait
        if attempt.failure is Failure.TIMEOUT and grace:  # Its script may ask this on its TERM.
            outcome.fail(attempt, Failure.REQUEUED, why, Disposition.RUN_AGAIN)
        yield from signals.end(state, attempt, Failure.REQUEUED, why, Disposition.RUN_AGAIN, grace)


def on_clear_error(state: State, event: events.ClearError) -> Effects:
    job = _job(state, event.job)
    chosen = _chosen(TaskSet.of(job.errors, job.waiting.step), event)
    job.errors = {task: error for task, error in job.errors.items() if task not in chosen}
    yield from _freed(state, job, chosen, f"error cleared by {event.by}")
    _record_request(state, job, event, "error cleared")
    yield from tasks.changed(state, job)


def _freed(state: State, job: Job, freed: TaskSet, why: str) -> Effects:
    job_rules.forget_reasons(job, freed)
    yield from log_event(state, job, freed, LogEventKind.RELEASED, text=why)


def on_publish(state: State, event: events.Publish) -> Effects:
    job = _job(state, event.job)
    job.published = event.counts
    yield from tasks.changed(state, job)


def _job(state: State, number: int) -> Job:
    if number not in state.jobs:
        raise NoSuchJob(number)
    return state.jobs[number]


def _chosen(among: TaskSet, event: events.TaskEvent) -> TaskSet:
    return among if event.tasks is None else among.overlapping(event.tasks)


def _record_request(state: State, job: Job, event: events.TaskEvent, what: str) -> None:
    some = f" (tasks {str(event.tasks)[:60]})" if event.tasks and job.spec.array else ""
    tasks.add_to_timeline(state, job, f"{what} by {event.by}{some}")
