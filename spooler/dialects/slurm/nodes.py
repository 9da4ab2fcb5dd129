"""A node in a partition, as sinfo and scontrol see it."""

from typing import NamedTuple

from spooler.dialects.call import Call
from spooler.dialects.slurm import hostlist
from spooler.dialects.slurm.formats import or_null
from spooler.model.node import Node
from spooler.model.site import Queue

SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "drained": "drain", "draining": "drng"}


class Member(NamedTuple):
    call: Call
    queue: Queue
    node: Node
    cpus: int

    @property
    def used(self) -> int:
        return min(self.cpus, self.call.scheduler.slots_used(self.node.name))

    @property
    def reason(self) -> str:
        """Why it takes no work; empty if it does."""
        node, queue = self.node, self.queue.name
        if not node.up:
            return "Not responding"
        closed = "disabled by an admin" if queue in node.disabled | node.suspended else ""
        return node.drained or node.errors.get(queue) or closed

    @property
    def state(self) -> str:
        if not self.node.up:
            return "down*"
        if self.reason:
            return "draining" if self.used else "drained"
        return "idle" if not self.used else "mixed" if self.used < self.cpus else "allocated"

    @property
    def megabytes(self) -> int:
        stated = self.call.scheduler.node_ad(self.node.name).get("Memory")
        return stated if isinstance(stated, int) else 0

    @property
    def free_megabytes(self) -> int:
        return max(0, self.megabytes - (self.node.heartbeat.memory_used >> 20))

    @property
    def disk_megabytes(self) -> int:
        return self.node.hello.machine.disk >> 20 if self.node.hello else 0

    @property
    def gres(self) -> str:
        count = self.node.hello.machine.gpus if self.node.hello else 0
        return f"gpu:{count}" if count else "(null)"

    @property
    def features(self) -> str:
        listed = self.call.scheduler.node_ad(self.node.name).get("Features")
        return or_null(",".join(map(str, listed)) if isinstance(listed, list | tuple) else "")


def members(call: Call) -> list[Member]:
    """In the order of their nodes' names."""
    found = [Member(call, *each) for each in call.scheduler.queue_instances() if each[2]]
    places = {name: at for at, name in enumerate(hostlist.in_order(call.state.nodes))}
    return sorted(found, key=lambda member: places[member.node.name])
