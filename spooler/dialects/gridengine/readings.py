"""The resources of a host or a queue instance, as the -F of qstat and qhost shows them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spooler.core.state import State
from spooler.dialects.gridengine import resources
from spooler.dialects.gridengine.definition_values import clock
from spooler.dialects.gridengine.instances import Instance
from spooler.model.node import Node, grid_engine_arch


class Reading(NamedTuple):
    source: str  # Host or queue; then load value, consumable or fixed.
    name: str
    value: str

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


def of_host(state: State, node: Node, names: Sequence[str]) -> list[Reading]:
    return _named(state, _of_host(state, node), names)


def of_queue(state: State, instance: Instance, names: Sequence[str]) -> list[Reading]:
    queue = instance.queue
    own = [
        Reading("qf", "qname", queue.name),
        Reading("qf", "hostname", instance.node.name),
        Reading("qc", "slots", str(instance.slots - instance.used)),
        Reading("qf", "seq_no", str(queue.order)),
        Reading("qf", "rerun", f"{queue.rerunnable:f}"),
        Reading("qf", "s_rt", clock(queue.warning_time) if queue.warning_time else "infinity"),
        Reading("qf", "h_rt", clock(queue.run_time) if queue.run_time else "infinity"),
        Reading("qf", "h_vmem", size(queue.memory_limit, 3) if queue.memory_limit else "infinity"),
    ]
    return _named(state, [*_of_host(state, instance.node), *own], names)


def _of_host(state: State, node: Node) -> Iterator[Reading]:
    for name, value in load_values(node).items():
        if isinstance(value, int):
            yield Reading("hl", name, size(value, 3))
        else:
            yield Reading("hl", name, value if isinstance(value, str) else f"{value:f}")
    if node.hello and node.hello.machine.gpus:
        shares = (share for each in state.attempts_on(node.name) for share in each.grant.shares)
        taken = sum(len(share.gpus) for share in shares if share.node == node.name)
        yield Reading("hc", "gpu", str(node.hello.machine.gpus - taken))


def _named(state: State, readings: Iterable[Reading], names: Sequence[str]) -> list[Reading]:
    if not names:
        return list(readings)
    full = {each.name for each in resources.complexes(state.site) if each.shortcut in names}
    return [each for each in readings if each.name in names or each.name in full]
