"""Keeps the list of an attempt's job steps, and sends a user's signals to them or to the script.

A step ends when its srun's call does. A spooler that was down may have missed that, so after a
restart each step that still runs must say so, or its CPUs go to the job's other steps.
"""

from msgspec.structs import replace

from nodeagent.protocol.messages import Signal
from spooler.core import tasks
from spooler.core.effects import Effects, SaveAttempt, SaveJob, Send
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Attempt, Stage
from spooler.model.job import Recipients
from spooler.model.job_step import KEPT_JOB_STEPS
from spooler.model.refusal import NoSuchJob, Refusal

MAX_SIGNALS = 10_000  # For one job step.
SECONDS_TO_CONFIRM = 30


def on_start(state: State, event: events.StartJobStep) -> Effects:
    if (attempt := state.attempt(event.attempt)) is None:
        raise Refusal(f"job {event.job} has ended; start the step in a job that runs")
    steps = attempt.job_steps
    number = steps[-1].number + 1 if steps else 0
    ended = [step.number for step in steps if step.ended]
    if len(ended) >= KEPT_JOB_STEPS:
        steps = tuple(step for step in steps if step.number != ended[0])
    attempt.job_steps = (*steps, replace(event.step, number=number, started=state.now))
    yield SaveAttempt(attempt)


def on_end(state: State, event: events.EndJobStep) -> Effects:
    if attempt := state.attempt(event.attempt):
        attempt.job_steps = tuple(
            replace(step, ended=state.now, ending=event.ending, signals=())
            if step.number == event.number and step.ending is None
            else step
            for step in attempt.job_steps
        )
        yield from _changed(state, attempt)


def await_confirmation(state: State) -> None:
    for running in state.running.values():
        for attempt in (each for each in running.values() if not each.suspended):
            state.unconfirmed |= {
                (attempt.id, it.number) for it in attempt.job_steps if not it.ended
            }
    if state.unconfirmed:
        state.confirm_by = state.now + SECONDS_TO_CONFIRM
        tasks.set_alarm(state, 0, state.confirm_by)


def on_confirm(state: State, event: events.ConfirmJobStep) -> Effects:
    state.unconfirmed.discard((event.attempt, event.number))
    yield from ()


def end_unconfirmed(state: State) -> Effects:
    while state.unconfirmed and state.now >= state.confirm_by:
        attempt, number = state.unconfirmed.pop()
        yield from on_end(state, events.EndJobStep(attempt.job, None, "", attempt, number, None))


def on_send_signal(state: State, event: events.SendSignal) -> Effects:
    if (job := state.jobs.get(event.job)) is None:
        raise NoSuchJob(event.job)
    for attempt in state.attempts_of(job, event.tasks):
        yield from send(state, attempt, event.signal, event.to, event.step)


def send(
    state: State, attempt: Attempt, signal: int, to: Recipients, only: int | None = None
) -> Effects:
    if attempt.current.stage is not Stage.JOB or attempt.sweeping:
        return
    if to is not Recipients.JOB_STEPS:  # A job step's programs hear of the group's signals too.
        alone = to is Recipients.SCRIPT
        yield Send(attempt.current.host, Signal(attempt.id, attempt.step, signal, alone))
        return
    attempt.job_steps = tuple(
        replace(step, signals=(*step.signals, signal))
        if not step.ended and only in (None, step.number) and len(step.signals) < MAX_SIGNALS
        else step
        for step in attempt.job_steps
    )
    yield from _changed(state, attempt)


def _changed(state: State, attempt: Attempt) -> Effects:
    yield SaveAttempt(attempt)
    yield SaveJob(state.jobs[attempt.id.job])  # The calls of its steps watch the job.
