"""`bpspool trace`: where each program of a job ran, and why."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeagent.protocol.text import printable
from spooler.admin.session import JobOrLast, ask, or_last
from spooler.admin.trace_table import as_json, as_table, caveats
from spooler.admin.trace_timeline import as_timeline
from spooler.evidence import trace_at
from spooler.model.requests import TracePlace, TraceQuery
from spooler.store.errors import is_full


def trace(
    job: JobOrLast = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, with nothing cut.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Print a timeline as a web page.")] = False,
) -> None:
    """Show where each program of a job ran, and why.

    A program has moved if it ran on another host than the script, and has otherwise stayed. WHY
    names the rule or the obstacle that decided this. TIME includes any wait for a slot.
    """
    if json and html:
        raise typer.BadParameter("give --json or --html, not both")
    job = or_last(job)
    place = ask(TraceQuery(job), TracePlace)
    found = trace_at(place, job)
    notes = [*place.notes, *caveats(found)]
    if is_full(folder := Path(place.path).parent):
        notes.append(f"the disk of {folder} is full, so programs may be missing; free some space")
    if json:
        sys.stdout.buffer.write(as_json(job, place.name, found, notes))
    elif html:
        sys.stdout.buffer.write(as_timeline(job, place.name, found, notes).encode())
    else:
        sys.stdout.writelines(f"{line}\n" for line in as_table(found))
        sys.stdout.writelines(f"Note: {printable(note)}\n" for note in notes)
