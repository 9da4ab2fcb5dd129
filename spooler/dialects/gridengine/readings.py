"""The resources of a host or a queue instance, as the -F of qstat and qhost shows them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.gridengine import resources
from spooler.dialects.gridengine.instances import Instance
from spooler.model.node import Node, grid_engine_arch
from spooler.model.resources import GLOBAL, MEMORY_NAMES, Fields, read_amount
from spooler.schedule import quotas


class ResourceReading(NamedTuple):
    source: str  # Global, host or queue; then load value, consumable or fixed.
    name: str
    value: str
    left: float = 0  # Of a consumable.

    def __str__(self) -> str:
        return f"{self.source}:{self.name}={self.value}"


def size(amount: float, decimals: int) -> str:
    power = next((power for power in (4, 3, 2, 1) if amount >= 1024**power), 0)
    return f"{amount / 1024**power:.{decimals}f}{' KMGT'[power].strip()}"


def load_values(node: Node) -> dict[str, str | int | float]:
    """Sizes are the integers, in bytes. A node that is down has none."""
    if not (node.up and node.hello):
        return {}
    machine, beat = node.hello.machine, node.heartbeat
    total = {"mem": machine.memory, "swap": machine.swap, "virtual": machine.memory + machine.swap}
    used = {
        "mem": beat.memory_used,
        "swap": beat.swap_used,
        "virtual": beat.memory_used + beat.swap_used,
    }
    return {
        "load_avg": float(beat.load),
        "arch": grid_engine_arch(machine.architecture),
        "num_proc": str(machine.cpus),
        **{f"{kind}_free": total[kind] - used[kind] for kind in total},
        **{f"{kind}_total": amount for kind, amount in total.items()},
        **{f"{kind}_used": amount for kind, amount in used.items()},
        "m_socket": str(machine.sockets),
        "m_core": str(machine.cores),
        "m_thread": str(machine.cpus),
        "np_load_avg": beat.load / max(1, machine.cpus),
    }


def of_host(call: Call, node: Node | None, names: Sequence[str]) -> list[ResourceReading]:
    """With no node, those of the whole site. Unlike qstat, qhost gives a count six decimals."""
    readings = _named(call, [*_of_site(call), *(_of_host(call, node) if node else ())], names)
    return [
        each._replace(value=f"{each.left:f}")
        if each.name in call.state.site.consumables and each.value.lstrip("-").isdecimal()
        else each
        for each in readings
    ]


def of_queue(call: Call, instance: Instance, names: Sequence[str]) -> list[ResourceReading]:
    queue, site = instance.queue, call.state.site
    free = instance.slots - instance.used
    counted = quotas.queue_consumables(queue.name, instance.node.name, site)
    own = [
        ResourceReading("qf", "qname", queue.name),
        ResourceReading("qf", "hostname", instance.node.name),
        ResourceReading("qc", "slots", str(free), free),
        *_stated(call, "q", queue.values, _left(call, counted)),
        ResourceReading("qf", "seq_no", str(queue.order)),
        ResourceReading("qf", "rerun", f"{queue.rerunnable:f}"),
        ResourceReading(
            "qf", "s_rt", format_duration(queue.warning_time) if queue.warning_time else "infinity"
        ),
        ResourceReading(
            "qf", "h_rt", format_duration(queue.run_time) if queue.run_time else "infinity"
        ),
        ResourceReading(
            "qf", "h_vmem", size(queue.memory_limit, 3) if queue.memory_limit else "infinity"
        ),
    ]
    return _named(call, [*_of_site(call), *_of_host(call, instance.node), *own], names)


def _of_site(call: Call) -> Iterator[ResourceReading]:
    site = call.state.site
    return _stated(call, "g", site.host(GLOBAL).values, _left(call, quotas.site_consumables(site)))


def _of_host(call: Call, node: Node) -> Iterator[ResourceReading]:
    for name, value in load_values(node).items():
        if isinstance(value, int):
            yield ResourceReading("hl", name, size(value, 3))
        else:
            yield ResourceReading("hl", name, value if isinstance(value, str) else f"{value:f}")
    if not node.hello:
        return
    site, free = call.state.site, call.scheduler.free_on(node.name)
    values = site.host(node.name).values
    left = _left(call, quotas.host_consumables(node.name, site))
    left |= {"gpu": free.gpus, **dict.fromkeys(MEMORY_NAMES, free.memory)}
    alone = any(
        each.grant.exclusive and node.name in each.grant.nodes
        for each in call.state.attempts_on(node.name)
    )
    for name, text in values:
        if name in site.resources and site.resources[name].is_exclusive:
            left[name] = int(bool(read_amount(text)) and not alone)
    found = (("gpu", "0"),) * bool(node.hello.machine.gpus)
    yield from _stated(call, "h", (*found, *values), left)


def _left(call: Call, counted: Iterable[quotas.Quota]) -> dict[str, int]:
    return {each.resource: each.total - call.scheduler.in_use(each.tally) for each in counted}


def _stated(
    call: Call, level: str, values: Fields, left: dict[str, int]
) -> Iterator[ResourceReading]:
    """What an admin has given at one level, with what is left in place of a consumable's total."""
    known = resources.complexes(call.state.site) if values else []
    kinds = {each.name: each.kind for each in known}
    for name, text in dict(values).items():
        amount = left.get(name, read_amount(text) or 0)
        match kinds.get(name, resources.ValueType.INT if name in left else None):
            case resources.ValueType.MEMORY:
                text = size(amount, 3)
            case resources.ValueType.TIME:
                text = format_duration(max(0, amount))
            case resources.ValueType.INT:
                text = str(int(amount))
            case resources.ValueType.BOOL | resources.ValueType.DOUBLE:
                text = f"{amount:f}"
        yield ResourceReading(level + "fc"[name in left], name, text, amount)


def _named(
    call: Call, readings: Iterable[ResourceReading], names: Sequence[str]
) -> list[ResourceReading]:
    """One for each name: the innermost, or of a consumable the one with the least left."""
    binding: dict[str, ResourceReading] = {}
    for each in readings:
        outer = binding.get(each.name)
        if not (outer and outer.source[1] == "c" == each.source[1] and outer.left < each.left):
            binding[each.name] = each
    if not names:
        return list(binding.values())
    full = {each.name for each in resources.complexes(call.state.site) if each.shortcut in names}
    return [each for each in binding.values() if each.name in names or each.name in full]
