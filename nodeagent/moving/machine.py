"""The one way into the handlers, and the way of messages between a host's own three parts."""

from collections import deque
from collections.abc import Callable
from typing import Any

from nodeagent.moving import (
    direct,
    elastic,
    events,
    keepers,
    killing,
    messages,
    pids,
    placement,
    program,
    recovery,
    retrying,
)
from nodeagent.moving.events import HUB, MovingEffect, MovingEvent, Tell
from nodeagent.moving.messages import Abilities, BetweenAgents, ForNode, ForOrigin
from nodeagent.moving.node_chooser import NodeChooser
from nodeagent.moving.state import Effects, MovingState

Handlers = dict[type, Callable[[MovingState, Any], Effects]]


def new_state(host: str, is_hub: bool, lease: float, now: float) -> MovingState:
    state = MovingState(host, is_hub, lease, started=now, linked=is_hub)
    if is_hub:
        state.nodes[host] = Abilities()
    return state


def handle(state: MovingState, event: MovingEvent, now: float) -> list[MovingEffect]:
    """Applies the event, and all that this host tells itself because of it."""
    state.now = now
    effects: list[MovingEffect] = []
    pending = deque(_EVENTS[type(event)](state, event))
    while pending:
        match effect := pending.popleft():
            case Tell(host, ForOrigin() as report) if state.is_hub and host == HUB:
                # It keeps its turn: an origin ignores a report that its connection's end overtakes.
                pending.extendleft(reversed(list(_at_hub(state, state.host, report))))
            case Tell(host, message) if state.is_hub and host == HUB:
                pending += _at_hub(state, state.host, message)
            case Tell(host, message) if host == state.host:
                pending += _from_hub(state, message)
            case Tell(_, messages.Place() as question) if not state.linked:
                pending += recovery.on_unsent(state, question)
            case _:
                effects.append(effect)
    return effects


def _on_received(state: MovingState, event: events.Received) -> Effects:
    if state.is_hub:
        return _at_hub(state, event.host, event.message)
    return _from_hub(state, event.message)


def _at_hub(state: MovingState, sender: str, message: BetweenAgents) -> Effects:
    """A node speaks only for its own ghosts and keepers."""
    match message:
        case messages.Place() if message.program.origin == sender:
            yield from placement.on_place(state, message)
        case messages.FreeSlot() if message.program.origin == sender:
            yield from placement.on_free_slot(state, message)
            yield from elastic.on_free_slot(state, message)
        case messages.Finished() if message.program.origin == sender:
            yield from elastic.on_finished(state, message)
        case messages.KeeperGone() if message.node == sender:
            yield from elastic.on_keeper_gone(state, message)
        case messages.Loads():
            yield from elastic.on_loads(state, sender, message)
        case messages.HoldSlot() if message.program.origin == sender:
            yield from placement.on_hold_slot(state, message)
        case messages.Lost() if message.program.origin == sender:
            yield from placement.on_lost(state, message)
        case messages.WantDirect() if message.program.origin == sender:
            yield from direct.on_want_direct(state, message)
        case messages.Signal():
            yield from pids.on_signal_to_route(state, sender, message)
        case messages.SignalDone():
            yield from pids.on_signal_delivered(state, sender, message)
        case ForNode() if message.program.origin == sender:
            yield from placement.pass_on(state, message)
        case ForOrigin() if message.node == sender:
            yield from placement.pass_on(state, message)
        case Abilities():
            state.nodes[sender] = message
            pids.note_limit(state, sender, message.pid_limit)


def _from_hub(state: MovingState, message: BetweenAgents) -> Effects:
    if handler := _FROM_HUB.get(type(message)):
        yield from handler(state, message)


def _on_admitted(state: MovingState, event: events.Admitted) -> Effects:
    permit = state.permits[event.permit.id] = event.permit
    if state.is_hub:
        state.choosers.setdefault(permit.id, NodeChooser(permit)).permit = permit
        yield from elastic.on_admitted(state, permit)


def _on_loads_measured(state: MovingState, event: events.LoadsMeasured) -> Effects:
    yield Tell(HUB, event.loads)


def _on_forgotten(state: MovingState, event: events.Forgotten) -> Effects:
    for table in (state.permits, state.choosers, state.running, state.peaks, state.losses):
        table.pop(event.attempt, None)
    state.elastic.pop(event.attempt, None)
    yield from pids.on_forgotten(state, event.attempt)
    yield from keepers.on_forgotten(state, event)


def _on_linked(state: MovingState, event: events.Linked) -> Effects:
    if state.is_hub:
        state.nodes[event.host] = Abilities()
        yield from elastic.on_node_linked(state, event.host)
    else:
        yield from recovery.on_hub_linked(state)


def _on_unlinked(state: MovingState, event: events.Unlinked) -> Effects:
    if state.is_hub:
        placement.on_node_unlinked(state, event.host)
        yield from elastic.on_node_unlinked(state, event.host)
    else:
        yield from recovery.on_hub_lost(state)


def _on_pinged(state: MovingState, event: events.Pinged) -> Effects:
    state.quiet = event.quiet
    yield from keepers.on_pinged(state)
    yield from killing.on_pinged(state)
    yield from pids.on_pinged(state)


def _on_connection_broke(state: MovingState, event: events.ConnectionBroke) -> Effects:
    yield from recovery.on_connection_broke(state, event)
    yield from keepers.on_connection_broke(state, event)


_EVENTS: Handlers = {
    events.Admitted: _on_admitted,
    events.Granted: elastic.on_granted,
    events.ReviewDue: elastic.on_review_due,
    events.LoadsMeasured: _on_loads_measured,
    events.SweepBegan: keepers.on_sweep_began,
    events.Forgotten: _on_forgotten,
    events.Linked: _on_linked,
    events.Unlinked: _on_unlinked,
    events.Received: _on_received,
    events.Pinged: _on_pinged,
    events.GhostAsked: program.on_ghost_asked,
    events.GhostFailed: retrying.on_ghost_failed,
    events.OwnerDecided: retrying.on_owner_decided,
    events.GhostSaid: program.on_ghost_said,
    events.GhostSeen: program.on_ghost_seen,
    events.GhostLeft: program.on_ghost_left,
    events.GhostFound: recovery.on_ghost_found,
    events.KeeperFound: keepers.on_keeper_found,
    events.KeeperFailed: keepers.on_keeper_failed,
    events.KeeperLeft: killing.on_keeper_left,
    events.KilledAwaited: killing.on_killed_awaited,
    events.SignalAsked: pids.on_signal_asked,
    events.ProcessSignalled: pids.on_process_signalled,
    events.PidRangeFound: pids.on_range_found,
    events.ConnectionBroke: _on_connection_broke,
    events.TrafficSeen: direct.on_traffic_seen,
    events.TunnelReady: direct.on_tunnel_ready,
    events.TunnelEnded: direct.on_tunnel_ended,
    events.Woken: recovery.on_woken,
}
_FROM_HUB: Handlers = {
    messages.Placed: program.on_placed,
    messages.Denied: program.on_denied,
    messages.NoOtherNode: program.on_no_other_node,
    messages.NotNow: recovery.on_not_now,
    messages.NoKeeper: recovery.on_no_keeper,
    messages.Probe: recovery.on_probe,
    messages.ProgramGone: killing.on_program_gone,
    messages.Signal: pids.on_signal,
    messages.SignalDone: pids.on_signal_done,
    messages.Connect: keepers.on_connect,
    messages.GoDirect: direct.on_go_direct,
    messages.GhostAlive: keepers.on_ghost_alive,
    messages.GhostStopped: keepers.on_ghost_stopped,
    messages.GhostGone: keepers.on_ghost_gone,
}
