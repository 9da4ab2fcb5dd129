"""The hub's decisions: who may use a grant, and on which of its nodes each program runs."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodeagent.moving import elastic
from nodeagent.moving.events import FailJob, Tell
from nodeagent.moving.joining import join_ends, permit_for
from nodeagent.moving.messages import (
    Abilities,
    Denied,
    ForNode,
    Forwarded,
    FreeSlot,
    GhostGone,
    HoldSlot,
    Lost,
    NoOtherNode,
    NotNow,
    Place,
)
from nodeagent.moving.node_chooser import NodeChooser, pipe_ends
from nodeagent.moving.patience import ghost_patience
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import Permit

RELINK_SECONDS = 5  # A node that returns may be given work before it has linked again.


def on_place(state: MovingState, question: Place) -> Effects:
    program, ask = question.program, question.ask
    job, chooser = program.attempt.job, state.choosers.get(program.attempt)
    if not chooser:  # Its Admit may be late, or this agent may have lost its journal.
        line = f"job {job} is not running; start this from a job"
        yield Tell(program.origin, NotNow(program, line))
        return
    permit = permit_for(state, chooser.permit, program.origin, question.uid)
    granted = [share.node for share in chooser.permit.shares]
    grows = state.elastic.get(program.attempt)
    if (
        permit
        and grows
        and _needs_a_grant(state, question)
        and not elastic.has_node(grows, question)
    ):
        yield from _queue(state, permit, question)
        return
    node = ask.node or _choose(state, chooser, question)
    if ask.service and ask.node == "master" and chooser.permit.files_host:
        node = chooser.permit.files_host
    elif node == "master" and node not in granted:
        node = state.host
    if not permit:
        line = f"job {job} is not yours to use from {program.origin}"
        yield Tell(program.origin, Denied(program, line))
    elif node and node not in (*granted, state.host, permit.files_host):
        line = f"{node} is not in the grant of job {job}: use {', '.join(granted)}"
        yield Tell(program.origin, Denied(program, line))
    elif question.refused_by and not node:
        yield Tell(program.origin, NoOtherNode(program))
    elif node not in state.nodes:
        yield Tell(
            program.origin, _out_of_reach(state, permit, question, [node] if node else granted)
        )
    elif grows:
        yield from elastic.on_place_again(state, grows, question, node)
    else:
        slot = -1 if ask.ended else chooser.enter(program, node, pipe_ends(program.origin, ask))
        yield from join_ends(state, permit, question, node, slot)


def _needs_a_grant(state: MovingState, question: Place) -> bool:
    ask = question.ask
    return not ask.service and not (ask.by_hand and ask.node in (state.host, "master"))


def _queue(state: MovingState, permit: Permit, question: Place) -> Effects:
    """A program of an elastic job waits for a grant on one of the nodes that will do."""
    program, nodes = question.program, {question.ask.node} - {""}
    if question.refused_by:
        nodes = _better_than(state, question, state.nodes)
    if question.refused_by and not nodes:
        yield Tell(program.origin, NoOtherNode(program))
    elif nodes - state.nodes.keys():
        yield Tell(program.origin, _out_of_reach(state, permit, question, [*nodes]))
    else:
        job = state.elastic[program.attempt]
        yield from elastic.on_place(state, job, question, tuple(sorted(nodes)))


def _choose(state: MovingState, chooser: NodeChooser, question: Place) -> str:
    """Prefers nodes that can run the program, and then those that have not missed a ping."""
    origin = question.program.origin
    usable = {share.node for share in chooser.permit.shares} & state.nodes.keys()
    usable = {node for node in usable if state.nodes[node].native} or usable
    if question.refused_by:
        usable = _better_than(state, question, usable)
    usable = usable - {question.ask.avoided} or usable
    preferred = [origin] if question.ask.descendant else []
    preferred += chooser.far_ends(pipe_ends(origin, question.ask))
    return chooser.choose(usable - state.quiet or usable, preferred) or ""


def _better_than(state: MovingState, question: Place, nodes: Iterable[str]) -> set[str]:
    """A node with a view may run what one without has refused, and any what got no keeper."""
    refuser = question.refused_by
    if refuser == question.ask.avoided:
        others = set(nodes) - {refuser, question.program.origin}
        return {node for node in others if state.nodes[node].native}
    if state.nodes.get(refuser, Abilities()).has_view:
        return set()
    able = (node for node in nodes if state.nodes[node].native and state.nodes[node].has_view)
    return {node for node in able if node != state.host}


def _out_of_reach(state: MovingState, permit: Permit, question: Place, nodes: list[str]) -> NotNow:
    """Once the nodes have been away for longer than a ghost waits, the next need not wait again."""
    since = max((state.unlinked_at.get(node, state.started) for node in nodes), default=0)
    patience = ghost_patience(state.lease, permit, on_master=True)
    long_gone = state.now - since >= patience and not permit.rerunnable
    line = f"lost contact with {', '.join(nodes)}; `bpspool status` shows the nodes"
    return NotNow(question.program, line, min(RELINK_SECONDS, state.lease) if long_gone else None)


def on_free_slot(state: MovingState, message: FreeSlot | GhostGone) -> Effects:
    """A refusing node's GhostGone may come after the program has a slot elsewhere."""
    if chooser := state.choosers.get(message.program.attempt):
        node, _ = chooser.places.get(message.program, ("", 0))
        if isinstance(message, FreeSlot) or node == message.node:
            chooser.leave(message.program)
    yield from ()


def on_hold_slot(state: MovingState, message: HoldSlot) -> Effects:
    if message.program.attempt in state.elastic:
        yield from elastic.on_hold_slot(state, message)
    elif chooser := state.choosers.get(message.program.attempt):
        chooser.enter(message.program, message.program.origin)


def on_lost(state: MovingState, loss: Lost) -> Effects:
    permit = state.permits.get(loss.program.attempt)
    if permit and permit.may_use_from(loss.program.origin):
        yield FailJob(permit.id, loss.line)


def pass_on(state: MovingState, message: Forwarded) -> Effects:
    if isinstance(message, GhostGone):
        yield from on_free_slot(state, message)
        message = replace(message, confirm=elastic.on_ghost_gone(state, message))
    yield Tell(message.node if isinstance(message, ForNode) else message.program.origin, message)


def on_node_unlinked(state: MovingState, node: str) -> None:
    """Its ghosts ask again when it is back, and are counted again then."""
    del state.nodes[node]
    state.unlinked_at[node] = state.now
    for chooser in state.choosers.values():
        for program in [each for each in chooser.places if each.origin == node]:
            chooser.leave(program)
