"""A task that only waits for other jobs gives its CPUs back, so that those jobs can run."""

from nodeagent.protocol.attempt import AttemptId
from spooler.core.effects import Effects
from spooler.core.state import Lender, State
from spooler.model import events


def on_waits(state: State, event: events.Waits) -> Effects:
    if state.attempt(event.attempt):
        lender = state.lenders.get(event.attempt, Lender())
        polls = event.calls == 0 and event.attempt.job in state.descendants
        _set(state, event.attempt, Lender(lender.calls + event.calls, lender.polls or polls))
    yield from ()


def on_childless(state: State, job: int) -> None:
    """Whatever its tasks were polling for has ended."""
    for attempt in state.running.get(job, {}).values():
        if lender := state.lenders.get(attempt.id):
            _set(state, attempt.id, Lender(lender.calls))


def _set(state: State, which: AttemptId, lender: Lender) -> None:
    lent, lends = state.lenders.pop(which, None) is not None, lender != Lender()
    if lends:
        state.lenders[which] = lender
    state.demands_due.add(which)
    if lent != lends:
        state.scheduler.lend(state.jobs[which.job], state.running[which.job][which.task], lends)
