"""`bpspool top`: the nodes and the jobs, kept up to date."""

import getpass
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from spooler.admin.jobs import job_table
from spooler.admin.session import Json, ask, print_json, table
from spooler.admin.status import as_json, node_table
from spooler.admin.trace_table import command, duration
from spooler.api import Client, Error, JobInfo
from spooler.model.requests import ClusterStatus, StatusQuery

MAX_TRACES = 20  # To read at each look.
COMMAND_WIDTH = 100


def top(
    interval: Annotated[
        float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="The time between updates.")
    ] = 2,
    json: Json = False,
) -> None:
    """Watch the nodes, the jobs and your programs.

    It goes on until Ctrl-C. Into a pipe, or with --json, it prints once.
    """
    if json:
        status, jobs = _look()
        print_json({**as_json(status), "jobs": jobs})
    elif not sys.stdout.isatty():
        print(_screen(*_look(), height=sys.maxsize))
    else:
        console = Console()
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                text = Text(_screen(*_look(), console.height), no_wrap=True, overflow="crop")
                text.highlight_regex(r"(?m)^(NODE|JOB) .*$", "reverse")
                live.update(text, refresh=True)
                time.sleep(interval)


def _look() -> tuple[ClusterStatus, list[JobInfo]]:
    return ask(StatusQuery(), ClusterStatus), Client().jobs()


def _screen(status: ClusterStatus, jobs: list[JobInfo], height: int) -> str:
    used = sum(node.slots_used for node in status.nodes)
    slots = sum(node.slots for node in status.nodes if node.state == "up")
    states = ", ".join(f"{n} {state}" for state, n in Counter(job.state for job in jobs).items())
    lines = [f"{time.strftime('%T')}  {used}/{slots} slots in use; jobs: {states or 'none'}", ""]
    lines += [*node_table(status).splitlines()[: max(2, height // 2 - 2)], ""]
    running_first = sorted(jobs, key=lambda job: not job.running)
    left = max(0, height - len(lines) - 1)
    programs = list(islice(_running_programs(running_first), max(0, left // 2 - 2)))
    below = ["", table(("JOB", "NODE", "TIME", "PROGRAM"), programs, ("TIME",))] if programs else []
    shown = running_first[: left - len(programs) - len(below)]
    return "\n".join([*lines, job_table(shown), *below])


def _running_programs(jobs: list[JobInfo]) -> Iterator[tuple[int, str, str, str]]:
    """The moved ones, of the jobs whose traces the user may read."""
    user = getpass.getuser()
    for job in sorted(jobs, key=lambda job: job.owner != user)[:MAX_TRACES]:
        with suppress(Error):
            for program in Client().programs(job.id) if job.running else ():
                if program.moved and program.seconds is None:
                    seconds = time.time() - program.started - program.waited
                    yield job.id, program.host, duration(seconds), command(program, COMMAND_WIDTH)
