"""The site's defaults and caps for requests. Every grant passes here, whatever its dialect."""

from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from spooler.model.needs import Needs
from spooler.model.resources import BUILT_IN_AMOUNTS, MEMORY_NAMES, read_amount
from spooler.model.site import Queue, Site

ROUNDING = 128 << 20  # HTCondor's limit lies up to this far above the memory that was asked for.


def with_defaults(needs: Needs, queue: Queue, site: Site) -> Needs:
    """What a task gets in that queue. A default gives way to a queue's lower limit."""
    if needs.only_waits:
        return needs
    default, most = site.requests.default, site.requests.max
    counted = {
        name: amount
        for name, resource in site.resources.items()
        if resource.is_counted and (amount := ceil(read_amount(resource.default) or 0))
    }
    memory, limit = needs.memory, needs.memory_limit
    if not memory and not limit:
        sizes = {name: size for name, size in counted.items() if name in MEMORY_NAMES}
        limits = (size for name, size in sizes.items() if name.startswith("h_"))
        limit = default.memory or min(limits, default=0)
        memory = default.memory or max(sizes.values(), default=0)
        limit = limit and int(_least(limit, queue.memory_limit))
        memory = memory and int(_least(memory, limit, queue.memory_limit, most.memory))
    others = {name: amount for name, amount in counted.items() if name not in BUILT_IN_AMOUNTS}
    return replace(
        needs,
        memory=memory,
        memory_limit=int(_least(limit or queue.memory_limit, most.memory)),
        run_time=needs.run_time or _least(default.run_time, queue.run_time, most.run_time),
        consumables=tuple(sorted((others | dict(needs.consumables)).items())),
    )


def _least(*limits: float) -> float:
    """0 stands for no limit."""
    return min(filter(None, limits), default=0)


def over_caps(needs: Needs, site: Site) -> Iterator[str]:
    most = site.requests.max
    if 0 < most.run_time < needs.run_time and not needs.only_waits:
        yield f"this site allows a run time of {most.run_time:.0f} s at most"
    if 0 < most.memory < max(needs.memory or needs.memory_limit, needs.memory_limit - ROUNDING):
        yield f"this site allows {most.memory >> 20} MB of memory a slot at most"
    if 0 < most.slots < max(needs.min_slots, needs.whole_nodes):
        yield f"this site allows {most.slots} slots a job at most"
    if 0 < most.gpus < needs.gpus:
        yield f"this site allows {most.gpus} GPUs a node at most"
