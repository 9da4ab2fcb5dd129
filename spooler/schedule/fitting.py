"""Fits a request into what is free, best nodes first, and writes the grant."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from nodeagent.protocol.attempt import Share
from spooler.model.attempt import Grant
from spooler.model.needs import Needs
from spooler.schedule import queues
from spooler.schedule.layout import Layout, Rule
from spooler.schedule.ledger import Host, Ledger, Room
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import NodeSet

Withheld: TypeAlias = Callable[[Host], Room | None]


def free_room(route: Route, host: Host) -> Room:
    return host.free(route.queue.name, queues.slots_on(route.queue, host.node))


def with_room(ledger: Ledger, route: Route, nodes: NodeSet) -> NodeSet:
    """Those that may have enough free for the smallest useful part of the request."""
    demand = route.demand
    nodes &= route.usable & ledger.slots.at_least(demand.step)
    for cap, capped in route.caps.items():
        nodes &= ~(capped & ledger.busy_in[route.queue.name].at_least(cap - demand.step + 1))
    if nodes and demand.memory:
        nodes &= ledger.memory.nearly(demand.memory * demand.step)
    if nodes and demand.gpus:
        nodes &= ledger.gpus.at_least(demand.gpus)
    if nodes and demand.rule is Rule.WHOLE_NODES:
        nodes &= ~ledger.busy.at_least(1)
    return nodes


def may_suffice(ledger: Ledger, route: Route, nodes: NodeSet) -> bool:
    """A quick count, which spares a wide job a visit to each of many nodes."""
    demand = route.demand
    if demand.rule is Rule.ONE_NODE:
        return True
    if demand.rule in (Rule.FIXED, Rule.WHOLE_NODES):
        return nodes.bit_count() * demand.step >= demand.least
    return ledger.slots.sum_reaches(nodes, demand.least)


def split(nodes: NodeSet, preferences: list[list[NodeSet]]) -> Iterator[NodeSet]:
    """The nodes in tiers: by the first preference, within that by the second, and so on."""
    if not preferences or not nodes & (nodes - 1):
        yield nodes
        return
    for tier in preferences[0]:
        if part := nodes & tier:
            yield from split(part, preferences[1:])


def offers(
    ledger: Ledger, route: Route, tiers: Iterator[NodeSet], pack: bool, withheld: Withheld
) -> Iterator[tuple[Host, int]]:
    # A job that may span nodes takes the emptiest even when packing, so as to span few.
    most_first = not pack or route.demand.rule in (Rule.FILL_UP, Rule.ROUND_ROBIN)
    for tier in tiers:
        for index in ledger.slots.ordered(tier, most_first):
            host = ledger.hosts[index]
            room = free_room(route, host)
            if kept := withheld(host):
                room = room.minus(kept)
            yield host, route.demand.slots_in(room, host)


def write_grant(needs: Needs, route: Route, layout: Layout) -> Grant:
    queue, whole = route.queue, route.demand.rule is Rule.WHOLE_NODES
    shares = tuple(
        Share(
            host.node.name,
            tuple(host.free_slot_numbers()[:slots]),
            route.demand.room_for(slots).memory,
            tuple(host.free_gpu_numbers()[: None if whole else needs.gpus]),
            (needs.memory_limit or queue.memory_limit) * slots,
        )
        for host, slots in layout
    )
    return Grant(
        queue.name,
        shares,
        route.environment.name if route.environment else "",
        needs.consumables,
        route.run_time,
        needs.warning_time or queue.warning_time,
    )
