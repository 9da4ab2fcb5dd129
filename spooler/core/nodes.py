"""Nodes joining, falling silent and returning, and what that does to the attempts on them."""

from signal import SIGCONT, SIGKILL

from msgspec.structs import replace

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Heartbeat, Hello
from spooler.core import elastic, health, loss, node_checks, signals, steps, time_limits
from spooler.core.effects import DropNode, Effects, Greet, Log, SaveNode, Send
from spooler.core.outcome import is_unstarted, node_changed
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Attempt, Disposition, Failure, Stage
from spooler.model.node import Node
from spooler.model.refusal import Refusal


def patience(state: State, node: Node) -> float:
    """A node's lease may start a heartbeat after we last heard it, and killing takes time."""
    return max(state.site.lease, node.heartbeat.lease) * 7 / 6 + 2


def on_heard(state: State, event: events.Heard) -> Effects:
    node = state.nodes.get(event.node)
    if node is None:
        return
    if isinstance(event.message, Hello):
        yield from _on_hello(state, node, event.message)
        return
    if isinstance(event.message, messages.Departed) and (node.pilot or node.connected):
        why = f"its pilot, {node.name}, was ended" if node.pilot else f"{node.name} was shut down"
        if not node.pilot:  # The master goes down next, and no script must wait for the node.
            yield from _end_attempts(state, node, why)
        yield from give_up(state, node, why)
        return
    if not node.connected:
        yield Send(node.name, messages.WhoAreYou())
        return
    node.heard = state.now
    match event.message:
        case Heartbeat():
            yield from _on_heartbeat(state, node, event.message)
        case messages.StepEnded():
            yield from steps.on_step_ended(state, node.name, event.message)
        case messages.LeftRunning():
            yield from steps.on_left_running(state, node.name, event.message)
        case messages.Demand():
            yield from elastic.on_demand(state, node.name, event.message)
        case messages.Swept():
            yield from steps.on_swept(state, node.name, event.message)
        case messages.ScriptEnded():
            yield from node_checks.on_script_ended(state, node, event.message)
        case messages.CannotStart():
            yield from node_checks.on_cannot_start(state, node.name, event.message)
        case messages.OverSoftLimit():
            yield from signals.on_soft_limit(state, node.name, event.message.attempt)
        case messages.OutOfMemory():
            yield from loss.on_out_of_memory(state, node.name, event.message)
        case messages.ProgramLost():
            yield from loss.on_program_lost(state, node.name, event.message)
        case messages.KilledForLease():
            yield from loss.on_forfeited(state, node.name, event.message)


def _on_heartbeat(state: State, node: Node, heartbeat: Heartbeat) -> Effects:
    if node.name == state.site.master:
        for name, silence in heartbeat.silences.items():
            state.hub_heard[name] = state.now - silence
    before, node.heartbeat = node.heartbeat, replace(heartbeat, silences={})
    if before.lease != heartbeat.lease:  # It keeps to that, should the setting be lowered.
        yield SaveNode(node)
    yield Send(node.name, messages.Renewed(heartbeat.sent))


def _on_hello(state: State, node: Node, hello: Hello) -> Effects:
    before, is_master = node.hello, node.name == state.site.master
    had_ticket = _may_link(state, node)
    node.hello = replace(hello, holdings=())
    node.up, node.connected, node.heard = True, True, state.now
    node.spared = is_spared(state, node)
    yield from node_changed(state, node)
    yield Log(f"{node.name} is connected")
    held = {holding.attempt: holding.step for holding in hello.holdings}
    # The Welcome renews the lease, and paused steps then go on. So this must come before it.
    yield from _kill_given_up(state, node, held)
    yield Greet(node.name)
    state.tickets_due |= is_master or not had_ticket
    if state.generation:
        yield from _drop_outdated(state, node, held)
    if is_master:
        yield from _on_master_hello(state, hub_moved=before is None or before.hub != hello.hub)
    elif before and before.epoch != hello.epoch:
        yield from loss.on_node_lost(state, node.name, f"{node.name} was restarted")

    for attempt in state.attempts_on(node.name):
        yield from _reconcile(state, node, hello, attempt, held.get(attempt.id))
    yield from node_checks.on_hello(state, node, not before or before.epoch != hello.epoch)


def _kill_given_up(state: State, node: Node, held: dict[AttemptId, int | None]) -> Effects:
    for which, step in held.items():
        attempt = state.attempt(which)
        if attempt is None:
            yield Send(node.name, messages.Forget(which))
        elif step is None or node.name not in attempt.lost:
            continue
        elif attempt.sweeping or step < attempt.step:  # The rest of it is still being cleaned up.
            yield Send(node.name, messages.Signal(which, step, SIGKILL))


def _drop_outdated(state: State, node: Node, held: dict[AttemptId, int | None]) -> Effects:
    """An attempt from a restored backup goes on only if it still is where the backup left it."""
    is_master = node.name == state.site.master  # Its agent holds every attempt.
    everywhere = (attempt for running in state.running.values() for attempt in running.values())
    for attempt in list(everywhere) if is_master else state.attempts_on(node.name):
        if attempt.id.generation == state.generation or attempt.current.stage is Stage.CLAIM:
            continue
        gone = attempt.id not in held and (is_master or attempt.current.host == node.name)
        if gone or (held.get(attempt.id) or 0) > attempt.step:
            yield from steps.lose_to_restore(state, attempt)


def is_spared(state: State, node: Node) -> bool:
    """Where pilots do the work, the master computes only if it was given slots."""
    given = node.hello is not None and node.hello.slots_given
    return state.site.login_node and node.name == state.site.master and not given


def _on_master_hello(state: State, hub_moved: bool) -> Effects:
    elastic.on_master_hello(state)
    for node in state.nodes.values():
        if hub_moved and node.connected and node.name != state.site.master:
            yield Greet(node.name)
    for running in state.running.values():
        for attempt in running.values():
            if attempt.current.host != state.site.master:
                yield Send(state.site.master, messages.Admit(steps.permit(state, attempt)))


def _reconcile(
    state: State, node: Node, hello: Hello, attempt: Attempt, step: int | None
) -> Effects:
    """Says again whatever the node may have missed about an attempt."""
    if node.name in attempt.sweeping and not attempt.in_epilog:
        yield Send(node.name, messages.Sweep(attempt.id, attempt.step))
    if attempt.sweeping or attempt.awaits_prologs or attempt.current.stage is Stage.CLAIM:
        return
    cleans_up = attempt.current.stage.cleans_up
    if attempt.current.host != node.name or step == attempt.step:
        if not attempt.suspended and attempt.was_suspended:
            yield Send(node.name, messages.Signal(attempt.id, attempt.step, SIGCONT))
        yield from signals.enforce(attempt)
        yield from time_limits.tell_agent(state, attempt)
    elif cleans_up or (attempt.epoch in ("", hello.epoch) and not attempt.failure):
        yield from steps.begin(state, attempt)
    else:
        yield from steps.lose(state, attempt, f"{node.name} was restarted")


def check_nodes(state: State, clock_jumped: bool) -> Effects:
    """Gives no work to silent nodes, and gives up those whose lease has run out."""
    lease = state.site.lease
    if clock_jumped or state.now > state.next_node_check + lease / 2:
        # We were away, or the clock jumped; the nodes are not to blame.
        state.hub_heard.clear()
        for node in state.nodes.values():
            node.heard = state.now
        state.tickets_due = True
    yield from node_checks.check_health(state)
    due = [state.now + lease / 4, state.next_health_check]
    for node in state.nodes.values():
        if 0 < node.rests_until <= state.now:
            yield from health.end_rest(state, node)
        if node.up:
            yield from _check_on(state, node)
        due += [node.heard + lease / 2, node.heard + patience(state, node)]
        due += [_lost_at(state, node), node.rests_until]
    state.next_node_check = min(time for time in due if time > state.now)


def _check_on(state: State, node: Node) -> Effects:
    if state.now >= _lost_at(state, node):
        yield from give_up(state, node, f"{node.name} was lost")
    elif node.connected and state.now >= node.heard + state.site.lease / 2:
        node.connected = False
        yield from node_changed(state, node)
        yield Log(f"{node.name} is silent")
    elif not _may_link(state, node):  # Only the hub hears it, and would renew its lease for ever.
        state.tickets_due = True


def _lost_at(state: State, node: Node) -> float:
    return max(node.heard, state.hub_heard.get(node.name, 0)) + patience(state, node)


def _may_link(state: State, node: Node) -> bool:
    return node.up and state.now < node.heard + patience(state, node)


def give_up(state: State, node: Node, why: str) -> Effects:
    node.up = node.connected = False
    yield from node_changed(state, node)
    yield Log(why)
    if node.name != state.site.master:  # Its scripts outlive its agent, which adopts them again.
        state.tickets_due = True
        yield from loss.on_node_lost(state, node.name, why)


def send_tickets(state: State) -> Effects:
    state.tickets_due = False
    tickets = {node.name: node.ticket for node in state.nodes.values() if _may_link(state, node)}
    yield Send(state.site.master, messages.Tickets(tickets))


def on_invite(state: State, event: events.Invite) -> Effects:
    state.nodes[event.node.name] = event.node
    yield SaveNode(event.node)


def on_clear_node(state: State, event: events.ClearNode) -> Effects:
    node = removable(state, event.node)
    if not node.drained or node.rests_until or node.unhealthy:
        yield from on_drain(state, events.Drain(node.name, "it is being removed"))
    yield from _end_attempts(state, node, f"{node.name} was removed")


def _end_attempts(state: State, node: Node, why: str) -> Effects:
    for attempt in state.attempts_on(node.name):
        if not (attempt.failure or attempt.sweeping or attempt.current.stage.cleans_up):
            disposition = (
                Disposition.RUN_AGAIN
                if attempt.rerunnable or is_unstarted(attempt)
                else Disposition.END
            )
            yield from signals.end(state, attempt, Failure.NODE_LOST, why, disposition)


def may_run_tasks(state: State, node: Node) -> bool:
    return node.up and bool(state.hosted.get(node.name))


def on_remove_node(state: State, event: events.RemoveNode) -> Effects:
    node = removable(state, event.node)
    if may_run_tasks(state, node) and not event.ended:
        raise Refusal(f"{node.name} may still run tasks; wait for them, or end them with --force")
    for attempt in state.attempts_on(node.name):
        yield Send(node.name, messages.Forget(attempt.id))
    if node.up or not event.ended:
        yield from give_up(state, node, event.ended or f"{node.name} was removed")
    del state.nodes[node.name]
    state.streaks.pop(node.name, None)
    state.last_busy.pop(node.name, None)
    state.hub_heard.pop(node.name, None)
    state.scheduler.node_removed(node.name)
    yield DropNode(node.name)


def on_set_end(state: State, event: events.SetEnd) -> Effects:
    node = named(state, event.node)
    node.ends = event.time
    yield from node_changed(state, node)


def on_drain(state: State, event: events.Drain) -> Effects:
    node = named(state, event.node)
    node.drained, node.rests_until, node.unhealthy = event.reason, 0, False
    state.streaks.pop(node.name, None)
    yield from node_changed(state, node)


def on_set_access(state: State, event: events.SetAccess) -> Effects:
    node = named(state, event.node)
    node.mode, node.user, node.group = event.mode, event.user, event.group
    yield from node_changed(state, node)


def on_switch_queue(state: State, event: events.SwitchQueue) -> Effects:
    node, queue = named(state, event.node), {event.queue}
    if event.disabled is not None:
        node.disabled = node.disabled | queue if event.disabled else node.disabled - queue
    if event.suspended is not None:
        node.suspended = node.suspended | queue if event.suspended else node.suspended - queue
        for attempt in state.attempts_on(node.name):
            if attempt.grant.queue == event.queue and node.name in attempt.grant.nodes:
                yield from (signals.suspend if event.suspended else signals.resume)(state, attempt)
    if event.clear_error:
        node.errors.pop(event.queue, None)
    yield from node_changed(state, node)


def named(state: State, name: str) -> Node:
    if name not in state.nodes:
        raise Refusal(f"there is no node {name!r}; `bpspool status` lists them")
    return state.nodes[name]


def removable(state: State, name: str) -> Node:
    if name == state.site.master:
        raise Refusal(f"{name} is the master; to keep work off it, use `bpspool up --slots 0`")
    return named(state, name)
