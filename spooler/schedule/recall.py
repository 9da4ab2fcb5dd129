"""Finds the nodes on which an elastic job must return each grant as its program ends.

Left alone, the job would hand every slot from one of its programs to the next. That is right for
as long as it would win the slot again. So a slot is recalled only for waiting work whose turn would
come first, or that has reserved the node; and on a node that takes no new work.
"""

from collections.abc import Iterator

from nodeagent.protocol.attempt import AttemptId
from spooler.schedule.access import MatchKey
from spooler.schedule.backlog import Position, Shape
from spooler.schedule.fair_share import PRESENT
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Booking, Tally
from spooler.schedule.limits import opposed, share_owners
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, members, set_of, union
from spooler.schedule.order import candidates
from spooler.schedule.reservation import Reservations


def recalls(inputs: Inputs, reservations: Reservations) -> dict[AttemptId, tuple[str, ...]]:
    ledger, found = inputs.ledger, {}
    if not ledger.by_attempt:
        return {}
    waiting = (shape for shape in inputs.backlog.shapes.values() if inputs.admits(shape))
    rivals = [(shape, routes) for shape in waiting if (routes := _routes(inputs, shape))]
    for which, bookings in ledger.by_attempt.items():
        held = set_of(host.index for booking in bookings.values() for host in booking.hosts)
        wanted = union(_claims(inputs, reservations, rivals, ledger.bookings[which], len(bookings)))
        for queue in {booking.grant.queue for booking in bookings.values()}:
            wanted |= _closed(inputs, queue)
        if held & wanted:
            found[which] = tuple(ledger.hosts[index].node.name for index in members(held & wanted))
    return found


def _closed(inputs: Inputs, name: str) -> NodeSet:
    queue = inputs.site.queues.get(name)
    return ~inputs.matcher.by_closed_reason(queue).get("", 0) if queue else EVERY_NODE


def _routes(inputs: Inputs, shape: Shape) -> list[Route]:
    routes = () if shape.slotless else inputs.match(shape).routes
    return [route for route in routes if inputs.matcher.fits_when_idle(route)]


def _claims(
    inputs: Inputs,
    reservations: Reservations,
    rivals: list[tuple[Shape, list[Route]]],
    holder: Booking,
    grants: int,
) -> Iterator[NodeSet]:
    job, site = holder.job, inputs.site
    key = MatchKey(job.owner, job.group, job.spec.needs)
    own, position = share_owners(key, site), Position.of(job, grants - 1)
    for shape, routes in rivals:
        limits, counts = (each for route in routes for each in route.limits), inputs.ledger.counts
        if any(each.tally in own and counts[each.tally] > each.total for each in limits):
            yield EVERY_NODE  # Its quota has been lowered.
        other = next((e for e in shape.in_order() if e.attempt is not holder.attempt), None)
        if other is None:
            continue
        yield from (each.plan.nodes for each in reservations.of(shape))
        if _goes_first(inputs, shape, other.position, key, position):
            yield from (_nodes_of_use(inputs, route, own) for route in routes)


def _goes_first(
    inputs: Inputs, rival: Shape, theirs: Position, key: MatchKey, ours: Position
) -> bool:
    """As the order would stand once the holder had returned one slot."""
    if inputs.matcher.nodes_rank_jobs:
        mine = candidates(inputs, Shape(key, False, heap=[ours]))[:1]
        other = candidates(inputs, rival)[:1]
        if mine and other and mine[0].node_rank != other[0].node_rank:
            return other[0].node_rank > mine[0].node_rank
    sides = opposed(rival.key, key, inputs.site)
    if sides is None or (
        inputs.priority_first and theirs.negated_priority != ours.negated_priority
    ):
        return theirs < ours
    usage, now = inputs.fair_share.weighted_usage, inputs.now
    one_slot = PRESENT / inputs.fair_share.allowance(sides[1]).factor
    return usage(sides[0], now) < usage(sides[1], now) - one_slot


def _nodes_of_use(inputs: Inputs, route: Route, own: tuple[Tally, ...]) -> NodeSet:
    """If a quota holds it back, a slot helps only if it counts against the same quota."""
    counts = inputs.ledger.counts
    spent = [each.tally for each in route.limits if each.total - counts[each.tally] < each.wanted]
    if not spent:
        return route.usable
    return EVERY_NODE if all(tally in own for tally in spent) else 0
