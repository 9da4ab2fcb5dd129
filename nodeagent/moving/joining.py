"""The hub's last step for a program: it checks the user, and joins the ghost to a keeper."""

from msgspec.structs import replace

from nodeagent.moving import pids
from nodeagent.moving.events import JoinEnds, Tell
from nodeagent.moving.messages import Assignment, Connect, Place, Placed
from nodeagent.moving.patience import lone_keeper_patience
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import Permit


def permit_for(state: MovingState, permit: Permit, origin: str, uid: int) -> Permit | None:
    """The `run_as` user acts only from the master, and the owner's programs run as the owner."""
    if permit.run_as and (uid, origin) != (permit.run_as.uid, state.host):
        permit = replace(permit, run_as=None)
    is_granted = origin == state.host or permit.may_use_from(origin)
    return permit if is_granted and uid == (permit.run_as or permit.owner).uid else None


def join_ends(
    state: MovingState,
    permit: Permit,
    question: Place,
    node: str,
    slot: int,
    assignment: Assignment | None = None,
) -> Effects:
    program, ask = question.program, question.ask
    if node == program.origin and not (ask.node or ask.needs_keeper):
        yield Tell(program.origin, Placed(program, node, slot, 0, assignment))
        return
    state.last_connection = connection = state.last_connection + 2
    yield JoinEnds(connection, program.origin, node)
    yield Tell(program.origin, Placed(program, node, slot, connection, assignment))
    end, patience = connection + 1, lone_keeper_patience(state.lease, permit, ask)
    connect = Connect(program, permit, end, not ask.started, patience, ask.wanted, ask.placed_for)
    if not ask.by_hand:  # Who names a node means its own processes too, as with `bpsh 1 ps`.
        yield from pids.give_range(state, permit.id, node)
        connect = replace(connect, pids=state.pid_ranges[permit.id].get(node))
    yield Tell(node, replace(connect, may_repeat=ask.may_repeat, assignment=assignment))
