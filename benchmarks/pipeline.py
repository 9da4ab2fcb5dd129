"""Times `heavy < in | heavy > out` on shared storage, and counts what the master carries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.remote import STREAM_BYTES, times_ms
from benchmarks.timing import call

_ROUNDS = 9
_MASTERS_INTERFACE = "br0"


@contextmanager
def _files() -> Iterator[None]:
    """In the current directory, which the nodes share. No byte may be lost."""
    call("sh", "-c", f"head -c {STREAM_BYTES} /dev/zero > in; sync in")
    try:
        yield
        call("cmp", "in", "out")
    finally:
        for name in ("in", "out"):
            Path(name).unlink(missing_ok=True)


def pipeline_mb_s(cat: str, via: Sequence[str] = ()) -> float:
    """The best round counts: the disk's write-back slows others by up to three times."""
    with _files():
        quickest = min(times_ms(f"rm -f out; {cat} < in | {cat} > out", via, _ROUNDS))
    return STREAM_BYTES / 1000 / quickest


def master_percent(cat: str, via: Sequence[str]) -> float:
    """All that the master sends and receives meanwhile, as a share of the pipeline's bytes."""

    def carried() -> int:
        counters = psutil.net_io_counters(pernic=True)[_MASTERS_INTERFACE]
        return counters.bytes_sent + counters.bytes_recv

    before = carried()
    pipeline_mb_s(cat, via)
    return 100 * (carried() - before) / (_ROUNDS * STREAM_BYTES)
