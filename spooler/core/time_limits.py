"""Warns a job before its time limit, and asks it to end there, if it has a `kill_wait`.

The step's warden keeps the limit too, that much later. So a job ends even if no spooler runs.
"""

from math import inf

from spooler.core import job_steps, signals, tasks
from spooler.core.effects import Effects, SaveAttempt
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure
from spooler.model.job import Job

SECONDS_BETWEEN_REVIEWS = 1
SECONDS_TO_SET_A_TRAP = 30  # No warning comes sooner after the start, even if it is due.


def watch(state: State, job: Job, attempt: Attempt) -> None:
    """For an attempt that is new, or whose limit may have changed."""
    _review_at(state, min(_warning_time(job, attempt), _end_time(job, attempt)))


def review(state: State) -> Effects:
    if state.now < state.next_time_limit:
        return
    state.next_time_limit = soonest = inf
    for job in [state.jobs[number] for number in state.running]:
        for attempt in state.attempts_of(job) if job.spec.kill_wait else ():
            yield from _enforce(state, job, attempt)
            soonest = min(soonest, _warning_time(job, attempt), _end_time(job, attempt))
    _review_at(state, max(soonest, state.now + SECONDS_BETWEEN_REVIEWS))


def _enforce(state: State, job: Job, attempt: Attempt) -> Effects:
    if _end_time(job, attempt) <= state.now:
        why, grace = "it ran past its time limit", job.spec.kill_wait
        yield from signals.end(state, attempt, Failure.TIMEOUT, why, Disposition.END, grace)
    elif (warning := job.spec.time_warning) and _warning_time(job, attempt) <= state.now:
        attempt.warned = True
        yield SaveAttempt(attempt)
        yield from job_steps.send(state, attempt, warning.signal, warning.to)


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
