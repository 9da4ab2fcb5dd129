"""Runs commands, and times them."""

import statistics
import subprocess
import time
from collections.abc import Callable

import psutil

ROW_SECONDS = 5


class Failure(Exception):
    """A row has no honest value."""


def call(*argv: str, stdin: str = "") -> str:
    # No timeout here: with one, subprocess polls for the exit and blurs short timings.
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise Failure(
            f"{' '.join(argv[:12])}: status {done.returncode}: {done.stderr.strip()[:300]}"
        )
    return done.stdout


def seconds(act: Callable[[], object]) -> float:
    start = time.perf_counter()
    act()
    return time.perf_counter() - start


def busy_seconds() -> float:
    """All of a testbed's hosts share this machine's CPUs."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


def median(sample: Callable[[], float], most: int, least: int = 3) -> float:
    end = time.monotonic() + ROW_SECONDS
    samples: list[float] = []
    while len(samples) < least or (len(samples) < most and time.monotonic() < end):
        samples.append(sample())
    return statistics.median(samples)


def median_ms(act: Callable[[], object], most: int) -> float:
    return 1000 * median(lambda: seconds(act), most)


def until(condition: Callable[[], bool]) -> None:
    """Poll, late by 2% of the wait at most, so that a slow peer is not loaded by the polling."""
    start = time.monotonic()
    while not condition():
        time.sleep(max(0.0005, (time.monotonic() - start) / 50))
