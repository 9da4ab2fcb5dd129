"""Keeping in touch with the spooler, and what follows when that fails.

Once a node's lease has ended, no process of any job runs there, so the spooler can safely report
those jobs as ended or run them elsewhere. Moved programs are killed. A step is killed or paused,
and a paused one goes on when the spooler renews the lease. Wardens and keepers watch the lease
themselves (tree_lease_left in the C), so all this holds while the agent is dead.
"""

from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec.structs import replace

from nodeagent.core import steps
from nodeagent.core.effects import ApplySettings, Effect, ExtendLease, Remember, SendToSpooler
from nodeagent.core.events import AgentTick, Connected, Disconnected
from nodeagent.core.state import AgentState
from nodeagent.protocol.attempt import Fault
from nodeagent.protocol.messages import Heartbeat, Holding, Renewed, Tickets, Welcome, WhoAreYou

BEATS_A_LEASE = 6
HELLO_SECONDS = 2.0
# A restored backup uses old attempts' ids again, so none is refused for ever.
FORGOTTEN_SECONDS = 300
MAX_FORGOTTEN = 20_000


def on_connected(state: AgentState, event: Connected | WhoAreYou, now: float) -> Iterator[Effect]:
    # Every message of a batch may have earned a WhoAreYou of its own.
    if state.welcomed or isinstance(event, Connected) or now >= state.hello_at + 0.1:
        yield from _say_hello(state, now)


def on_disconnected(state: AgentState, event: Disconnected, now: float) -> Iterator[Effect]:
    state.welcomed = False
    yield from ()


def on_welcome(state: AgentState, welcome: Welcome, now: float) -> Iterator[Effect]:
    if welcome != state.settings.welcome:
        state.settings.welcome = welcome
        yield ApplySettings(state.settings)
    if state.welcomed:
        yield from _beat(state, now)  # The lease may have been shortened.
        return
    state.welcomed = True
    yield from _renew(state, state.hello_at, now)
    yield from _beat(state, now)
    for attempt in state.attempts.values():
        yield from steps.report(attempt, now)


def on_tickets(state: AgentState, tickets: Tickets, now: float) -> Iterator[Effect]:
    if tickets != state.settings.tickets:
        state.settings.tickets = tickets
        yield ApplySettings(state.settings)


def on_renewed(state: AgentState, renewed: Renewed, now: float) -> Iterator[Effect]:
    if state.welcomed:
        yield from _renew(state, min(renewed.sent, now), now)


def on_tick(state: AgentState, tick: AgentTick, now: float) -> Iterator[Effect]:
    yield from check(state, now)  # Wardens and keepers have acted on an ended lease already.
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
    for attempt in () if state.lease_lapsed else state.attempts.values():
        yield from steps.enforce_deadlines(attempt, now)
    _prune_forgotten(state, now)


def check(state: AgentState, now: float) -> Iterator[Effect]:
    """Ends the lease if it is due. The spooler may be about to run these attempts elsewhere."""
    if state.is_master or state.lease_lapsed or now < state.lease_end:
        return
    state.lease_lapsed, state.welcomed = True, False
    kill_reason = steps.killed(Fault.LOST, f"{state.node} lost touch with the master")
    for attempt in state.attempts.values():
        if not (attempt.running and state.pauses(attempt.permit)):
            attempt.queued, attempt.lapsed = None, True
            yield from steps.kill_step(attempt, kill_reason)


def _renew(state: AgentState, since: float, now: float) -> Iterator[Effect]:
    end = since + state.lease
    if end > max(now, state.lease_end) or (end > now and state.lease_end > now + state.lease):
        for attempt in state.attempts.values() if state.lease_lapsed else ():
            if attempt.running:  # The pause does not count against its time limit.
                attempt.running.timeout_at += now - state.lease_end
                yield Remember(attempt)
        state.lease_end, state.lease_lapsed = end, False
        yield ExtendLease(end)
    elif state.lease_lapsed:
        state.welcomed = False


def _say_hello(state: AgentState, now: float) -> Iterator[Effect]:
    state.welcomed, state.hello_at = False, now
    holdings = tuple(Holding(name, attempt.step) for name, attempt in state.attempts.items())
    yield SendToSpooler(replace(state.hello, holdings=holdings))


def _beat(state: AgentState, now: float) -> Iterator[Effect]:
    state.heartbeat_at = now
    yield SendToSpooler(Heartbeat(now, lease=state.lease))


def _prune_forgotten(state: AgentState, now: float) -> None:
    forgotten = state.forgotten
    old = sum(1 for _ in takewhile(lambda at: at < now - FORGOTTEN_SECONDS, forgotten.values()))
    for name in list(islice(forgotten, max(old, len(forgotten) - MAX_FORGOTTEN))):
        del forgotten[name]
