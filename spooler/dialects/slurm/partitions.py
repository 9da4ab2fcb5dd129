"""Queues, which Slurm's commands call partitions."""

from spooler.dialects.call import Call
from spooler.dialects.slurm.errors import Unsubmittable
from spooler.dialects.slurm.words import items


def default_partition(call: Call) -> str:
    site = call.state.site
    if chosen := call.scheduler.queue_named(site.slurm.default_partition):
        return chosen.name
    return min(((queue.order, name) for name, queue in site.queues.items()), default=(0, ""))[1]


def queue_name(call: Call, partition: str) -> str:
    """Empty if there is no such partition, and the site maps none."""
    if queue := call.scheduler.queue_named(partition):
        return queue.name
    return default_partition(call) if call.state.site.slurm.map_unknown_partitions else ""


def queues_named(call: Call, partitions: str) -> tuple[str, ...]:
    queues = {name: queue_name(call, name) for name in items(partitions)}
    if unknown := [name for name, queue in queues.items() if not queue]:
        raise Unsubmittable(
            f"invalid partition specified: {unknown[0]}",
            "Invalid partition name specified",
            cure=f"choose among {', '.join(call.state.site.queues)}, or have bpspool.toml set "
            "map_unknown_partitions = true under [slurm]",
        )
    return tuple(dict.fromkeys(queues.values()))


def selected(call: Call, partitions: str) -> set[str]:
    """The queues that a command's filter names."""
    return {queue_name(call, name) for name in items(partitions)}
