"""How the cluster is shared: the `[policy]` table of the configuration file."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct, field

Count = Annotated[int, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Factor = Annotated[float, Meta(ge=1e-6, le=1e9)]

# To set one of these would change what jobs match, and not what the node gives them.
_SET_ELSEWHERE = {
    "slots": "start the node's agent with --slots",
    "gpus": "start the node's agent with CUDA_VISIBLE_DEVICES",
}


class PreemptReason(StrEnum):
    """What entitles a waiting job to evict a running one."""

    PRIORITY = "priority"
    RANK = "rank"
    FAIR_SHARE = "fair_share"


class NodeTraits(Struct, frozen=True, forbid_unknown_fields=True):
    attributes: dict[str, Any] = {}
    requirements: str = ""  # ClassAd expressions, in which TARGET is a job.
    rank: str = ""

    def __post_init__(self) -> None:
        for name, value in self.attributes.items():
            items = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str | int | float) for item in items):
                raise ValueError(f"{name} must be a string, a number, a boolean or a list of them")
            if cure := _SET_ELSEWHERE.get(name.lower()):
                raise ValueError(f"{name} cannot be set here; {cure}")
        if self.memory is not None and not (type(self.memory) is int and 0 < self.memory < 2**40):
            raise ValueError("Memory must be a whole number of megabytes, above 0")

    @property
    def memory(self) -> int | None:
        return next((n for name, n in self.attributes.items() if name.lower() == "memory"), None)


class Pool(Struct, frozen=True, forbid_unknown_fields=True):
    nodes: tuple[str, ...]  # Patterns.
    allowed: tuple[str, ...] = ()  # USER or @GROUP; none admits everyone.
    priority: dict[str, int] = {}  # By USER or @GROUP; higher goes first, and others have 0.


class Allowance(Struct, frozen=True, forbid_unknown_fields=True):
    factor: Factor = 1
    slots: Count | None = None  # The most at one time.


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    consumables: dict[str, Count] = {}
    nodes: dict[str, NodeTraits] = {}  # By pattern; a later entry is laid over an earlier one.
    pools: dict[str, Pool] = {}
    users: dict[str, Allowance] = {}  # "*" stands for each user who is not named.
    group_shares: dict[str, Allowance] = field(default_factory=dict, name="groups")
    half_life: Annotated[float, Meta(ge=1, le=1e9)] = 86_400
    priority_first: bool = False  # Whether a job's priority also counts against other users.
    pack: bool = False  # Whether to fill busy nodes before idle ones.
    preempt: frozenset[PreemptReason] = frozenset()
    grace: Seconds = 30

    def groups(self) -> set[str]:
        """The Unix groups that it names."""
        entries = (name for pool in self.pools.values() for name in (*pool.allowed, *pool.priority))
        return {*self.group_shares, *(name[1:] for name in entries if name.startswith("@"))}
