"""Keeping in touch with the spooler, and what follows when that fails."""

from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec.structs import replace

from nodeagent.core import steps
from nodeagent.core.effects import Configure, Effect, ExtendLease, Send
from nodeagent.core.events import Connected, Disconnected, Tick
from nodeagent.core.state import State
from nodeagent.protocol.attempt import Fault
from nodeagent.protocol.messages import Heartbeat, Holding, Renewed, Tickets, Welcome, WhoAreYou

BEATS_A_LEASE = 6
HELLO_SECONDS = 2.0
# A restored backup uses old attempts' ids again, so none is refused for ever.
FORGOTTEN_SECONDS = 300
MAX_FORGOTTEN = 20_000


def on_connected(state: State, event: Connected | WhoAreYou, now: float) -> Iterator[Effect]:
    # Every message of a batch may have earned a WhoAreYou of its own.
    if state.welcomed or isinstance(event, Connected) or now >= state.hello_at + 0.1:
        yield from _say_hello(state, now)


def on_disconnected(state: State, event: Disconnected, now: float) -> Iterator[Effect]:
    state.welcomed = False
    yield from ()


def on_welcome(state: State, welcome: Welcome, now: float) -> Iterator[Effect]:
    if welcome != state.settings.welcome:
        state.settings.welcome = welcome
        yield Configure(state.settings)
    if state.welcomed:
        yield from _beat(state, now)  # The lease may have been shortened.
        return
    state.welcomed = True
    yield from _renew(state, state.hello_at, now)
    yield from _beat(state, now)
    for attempt in state.attempts.values():
        yield from steps.report(attempt, now)


def on_tickets(state: State, tickets: Tickets, now: float) -> Iterator[Effect]:
    if tickets != state.settings.tickets:
        state.settings.tickets = tickets
        yield Configure(state.settings)


def on_renewed(state: State, renewed: Renewed, now: float) -> Iterator[Effect]:
    if state.welcomed:
        yield from _renew(state, min(renewed.sent, now), now)


def on_tick(state: State, tick: Tick, now: float) -> Iterator[Effect]:
    yield from check(state, now)  # First: wardens and keepers have acted on a lease that ended.
    if tick.hub_heard and not state.lease_lapsed:
        yield from _renew(state, tick.hub_heard, now)
    beat = state.lease / BEATS_A_LEASE
    if not state.welcomed:
        if now >= state.hello_at + min(HELLO_SECONDS, beat):
            yield from _say_hello(state, now)
    elif now >= state.heartbeat_at + beat:
        yield from _beat(state, now)
        for attempt in state.attempts.values():
            if now >= attempt.reported_at + beat:
                yield from steps.report(attempt, now)
    for attempt in state.attempts.values():
        yield from steps.enforce_deadlines(attempt, now)
    _prune_forgotten(state, now)


def check(state: State, now: float) -> Iterator[Effect]:
    """Ends the lease if it is due. The spooler may be about to run these attempts elsewhere."""
    if state.is_master or state.lease_lapsed or now < state.lease_end:
        return
    state.lease_lapsed, state.welcomed = True, False
    verdict = steps.killed(Fault.LOST, f"{state.node} lost touch with the master")
    for attempt in state.attempts.values():
        if attempt.permit.rerunnable:
            attempt.queued, attempt.lapsed = None, True
            yield from steps.condemn(attempt, verdict)


def _renew(state: State, since: float, now: float) -> Iterator[Effect]:
    end = since + state.lease
    if end > max(now, state.lease_end) or (end > now and state.lease_end > now + state.lease):
        state.lease_end, state.lease_lapsed = end, False
        yield ExtendLease(end)
    elif state.lease_lapsed:
        state.welcomed = False


def _say_hello(state: State, now: float) -> Iterator[Effect]:
    state.welcomed, state.hello_at = False, now
    holdings = tuple(Holding(name, attempt.step) for name, attempt in state.attempts.items())
    yield Send(replace(state.hello, holdings=holdings))


def _beat(state: State, now: float) -> Iterator[Effect]:
    state.heartbeat_at = now
    yield Send(Heartbeat(now, lease=state.lease))


def _prune_forgotten(state: State, now: float) -> None:
    forgotten = state.forgotten
    old = sum(1 for _ in takewhile(lambda at: at < now - FORGOTTEN_SECONDS, forgotten.values()))
    for name in list(islice(forgotten, max(old, len(forgotten) - MAX_FORGOTTEN))):
        del forgotten[name]
