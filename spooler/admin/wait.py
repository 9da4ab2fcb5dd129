"""`bpspool wait`: returns when jobs have ended."""

import sys
from typing import Annotated

import typer

from spooler.admin.session import JobIds, Json, Tree, print_json
from spooler.api import Client, JobInfo, JobState

TIMED_OUT = 124
_NEEDS_A_PERSON = (JobState.STUCK, JobState.ERROR)


def wait(
    jobs: JobIds,
    tree: Tree = False,
    timeout: Annotated[float | None, typer.Option(min=0, max=1e9, metavar="SECONDS")] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end. Exits as the first that failed did, or with 124 at the timeout."""
    latest: dict[int, JobInfo] = {}
    meter = _Meter()
    try:
        for info in Client().events(*jobs, tree=tree, timeout=timeout):
            before, latest[info.id] = latest.get(info.id), info
            meter.update(before, info)
            changed = before is None or before.state != info.state
            if changed and (info.status or info.state in _NEEDS_A_PERSON):
                meter.say(f"job {info.id}: {info.state}; see `bpspool why {info.id}`")
        status = next((info.status for _, info in sorted(latest.items()) if info.status), 0)
    except TimeoutError:
        meter.say(f"not ended after {timeout:g} s")
        status = TIMED_OUT
    meter.finish()
    if json:
        print_json([info for _, info in sorted(latest.items())])
    raise typer.Exit(status)


class _Meter:
    """A line that is redrawn on a terminal. Elsewhere it is printed at each tenth of the way."""

    def __init__(self) -> None:
        self._tasks = self._done = self._failed = self._running = self._tenths = 0
        self._terminal = sys.stderr.isatty()

    def update(self, before: JobInfo | None, after: JobInfo) -> None:
        for sign, info in ((-1, before), (1, after)):
            if info:
                self._tasks += sign * info.tasks
                self._done += sign * (info.succeeded + info.failed)
                self._failed += sign * info.failed
                self._running += sign * info.running
        tenths, self._tenths = self._tenths, 10 * self._done // self._tasks
        line = f"{self._done}/{self._tasks} ended, {self._failed} failed, {self._running} running"
        if self._terminal:
            print(
                f"\r\033[K[{'#' * 2 * self._tenths:20}] {line}", end="", file=sys.stderr, flush=True
            )
        elif after.tasks > 1 and self._tenths > tenths:
            print(line, file=sys.stderr)

    def say(self, text: str) -> None:
        print("\r\033[K" * self._terminal + f"bpspool: {text}", file=sys.stderr)

    def finish(self) -> None:
        if self._terminal:
            print(file=sys.stderr)
