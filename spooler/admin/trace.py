"""`bpspool trace`: where each program of a job ran, and why."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeagent.protocol.trace import Trace, read_trace
from spooler.admin.session import JobId, ask
from spooler.admin.trace_table import as_json, as_table, caveats, printable
from spooler.admin.trace_timeline import as_timeline
from spooler.model.refusal import Refusal
from spooler.model.requests import TracePlace, TraceQuery


def trace(
    job: JobId,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, with nothing cut.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Print a timeline as a web page.")] = False,
) -> None:
    """Show where each program of a job ran, why, and what it cost."""
    if json and html:
        raise typer.BadParameter("give --json or --html, not both")
    place = ask(TraceQuery(job), TracePlace)
    found = _read(Path(place.path), place.master, job)
    notes = [*place.notes, *caveats(found)]
    if json:
        sys.stdout.buffer.write(as_json(job, place.name, found, notes))
    elif html:
        sys.stdout.buffer.write(as_timeline(job, place.name, found, notes).encode())
    else:
        sys.stdout.writelines(f"{line}\n" for line in as_table(found))
        sys.stdout.writelines(f"Note: {printable(note)}\n" for note in notes)


def _read(path: Path, master: str, job: int) -> Trace:
    try:
        return read_trace(path, master)
    except FileNotFoundError:
        if path.parent.is_dir():
            return Trace([], cut=False, damaged_lines=0)
        raise Refusal(f"traces are kept on {master}; run this command there") from None
    except PermissionError:
        raise Refusal(f"only the owner of job {job} may read its trace") from None
    except OSError as error:
        raise Refusal(f"cannot read the trace of job {job}, {path}: {error.strerror}") from None
