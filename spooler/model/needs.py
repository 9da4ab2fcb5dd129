"""What each task of a job asks for. Tasks with equal needs queue together, as one shape."""

from msgspec import Struct


class Needs(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    min_slots: int = 1  # 0 for work that only waits on the master, such as a DAG.
    max_slots: int = 1
    environment: str = ""  # A pattern of parallel environments; the one chosen lays the slots out.
    per_node: int = 0  # Without one: this many slots on each node, or 0 for anywhere.
    whole_nodes: int = 0  # This many idle nodes with all that they have, in place of slots.
    memory: int = 0  # Bytes set aside for each slot.
    memory_limit: int = 0  # Bytes for each slot, past which the attempt is killed.
    memory_warning: int = 0  # Likewise, past which it gets SIGXCPU.
    gpus: int = 0  # On each granted node.
    consumables: tuple[tuple[str, int], ...] = ()  # For the whole task.
    queues: tuple[str, ...] = ()  # Patterns, QUEUE or QUEUE@HOST; any one will do.
    project: str = ""
    run_time: float = 0  # Seconds until it is killed; 0 for the queue's limit.
    warning_time: float = 0  # Seconds until it gets USR1.
    # ClassAd expressions. TARGET is a node, with at least: Machine, Arch ("X86_64"), OpSys,
    # GridEngineArch ("lx-amd64"), Cpus, Slots, Gpus, Memory (MB), LoadAvg, and the admin's own.
    requirements: str = ""
    rank: str = ""
    attributes: tuple[tuple[str, str], ...] = ()  # The job's own, as expressions.
    resources: tuple[tuple[str, str], ...] = ()  # What the site's uncounted resources must offer.
    exclusive: bool = False  # It shares its nodes with no other task.
    local: bool = False  # It works on the master with no slot, and quotas count it as one.
    runs_nothing: bool = False  # It is a claim, so a described machine needs no agent for it.

    @property
    def slotless(self) -> bool:
        return not self.min_slots and not self.whole_nodes

    @property
    def only_waits(self) -> bool:
        return self.slotless and not self.local
