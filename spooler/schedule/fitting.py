"""Fits a request into what is free, best nodes first, and writes the grant."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from nodeagent.protocol.attempt import Share
from spooler.model.attempt import Grant
from spooler.schedule import queues
from spooler.schedule.layout import AllocationRule, Layout
from spooler.schedule.ledger import Ledger, LedgerHost, Resources
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import NodeSet, has_several

# What is free on a node, but kept for another job.
Withheld: TypeAlias = Callable[[LedgerHost], Resources | None]


def free_resources(route: Route, host: LedgerHost) -> Resources:
    return host.free(route.queue.name, queues.slots_on(route.queue, host.node))


def with_enough_free(ledger: Ledger, route: Route, nodes: NodeSet) -> NodeSet:
    """Those that may have enough free for the smallest useful part of the request."""
    demand = route.demand
    nodes &= route.usable & ledger.slots.at_least(demand.step)
    for cap, capped in route.caps.items():
        nodes &= ~(capped & ledger.busy_in[route.queue.name].at_least(cap - demand.step + 1))
    if nodes and demand.memory:
        nodes &= ledger.memory.nearly(demand.memory * demand.step)
    if nodes and demand.gpus:
        nodes &= ledger.gpus.at_least(demand.gpus)
    if nodes and demand.needs_idle_nodes:
        nodes &= ~ledger.busy.at_least(1)
    return nodes


def may_suffice(ledger: Ledger, route: Route, nodes: NodeSet) -> bool:
    """A quick count, which spares a wide job a visit to each of many nodes."""
    demand = route.demand
    if demand.rule is AllocationRule.ONE_NODE:
        return True
    if demand.rule in (AllocationRule.FIXED, AllocationRule.WHOLE_NODES):
        return nodes.bit_count() * demand.step >= demand.least
    return ledger.slots.sum_reaches(nodes, demand.least)


def split(nodes: NodeSet, preferences: list[list[NodeSet]]) -> Iterator[NodeSet]:
    """The nodes in tiers: by the first preference, within that by the second, and so on."""
    if not preferences or not has_several(nodes):
        yield nodes
        return
    for tier in preferences[0]:
        if part := nodes & tier:
            yield from split(part, preferences[1:])


def offers(
    ledger: Ledger, route: Route, tiers: Iterator[NodeSet], pack: bool, withheld: Withheld
) -> Iterator[tuple[LedgerHost, int]]:
    """Each node with the slots that the request could have there, best node first."""
    free = _free_offers(ledger, route, tiers, pack, withheld)
    return route.host_limits.cut(free, ledger.counts) if route.host_limits else free


def _free_offers(
    ledger: Ledger, route: Route, tiers: Iterator[NodeSet], pack: bool, withheld: Withheld
) -> Iterator[tuple[LedgerHost, int]]:
    # A job that may span nodes takes the emptiest even when packing, so as to span few.
    most_first = not pack or route.demand.rule in (
        AllocationRule.FILL_UP,
        AllocationRule.ROUND_ROBIN,
    )
    for tier in tiers:
        for index in ledger.slots.ordered(tier, most_first):
            host = ledger.hosts[index]
            resources = free_resources(route, host)
            if kept := withheld(host):
                resources = resources.minus(kept)
            yield host, route.demand.slots_in(resources, host)


def write_grant(route: Route, layout: Layout) -> Grant:
    needs, queue, whole = route.needs, route.queue, route.demand.rule is AllocationRule.WHOLE_NODES
    shares = tuple(
        Share(
            host.node.name,
            tuple(host.free_slot_numbers()[:slots]),
            route.demand.resources_for(slots, host).memory,
            tuple(host.free_gpu_numbers()[: None if whole else needs.gpus]),
            needs.memory_limit * slots,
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
        exclusive=needs.exclusive,
    )
