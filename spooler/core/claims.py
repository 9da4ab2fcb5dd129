"""A claim is a job that runs nothing: its grant is held for as long as its lease is renewed."""

from nodeagent.protocol.attempt import Ending
from spooler.core import site, steps
from spooler.core.effects import Effects, SaveAttempt
from spooler.core.nodes import named
from spooler.core.outcome import node_changed
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Attempt, Stage
from spooler.model.description import traits
from spooler.model.refusal import Refusal


def on_renew(state: State, event: events.RenewClaim) -> Effects:
    attempt = _granted(state, event.job)
    steps.renew(state, attempt)
    yield SaveAttempt(attempt)


def on_release(state: State, event: events.ReleaseClaim) -> Effects:
    yield from steps.ended(state, _granted(state, event.job), Ending())


def on_describe(state: State, event: events.Describe) -> Effects:
    node = named(state, event.node)
    node.description = event.description
    known = state.site.described
    if any(type(known.get(name)) is not type(it) for name, it in traits(node.description).items()):
        site.overlay(state)
    yield from node_changed(state, node)


def _granted(state: State, job: int) -> Attempt:
    for attempt in state.running.get(job, {}).values():
        if attempt.current.stage is Stage.CLAIM:
            return attempt
    raise Refusal(f"job {job} is not a claim that holds nodes; `bpspool why {job}` tells its story")
