"""`bpspool jobs`: a line for each job, whichever command submitted it."""

import os
import pwd
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer

from spooler.admin.session import Json, Tree, job_id, print_json, table
from spooler.api import Client, Error, JobInfo
from spooler.dialects.durations import format_duration

RECENT = 1000
MAX_INDENT = 40


def jobs(
    ids: Annotated[
        list[int] | None,
        typer.Argument(
            metavar="[JOB]...", parser=job_id, help="A job's number, or the id that qsub printed."
        ),
    ] = None,
    ended: Annotated[bool, typer.Option("--all", help=f"Add the last {RECENT} to end.")] = False,
    user: Annotated[
        str | None, typer.Option(metavar="USER", help="Whose jobs; '*' for everyone's.")
    ] = None,
    tree: Tree = False,
    json: Json = False,
) -> None:
    """List your jobs, or the ones named.

    An array job has many tasks, and any other job has one. A slot is one CPU of a node.
    """
    client = Client()
    if ids:
        found = [info for job in ids for info in (client.tree(job) if tree else [client.job(job)])]
    else:
        owner = None if user == "*" else user or _own_name()
        found = client.jobs(owner=owner, ended=RECENT * ended)
        for root in _roots_of_live_trees(client, found) if tree else ():
            found += client.tree(root)
    found = sorted({info.id: info for info in found}.values(), key=lambda info: info.id)
    if json:
        print_json(found)
    elif found:
        print(job_table(found, tree))


def job_table(found: list[JobInfo], tree: bool = False) -> str:
    nested = _nested(found) if tree else ((0, info) for info in found)
    rows = (
        (
            "  " * min(depth, MAX_INDENT) + str(info.id),
            *(info.name, info.owner, info.state, progress(info), info.slots, _elapsed(info)),
            ",".join(info.nodes),
        )
        for depth, info in nested
    )
    return table(("JOB", "NAME", "OWNER", "STATE", "TASKS", "SLOTS", "TIME", "NODES"), rows)


def progress(info: JobInfo) -> str:
    failed = f", {info.failed} failed" if info.failed and info.tasks > 1 else ""
    return f"{info.succeeded + info.failed}/{info.tasks}{failed}"


def _elapsed(info: JobInfo) -> str:
    seconds = int((info.ended or time.time()) - info.started) if info.started else 0
    return format_duration(seconds, "{hours}")


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _roots_of_live_trees(client: Client, found: list[JobInfo]) -> list[int]:
    """A parent may have ended long before its children, and have left the history."""
    known = {info.id: info for info in found}
    frontier = [info for info in found if not info.ended]
    for info in frontier:
        if info.parent and info.parent not in known:
            with suppress(Error):
                known[info.parent] = client.job(info.parent)
                frontier.append(known[info.parent])
    return [info.id for info in frontier if info.parent not in known and info.started]


def _nested(found: list[JobInfo]) -> Iterator[tuple[int, JobInfo]]:
    ids = {info.id for info in found}
    children: defaultdict[int | None, list[JobInfo]] = defaultdict(list)
    for info in reversed(found):
        children[info.parent if info.parent in ids else None].append(info)
    stack = [(0, info) for info in children[None]]
    while stack:
        depth, info = stack.pop()
        yield depth, info
        stack += [(depth + 1, child) for child in children[info.id]]
