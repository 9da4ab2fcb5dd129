"""What a site counts and caps: resources, the hosts that have them, quotas and requests."""

import re
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from nodeagent.protocol.attempt import Bytes
from spooler.model.policy import Count, Seconds

Fields = tuple[tuple[str, str], ...]

GLOBAL = "global"  # The host whose values and access lists hold for the whole site.
# Grid Engine has several names for the one memory that a node has.
MEMORY_NAMES = frozenset(
    ["mem_free", "ram_free", "m_mem_free", "virtual_free", "h_vmem", "s_vmem", "h_rss", "s_rss"]
)
BUILT_IN_AMOUNTS = MEMORY_NAMES | {"slots", "gpu"}

_SCALED = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,18})?)([kmgtKMGT]?)")
_TIME = re.compile(r"([0-9]{0,9}):([0-9]{0,9}):([0-9]{0,9})")
_WORDS = {"true": 1, "false": 0, "infinity": 2**62}


class Consumption(StrEnum):
    """For what a job is charged the amount that it asks for."""

    NONE = "NO"
    SLOT = "YES"
    TASK = "JOB"
    HOST = "HOST"


class Resource(Struct, frozen=True, omit_defaults=True, tag=True):
    """Something that jobs may ask for by name: a row of Grid Engine's complex(5)."""

    name: str
    shortcut: str = ""
    kind: str = "INT"
    relation: str = "<="  # Between the request, on the left, and what is offered.
    requestable: str = "YES"  # Or NO, or FORCED: only jobs that ask for it run where it is.
    consumption: Consumption = Consumption.NONE
    default: str = "0"  # What a job that does not ask for a consumable is charged.
    urgency: str = "0"
    other_fields: Fields = ()

    @property
    def is_exclusive(self) -> bool:
        return self.relation == "EXCL"

    @property
    def is_counted(self) -> bool:
        return self.consumption is not Consumption.NONE and not self.is_exclusive


class ExecutionHost(Struct, frozen=True, omit_defaults=True, tag=True):
    """What an admin says of a node, which need not have joined yet."""

    name: str
    values: Fields = ()  # Of resources.
    allowed: tuple[str, ...] = ()  # Access lists; none admits everyone.
    denied: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    denied_projects: tuple[str, ...] = ()
    other_fields: Fields = ()


class Scope(Struct, frozen=True, omit_defaults=True):
    """A filter of a quota's rule. Without patterns it takes everything."""

    patterns: tuple[str, ...] = ()  # One that starts with "!" excludes.
    each: bool = False  # The limit is for each that matches, not for all of them together.


class QuotaRule(Struct, frozen=True, omit_defaults=True):
    limits: Fields
    name: str = ""
    users: Scope = Scope()
    projects: Scope = Scope()
    pes: Scope = Scope()
    queues: Scope = Scope()
    hosts: Scope = Scope()


class QuotaSet(Struct, frozen=True, omit_defaults=True, tag=True):
    """Every set applies to a job, and in each set the first rule that matches."""

    name: str
    description: str = ""
    enabled: bool = True
    rules: tuple[QuotaRule, ...] = ()
    other_fields: Fields = ()


class Defaults(Struct, frozen=True, forbid_unknown_fields=True):
    run_time: Seconds = 0
    memory: Bytes = 0  # For each slot.
    queue: Annotated[str, Meta(max_length=512)] = ""


class Maxima(Struct, frozen=True, forbid_unknown_fields=True):
    """0 means no cap."""

    run_time: Seconds = 0
    memory: Bytes = 0  # For each slot.
    slots: Count = 0
    gpus: Count = 0  # On each node.
    tasks: Count = 0


class Requests(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[requests]` table: what a job gets unless it asks, and the most that it may ask for."""

    default: Defaults = Defaults()
    max: Maxima = Maxima()

    def __post_init__(self) -> None:
        for name in ("run_time", "memory"):
            if 0 < getattr(self.max, name) < getattr(self.default, name):
                raise ValueError(f"the default {name} is above the max; lower it")


def read_amount(text: str) -> float | None:
    """A count, bytes, seconds or a truth. `1k` is 1000, and `1K` is 1024."""
    if scaled := _SCALED.fullmatch(text):
        number, unit = scaled.groups()
        power = " kmgt".index(unit.lower() or " ")
        return float(float(number) * (1000 if unit.islower() else 1024) ** power)
    if time := _TIME.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in time.groups())
        return 3600 * hours + 60 * minutes + seconds
    return _WORDS.get(text.lower())


def whole_amount(text: str) -> int:
    return min(int(read_amount(text) or 0), 2**62)
