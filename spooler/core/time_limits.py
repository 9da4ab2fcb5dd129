"""Warns a job before its time limit, and asks it to end there, if it has a `kill_wait`.

The step's warden keeps the limit too, that much later. So a job ends even if no spooler runs.
"""

from math import inf

from msgspec.structs import replace

from nodeagent.protocol.messages import SetTimeout
from spooler.core import job_steps, signals, tasks
from spooler.core.effects import Effects, Mail, SaveAttempt, Send
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Attempt, Disposition, Failure, Stage
from spooler.model.job import Job, MailWhen
from spooler.model.refusal import NoSuchJob

SECONDS_BETWEEN_REVIEWS = 1
SECONDS_TO_SET_A_TRAP = 30  # No warning comes sooner after the start, even if it is due.
_MAIL_AT = {50: MailWhen.TIME_LIMIT_50, 80: MailWhen.TIME_LIMIT_80, 90: MailWhen.TIME_LIMIT_90}


def watch(state: State, job: Job, attempt: Attempt) -> None:
    """For an attempt that is new, or whose limit may have changed."""
    if job.spec.kill_wait:
        _review_at(state, _next_time(job, attempt))


def on_extend(state: State, event: events.Extend) -> Effects:
    if (job := state.jobs.get(event.job)) is None:
        raise NoSuchJob(event.job)
    for attempt in state.attempts_of(job):
        if not attempt.failure and (attempt.grant.run_time or inf) < (event.run_time or inf):
            attempt.grant = replace(attempt.grant, run_time=event.run_time)
            attempt.extended = True
            state.scheduler.extend(attempt)
            watch(state, job, attempt)
            yield SaveAttempt(attempt)
            yield from tell_agent(state, attempt)


def tell_agent(state: State, attempt: Attempt) -> Effects:
    """Of an extension. It is safe to repeat, and a step that starts later has the new limit."""
    if attempt.extended and attempt.current.stage is Stage.JOB:
        seconds = attempt.timeout(state.jobs[attempt.id.job].spec)
        yield Send(attempt.current.host, SetTimeout(attempt.id, attempt.step, seconds))


def review(state: State) -> Effects:
    if state.now < state.next_time_limit:
        return
    state.next_time_limit = soonest = inf
    for job in [state.jobs[number] for number in state.running]:
        for attempt in state.attempts_of(job) if job.spec.kill_wait else ():
            yield from _enforce(state, job, attempt)
            soonest = min(soonest, _next_time(job, attempt))
    _review_at(state, max(soonest, state.now + SECONDS_BETWEEN_REVIEWS))


def _enforce(state: State, job: Job, attempt: Attempt) -> Effects:
    if due := [percent for percent, at in _mail_times(job, attempt).items() if at <= state.now]:
        attempt.mailed_at = max(due)
        yield SaveAttempt(attempt)
        yield Mail(job, attempt.id.task, _MAIL_AT[attempt.mailed_at])
    if _end_time(job, attempt) <= state.now:
        why, grace = "it ran past its time limit", job.spec.kill_wait
        yield from signals.end(state, attempt, Failure.TIMEOUT, why, Disposition.END, grace)
    elif (warning := job.spec.time_warning) and _warning_time(job, attempt) <= state.now:
        attempt.warned = True
        yield SaveAttempt(attempt)
        yield from job_steps.send(state, attempt, warning.signal, warning.to)


def _next_time(job: Job, attempt: Attempt) -> float:
    mails = _mail_times(job, attempt).values()
    return min(_warning_time(job, attempt), _end_time(job, attempt), *mails)


def _mail_times(job: Job, attempt: Attempt) -> dict[int, float]:
    limit = _end_time(job, attempt) - attempt.started
    return {
        percent: attempt.started + limit * percent / 100
        for percent, when in _MAIL_AT.items()
        if when in job.spec.mail_on and percent > attempt.mailed_at
    }


def _end_time(job: Job, attempt: Attempt) -> float:
    """A suspension does not count towards the limit, and only the warden knows its length."""
    limit = attempt.time_limit(job.spec)
    over = attempt.failure or attempt.ending or attempt.was_suspended
    return attempt.started + limit if job.spec.kill_wait and limit and not over else inf


def _warning_time(job: Job, attempt: Attempt) -> float:
    if not job.spec.time_warning or attempt.warned:
        return inf
    soonest = attempt.started + min(SECONDS_TO_SET_A_TRAP, attempt.time_limit(job.spec) / 2)
    return max(soonest, _end_time(job, attempt) - job.spec.time_warning.seconds)


def _review_at(state: State, time: float) -> None:
    if time < state.next_time_limit:
        state.next_time_limit = time
        tasks.set_alarm(state, 0, time)
