"""Drains a node that fails its prolog, epilog or health check, or cannot start programs."""

from nodeagent.protocol.messages import CannotStart, ScriptEnded, ScriptKind
from nodeagent.protocol.text import printable
from spooler.core import elastic, outcome, steps
from spooler.core.effects import Effects, Log, SaveAttempt
from spooler.core.node_scripts import order
from spooler.core.outcome import node_changed
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure
from spooler.model.node import Node

REST_SECONDS = 60
MAX_REASON = 500


def on_hello(state: State, node: Node, is_new: bool) -> Effects:
    """Asks again for what the node may have missed. One that is new must pass its check first."""
    if _is_checked(state, node):
        yield order(state, ScriptKind.HEALTH_CHECK, node.name)
        if is_new:
            node.unchecked = True
            yield from node_changed(state, node)
    for attempt in _preparing(state, node.name):
        yield order(state, ScriptKind.PROLOG, node.name, attempt)
    for attempt in state.attempts_on(node.name):
        if attempt.in_epilog and node.name in attempt.sweeping:
            yield order(state, ScriptKind.EPILOG, node.name, attempt)


def check_health(state: State) -> Effects:
    interval = state.site.node_scripts.health_interval
    if 0 < state.next_health_check - state.now <= interval:
        return
    state.next_health_check = state.now + interval
    for node in state.nodes.values():
        if not _is_checked(state, node):
            yield from _on_checked(state, node, "")
        elif node.connected:
            yield order(state, ScriptKind.HEALTH_CHECK, node.name)


def on_script_ended(state: State, node: Node, report: ScriptEnded) -> Effects:
    failure = printable(report.failure[:MAX_REASON])
    if report.attempt is None:
        yield from _on_checked(state, node, failure if _is_checked(state, node) else "")
        return
    attempt, is_prolog = state.attempt(report.attempt), report.kind is ScriptKind.PROLOG
    if attempt is None:
        return
    if node.name not in (
        attempt.preparing if is_prolog else (attempt.in_epilog and attempt.sweeping) or ()
    ):
        return
    if failure:
        label = state.jobs[attempt.id.job].label(attempt.id.task)
        yield from _drain(state, node, f"its {report.kind} failed for job {label}: {failure}")
    if is_prolog:
        why = failure and f"the prolog failed on {node.name}: {failure}"
        yield from _prepared(state, attempt, node.name, Failure.PROLOG, why)
    else:
        yield from steps.swept(state, attempt, node.name)


def on_node_lost(state: State, node: str, why: str) -> Effects:
    for attempt in _preparing(state, node):
        yield from _prepared(state, attempt, node, Failure.NODE_LOST, why)


def on_cannot_start(state: State, reporter: str, report: CannotStart) -> Effects:
    """Until the same programs have started elsewhere, the fault may be theirs or the master's."""
    node = state.nodes.get(report.node)
    others = (each for each in state.nodes.values() if each is not node and each.slots)
    if not node or reporter != state.site.master or all(each.state != "up" for each in others):
        return
    reason = (
        f"programs keep failing to start here (the last, {printable(report.line[:MAX_REASON])})"
    )
    if report.started_elsewhere:
        yield from _drain(state, node, reason)
    elif not node.drained:
        node.drained = f"{reason}; it gets more within {REST_SECONDS} s"
        node.rests_until = state.now + REST_SECONDS
        state.next_node_check = min(state.next_node_check, node.rests_until)
        yield from node_changed(state, node)


def _prepared(state: State, attempt: Attempt, node: str, failure: Failure, why: str) -> Effects:
    """With a `why`, the node is of no use to the attempt."""
    attempt.preparing -= {node}
    if not attempt.preparing:
        state.preparing.discard(attempt.id)
    if why:
        attempt.prepared -= {node}
    if attempt.awaits_prologs and not attempt.sweeping:
        if why and not attempt.failure:
            outcome.fail(attempt, failure, why, Disposition.RUN_AGAIN)
        if attempt.failure or not attempt.preparing:
            yield from steps.after_prologs(state, attempt)
            return
    elif attempt.elastic:
        yield from elastic.on_node_unfit(state, attempt, node) if why else ()
        state.demands_due.add(attempt.id)
    yield SaveAttempt(attempt)


def _on_checked(state: State, node: Node, failure: str) -> Effects:
    """A check that passes again undoes its own drain, and no other."""
    before = node.drained, node.unchecked
    node.unchecked = False
    if failure and not _is_drained_for_good(node):
        node.drained = f"its health check failed: {failure}"
        node.unhealthy, node.rests_until = True, 0
    elif not failure and node.unhealthy:
        node.drained, node.unhealthy = "", False
    if before != (node.drained, node.unchecked):
        yield from node_changed(state, node)
    if bool(before[0]) != bool(node.drained):
        yield Log(f"{node.name} is drained: {node.drained}" if failure else f"{node.name} is well")


def _drain(state: State, node: Node, reason: str) -> Effects:
    if not _is_drained_for_good(node):
        node.drained = f"{reason}; mend it, then run `bpspool node resume {node.name}`"
        node.unhealthy, node.rests_until = False, 0
        yield from node_changed(state, node)
        yield Log(f"{node.name} is drained: {node.drained}")


def _is_drained_for_good(node: Node) -> bool:
    return bool(node.drained) and not node.rests_until and not node.unhealthy


def _is_checked(state: State, node: Node) -> bool:
    return bool(state.site.node_scripts.health_check and node.slots and not node.pilot)


def _preparing(state: State, node: str) -> list[Attempt]:
    attempts = filter(None, map(state.attempt, sorted(state.preparing)))
    return [attempt for attempt in attempts if node in attempt.preparing]
