"""A sweep of 1,280 programs of 2 s on 128 slots, whose best possible time is 20 s."""

import shlex
from pathlib import Path

from benchmarks.timing import Failure, call, seconds

NODES, SLOTS, PROGRAMS, SECONDS = 16, 128, 1280, 2


def sweep_s(spread: str, sleep: str, via: tuple[str, ...] = ()) -> float:
    """`spread` runs `sleep` once for each line of its input, with that line as the argument."""
    line = f"yes {SECONDS} | head -n {PROGRAMS} | {spread} {shlex.quote(sleep)}"
    Path("sweep.sh").write_text(f"#!/bin/sh\n{line}\n")
    Path("sweep.sh").chmod(0o755)
    taken = seconds(lambda: call(*via, "./sweep.sh"))
    if taken < PROGRAMS * SECONDS / SLOTS:
        raise Failure(f"more than {SLOTS} programs ran at once, or some did not run")
    return taken


XARGS = f"xargs -P {SLOTS} -n 1"
