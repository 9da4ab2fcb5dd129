"""How many of a node's cores a program of an elastic job is told that it has.

It is not confined to them. One of a crowd is told its need, so that the crowd does not start a
thread for each core many times over. One that is alone in its job is told all that are free.
"""

from msgspec.structs import replace

from nodeagent.moving.messages import Assignment
from nodeagent.moving.state import MovingState
from nodeagent.protocol.attempt import Permit, Share


def permit_here(state: MovingState, permit: Permit, assignment: Assignment | None) -> Permit:
    """With a share on this host that has a slot for each such core.

    The job's programs here have one cgroup, so its memory limit is that of a full node's slots.
    """
    if not assignment:
        return permit
    shares = (share for share in assignment.shares if share.node == state.host)
    share = next(shares, Share(state.host, ()))
    cores = max(1, assignment.cpus, len(share.slots))
    if assignment.is_script and permit.elastic:
        cores = permit.elastic.slots  # For `nproc`. Nobody is told of more than the node has.
    elif assignment.alone and permit.elastic:
        cores = max(cores, min(permit.elastic.slots, state.slots - _slots_of_others(state, permit)))
    limit = share.memory_limit // max(1, len(share.slots)) * state.slots
    return replace(permit, shares=(replace(share, slots=(*range(cores),), memory_limit=limit),))


def _slots_of_others(state: MovingState, own: Permit) -> int:
    fixed = (permit for permit in state.permits.values() if not permit.elastic)
    taken = sum(len(each.slots) for p in fixed for each in p.shares if each.node == state.host)
    assigned = [(which, keeper.assignment) for which, keeper in state.keepers.items()]
    assigned += ((which, it.assignment) for which, it in state.programs.items() if it.in_place)
    return taken + sum(each.cpus for which, each in assigned if each and which.attempt != own.id)
