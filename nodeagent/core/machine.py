"""The one way into the state machine."""

from collections.abc import Callable, Iterator
from typing import Any

from nodeagent.core import events, lease, steps
from nodeagent.core.effects import Effect
from nodeagent.core.state import AgentState
from nodeagent.protocol import messages

HANDLERS: dict[type, Callable[[AgentState, Any, float], Iterator[Effect]]] = {
    messages.Welcome: lease.on_welcome,
    messages.Tickets: lease.on_tickets,
    messages.Renewed: lease.on_renewed,
    messages.WhoAreYou: lease.on_connected,
    messages.Run: steps.on_run,
    messages.Admit: steps.on_admit,
    messages.Grants: steps.on_grants,
    messages.Signal: steps.on_signal,
    messages.SetTimeout: steps.on_set_timeout,
    messages.Sweep: steps.on_sweep,
    messages.Forget: steps.on_forget,
    events.Connected: lease.on_connected,
    events.Disconnected: lease.on_disconnected,
    events.AgentTick: lease.on_tick,
    events.Restarted: steps.on_restarted,
    events.Attached: steps.on_attached,
    messages.LeftRunning: steps.on_left_running,
    events.ProgramEnded: steps.on_program_ended,
    events.ProgramFailed: steps.on_program_failed,
    events.KeeperStarted: steps.on_keeper_started,
    events.KeeperEnded: steps.on_keeper_ended,
    events.Emptied: steps.on_emptied,
    events.Measured: steps.on_measured,
}
# These may have waited in a buffer until the lease ended, and wardens acted on that.
MAY_BE_STALE = (messages.Run, messages.Renewed, messages.Welcome)


def handle(state: AgentState, event: events.Event, now: float) -> list[Effect]:
    """Applies the event to the state. `now` is on the agent's own monotonic clock."""
    effects = list(lease.check(state, now)) if isinstance(event, MAY_BE_STALE) else []
    effects.extend(HANDLERS[type(event)](state, event, now))
    return effects
