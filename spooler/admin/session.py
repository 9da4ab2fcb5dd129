"""How the verbs ask the spooler, and print what it says."""

import os
import pwd
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, TypeVar

import msgspec
import typer

from nodeagent.protocol.text import printable
from spooler.connection import Connection
from spooler.dialects.columns import fitted
from spooler.model.refusal import Refusal
from spooler.model.requests import AnyRequest

T = TypeVar("T")
RECENT_JOBS = 200
Json = Annotated[bool, typer.Option("--json", help="Print JSON, with nothing cut.")]
Tree = Annotated[bool, typer.Option("--tree", help="Include all jobs that they submitted.")]
SERVER = r"(?:\.[\w.-]*[A-Za-z][\w.-]*)?"  # PBS's qsub prints it after the number.


def whole_job(text: str) -> int:
    if not (found := re.fullmatch(rf"(\d{{1,18}})(?:\[\])?{SERVER}", text, re.ASCII)):
        raise typer.BadParameter(f"{text!r} is not a whole job; write its number, such as 12")
    return int(found[1])


def job_id(text: str) -> int:
    """Also an array as `qsub -terse` prints it. To a verb that acts, that could be some tasks."""
    return whole_job(re.sub(r"\.\d+-\d+:\d+$", "", text))


JobId = Annotated[
    int,
    typer.Argument(
        metavar="JOB", parser=job_id, help="A job's number, or the id that qsub printed."
    ),
]
JobOrLast = Annotated[
    int | None, typer.Argument(metavar="[JOB]", parser=job_id, help="By default, your last job.")
]
JobIds = Annotated[
    list[int],
    typer.Argument(
        metavar="JOB...", parser=job_id, help="A job's number, or the id that qsub printed."
    ),
]
WholeJobs = Annotated[
    list[int],
    typer.Argument(
        metavar="JOB...", parser=whole_job, help="A job's number, or the id that qsub printed."
    ),
]


def ask(request: AnyRequest, reply: type[T], connection: Connection | None = None) -> T:
    *_, last = (connection or Connection()).replies(request)
    return msgspec.msgpack.decode(last, type=reply)


def or_last(job: int | None) -> int:
    """The caller's newest job, leaving out those that one of their jobs has submitted."""
    if job is not None:
        return job
    from spooler.api import Client  # Most verbs do without it.

    try:
        owner = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        owner = str(os.geteuid())
    jobs = Client().jobs(owner=owner, ended=RECENT_JOBS)
    if not jobs:
        raise Refusal(f"{owner} has no jobs yet; start one, or name another user's")
    return max(jobs, key=lambda each: (each.parent is None, each.id)).id


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> str:
    """Plain columns that cut nothing, so that they can be piped. `right` names some headings.

    rich's Table would take a second for each thousand rows.
    """
    lines = [headings, *([printable(str(cell)) for cell in row] for row in rows)]
    flush_right = [at for at, heading in enumerate(headings) if heading in right]
    return "\n".join("  ".join(cells).rstrip() for cells in fitted(lines, flush_right))
