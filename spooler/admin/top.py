"""`bpspool top`: the nodes and the jobs, kept up to date."""

import sys
import time
from collections import Counter
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from spooler.admin.jobs import job_table
from spooler.admin.session import Json, ask, print_json
from spooler.admin.status import as_json, node_table
from spooler.api import Client, JobInfo
from spooler.model.requests import Status, StatusQuery


def top(
    interval: Annotated[float, typer.Option(min=0.1, max=3600, metavar="SECONDS")] = 2,
    json: Json = False,
) -> None:
    """Watch the nodes and everyone's jobs until Ctrl-C. A pipe, or --json, gets one look."""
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


def _look() -> tuple[Status, list[JobInfo]]:
    return ask(StatusQuery(), Status), Client().jobs()


def _screen(status: Status, jobs: list[JobInfo], height: int) -> str:
    used = sum(node.slots_used for node in status.nodes)
    slots = sum(node.slots for node in status.nodes if node.state == "up")
    states = ", ".join(f"{n} {state}" for state, n in Counter(job.state for job in jobs).items())
    lines = [f"{time.strftime('%T')}  {used}/{slots} slots in use; jobs: {states or 'none'}", ""]
    lines += [*node_table(status).splitlines()[: max(2, height // 2 - 2)], ""]
    running_first = sorted(jobs, key=lambda job: not job.running)
    return "\n".join([*lines, job_table(running_first[: max(0, height - len(lines) - 1)])])
