"""The settings and parallel environments with which one queue would take a request."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from spooler.model.site import ParallelEnvironment, Queue, Site
from spooler.schedule import queues
from spooler.schedule.access import MatchKey
from spooler.schedule.hosts import queue_on
from spooler.schedule.layout import SlotDemand
from spooler.schedule.node_index import NodeIndex
from spooler.schedule.node_sets import EVERY_NODE, NodeSet


def choices(
    queue: Queue, key: MatchKey, site: Site, node_index: NodeIndex, objections: list[str]
) -> list[tuple[Queue, ParallelEnvironment | None, NodeSet]]:
    """A queue's settings may differ by host. A job spans only hosts whose limits agree.

    It adds to `objections` why the others will not do.
    """
    variants = {queue: EVERY_NODE}
    if queue.overrides:
        variants = node_index.ask(
            ("variant", queue.name), lambda host: queue_on(queue, host.node.name, site)
        )
    ways: dict[object, tuple[Queue, ParallelEnvironment | None, NodeSet]] = {}
    for variant, nodes in variants.items():
        own = list(queues.objections(variant, key, site))
        objections += own
        for environment in () if own else _environments(variant, key, site, objections):
            alike = environment, variant.run_time, variant.warning_time, variant.memory_limit
            before = ways[alike][2] if alike in ways else 0
            ways[alike] = variant, environment, before | nodes
    return list(ways.values())


def _environments(
    queue: Queue, key: MatchKey, site: Site, objections: list[str]
) -> Iterator[ParallelEnvironment | None]:
    pattern = key.needs.environment
    if not pattern:
        demand = SlotDemand.of(key.needs, None)
        if demand.least <= demand.most:
            yield None
        else:
            objections.append(
                f"its slots are no multiple of {demand.step}, its number for each node"
            )
        return
    names = [n for n in queue.environments if n in site.environments and fnmatchcase(n, pattern)]
    if not names:
        objections.append(f"queue {queue.name} offers no parallel environment {pattern}")
    for name in names:
        environment = site.environments[name]
        demand = SlotDemand.of(key.needs, environment)
        if not key.may_use(environment, site):
            objections.append(f"{name} does not admit {key.owner.name}")
        elif demand.least > demand.most:
            objections.append(f"{name} grants slots in multiples of {demand.step}")
        else:
            yield environment
