"""How the verbs ask the spooler, and print what it says."""

import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import msgspec
import typer

from spooler.connection import Connection
from spooler.model.requests import AnyRequest

T = TypeVar("T")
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


JobId = Annotated[int, typer.Argument(metavar="JOB", parser=job_id)]
JobIds = Annotated[list[int], typer.Argument(metavar="JOB...", parser=job_id)]
WholeJobs = Annotated[list[int], typer.Argument(metavar="JOB...", parser=whole_job)]


def ask(request: AnyRequest, reply: type[T], connection: Connection | None = None) -> T:
    *_, last = (connection or Connection()).replies(request)
    return msgspec.msgpack.decode(last, type=reply)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns that cut nothing, so that they can be piped."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def undo_python() -> dict[bytes, bytes]:
    """Before an exec: restores the signals that Python ignores, and gives the true environment."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as original:
        changed_locale = b"\0LC_CTYPE=" not in b"\0" + original.read()
    return {k: v for k, v in os.environb.items() if k != b"LC_CTYPE" or not changed_locale}
