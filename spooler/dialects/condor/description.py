"""A submit file once it is read: what is kept of it, and from which any proc can be expanded."""

import json
import re
from bisect import bisect_right
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spooler.dialects.condor.macros import Macros
from spooler.dialects.condor.queue_statement import fields
from spooler.model.task_set import TaskSet

CLUSTER_MACROS = frozenset({"cluster", "clusterid", "jobid"})
_CLOCK_MACROS = ("submit_time", "year", "month", "day")  # Every submit file has them.


class ProcGroup(Struct, frozen=True, omit_defaults=True):
    """The procs of one queue statement: `steps` of them for each item."""

    first: int
    macros: dict[str, str]  # By lower-case name, not expanded. +Name is "my.name".
    steps: int = 1
    variables: tuple[str, ...] = ()
    items: tuple[tuple[int, str], ...] = ((0, ""),)  # Each with its index before any slice.

    @property
    def procs(self) -> range:
        return range(self.first, self.first + self.steps * len(self.items))


class Edit(Struct, frozen=True):
    """Macros that condor_qedit has set for some procs."""

    procs: TaskSet
    macros: dict[str, str]


class Description(Struct, frozen=True, omit_defaults=True):
    source: str
    directory: str
    batches: tuple[ProcGroup, ...]
    spellings: dict[str, str] = {}  # Of the +attributes.
    environment: dict[str, str] = {}  # Only what $ENV() may ask for.
    seed: int = 0
    edits: tuple[Edit, ...] = ()

    @property
    def count(self) -> int:
        return self.batches[-1].procs.stop if self.batches else 0

    def batch_of(self, proc: int) -> ProcGroup:
        return self.batches[bisect_right(self.batches, proc, key=lambda each: each.first) - 1]

    def macros(self, cluster: int, proc: int, node: int | None = None) -> Macros:
        batch = self.batch_of(proc)
        row, step = divmod(proc - batch.first, batch.steps)
        index, item = batch.items[row]
        own = {
            "cluster": str(cluster),
            "clusterid": str(cluster),
            "jobid": f"{cluster}.{proc}",
            "process": str(proc),
            "procid": str(proc),
            "step": str(step),
            "row": str(index),
            "itemindex": str(index),
        }
        if node is not None:
            own["node"] = str(node)
        own.update(zip(batch.variables, fields(item, len(batch.variables)), strict=True))
        defined = batch.macros
        for edit in self.edits:
            defined = defined | edit.macros if proc in edit.procs else defined
        return Macros(defined, self.environment, self.directory, own, f"{self.seed} {proc}")


def encode(description: Description) -> bytes:
    """In JSON, whose escapes can hold the bytes of a file name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(description), separators=(",", ":")).encode()


@lru_cache(maxsize=64)
def decode(request: bytes) -> Description:
    return msgspec.convert(json.loads(request), Description)


def lasting(stored: bytes) -> bytes:
    """Without when and where it was submitted."""
    read = decode(stored)
    return encode(replace(read, batches=tuple(map(_without_unused_clock, read.batches)), seed=0))


def _without_unused_clock(batch: ProcGroup) -> ProcGroup:
    texts = "\n".join([*batch.macros.values(), *(item for _, item in batch.items)]).lower()
    unused = [name for name in _CLOCK_MACROS if not re.search(rf"\b{name}\b", texts)]
    return replace(batch, macros={k: v for k, v in batch.macros.items() if k not in unused})
