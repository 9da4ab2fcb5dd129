"""`bpspool wait`: returns when jobs have ended."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from spooler.admin.session import JobIds, Json, Tree, print_json
from spooler.api import Client, JobInfo, JobState

if TYPE_CHECKING:
    from rich.progress import Progress

TIMED_OUT = 124
_NEEDS_A_PERSON = (JobState.STUCK, JobState.ERROR)


def wait(
    jobs: JobIds,
    tree: Tree = False,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, max=1e9, metavar="SECONDS", help="Give up after this long."),
    ] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end.

    It exits with the status of the first job that failed, or with 124 at the timeout.
    """
    latest: dict[int, JobInfo] = {}
    meter = _Meter()
    try:
        for info in Client().events(*jobs, tree=tree, timeout=timeout):
            before, latest[info.id] = latest.get(info.id), info
            meter.update(before, info)
            changed = before is None or before.state != info.state
            if changed and (info.status or info.state in _NEEDS_A_PERSON):
                print(
                    f"bpspool: job {info.id}: {info.state}; see `bpspool why {info.id}`",
                    file=sys.stderr,
                )
        status = next((info.status for _, info in sorted(latest.items()) if info.status), 0)
    except TimeoutError:
        print(f"bpspool: not ended after {timeout:g} s", file=sys.stderr)
        status = TIMED_OUT
    finally:
        meter.finish()
    if json:
        print_json([info for _, info in sorted(latest.items())])
    raise typer.Exit(status)


class _Meter:
    """A progress bar on a terminal. Elsewhere, a line at each tenth of the way."""

    def __init__(self) -> None:
        self._tasks = self._done = self._failed = self._running = self._tenths = 0
        self._bar = _progress_bar() if sys.stderr.isatty() else None

    def update(self, before: JobInfo | None, after: JobInfo) -> None:
        for sign, info in ((-1, before), (1, after)):
            if info:
                self._tasks += sign * info.tasks
                self._done += sign * (info.succeeded + info.failed)
                self._failed += sign * info.failed
                self._running += sign * info.running
        tenths, self._tenths = self._tenths, 10 * self._done // self._tasks
        line = f"{self._done}/{self._tasks} ended, {self._failed} failed, {self._running} running"
        if self._bar:
            row = self._bar.task_ids[0] if self._bar.task_ids else self._bar.add_task(line)
            self._bar.update(row, description=line, total=self._tasks, completed=self._done)
            self._bar.start()
        elif after.tasks > 1 and self._tenths > tenths:
            print(line, file=sys.stderr)

    def finish(self) -> None:
        if self._bar:
            self._bar.stop()


def _progress_bar() -> "Progress":
    """While it runs, what is printed to standard error appears above it."""
    from rich.console import Console  # It is imported late, since a script that waits draws no bar.
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, markup=False, highlight=False)
    return Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False)
