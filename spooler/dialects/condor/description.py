"""A submit file once it is read: what is kept of it, and from which any proc can be expanded."""

import json
from bisect import bisect_right
from functools import lru_cache

import msgspec
from msgspec import Struct

from spooler.dialects.condor.macros import Macros
from spooler.dialects.condor.queue_statement import fields

CLUSTER_MACROS = frozenset({"cluster", "clusterid", "jobid"})


class Batch(Struct, frozen=True, omit_defaults=True):
    """The procs of one queue statement: `steps` of them for each item."""

    first: int
    macros: dict[str, str]  # By lower-case name, not expanded. +Name is "my.name".
    steps: int = 1
    variables: tuple[str, ...] = ()
    items: tuple[tuple[int, str], ...] = ((0, ""),)  # Each with its index before any slice.

    @property
    def procs(self) -> range:
        return range(self.first, self.first + self.steps * len(self.items))


class Description(Struct, frozen=True, omit_defaults=True):
    source: str
    directory: str
    batches: tuple[Batch, ...]
    spellings: dict[str, str] = {}  # Of the +attributes.
    environment: dict[str, str] = {}  # Only what $ENV() may ask for.
    seed: int = 0

    @property
    def count(self) -> int:
        return self.batches[-1].procs.stop if self.batches else 0

    def batch_of(self, proc: int) -> Batch:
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
        return Macros(batch.macros, self.environment, self.directory, own, f"{self.seed} {proc}")


def encode(description: Description) -> bytes:
    """In JSON, whose escapes can hold the bytes of a file name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(description), separators=(",", ":")).encode()


@lru_cache(maxsize=64)
def decode(request: bytes) -> Description:
    return msgspec.convert(json.loads(request), Description)
