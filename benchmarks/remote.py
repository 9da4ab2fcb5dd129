"""Times a command from inside a bash script, so that every way to run it pays the same."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import call

STREAM_BYTES = 500_000_000
_LOOP = """#!/bin/bash
set -eo pipefail
for ((round = 0; round < {rounds}; round++)); do
    start=$EPOCHREALTIME
    {command}
    times+=("$start $EPOCHREALTIME")
done
printf '%s\\n' "${{times[@]}}"
"""


def exec_ms(command: str, via: Sequence[str] = (), rounds: int = 101) -> float:
    return statistics.median(times_ms(command, via, rounds))


def times_ms(command: str, via: Sequence[str], rounds: int) -> list[float]:
    """Of `command`, in a script that `via` runs."""
    script = Path("loop.sh").absolute()
    script.write_text(_LOOP.format(command=command, rounds=rounds))
    script.chmod(0o755)
    spans = [line.split() for line in call(*via, str(script)).splitlines()]
    return [1000 * (float(end) - float(start)) for start, end in spans]


def round_trip_of(size: int, cat: str) -> str:
    """A command that fails unless `size` bytes go out to `cat` and all come back."""
    return f'[ "$(head -c {size} /dev/zero | {cat} | wc -c)" = {size} ]'


def stream_mb_s(cat: str, via: Sequence[str] = ()) -> float:
    return STREAM_BYTES / 1000 / exec_ms(round_trip_of(STREAM_BYTES, cat), via, rounds=3)
