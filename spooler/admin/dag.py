"""`bpspool dag`: a DAG's progress, and its graph with each node's state."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer

from spooler.admin.dag_drawing import drawing_lines
from spooler.admin.session import JobId, Json, ask, print_json
from spooler.api import Client, JobInfo
from spooler.dialects.condor.dag.journal import Journal
from spooler.dialects.condor.dag.pictures import dot_lines
from spooler.dialects.condor.dag.standing import Phase, Standing
from spooler.dialects.text import printable
from spooler.model.refusal import Refusal
from spooler.model.requests import Output, OutputsQuery

REDRAW_SECONDS = 0.5
MAX_DRAWN = 300
_OUTPUT = ".lib.out"


def dag(
    job: JobId,
    once: Annotated[bool, typer.Option("--once", help="Do not follow it on a terminal.")] = False,
    dot: Annotated[bool, typer.Option("--dot", help="Print the graph for Graphviz.")] = False,
    json: Json = False,
) -> None:
    """Draw a DAG with each node's state. On a terminal, follow it until it ends."""
    client = Client()
    output = os.fsdecode(ask(OutputsQuery(job, None), list[Output])[0].path)
    if not output.endswith(_OUTPUT):
        raise Refusal(f"job {job} is not a DAG; give the number that condor_submit_dag printed")
    journal = Journal(output.removesuffix(_OUTPUT) + ".journal")
    if sys.stdout.isatty() and not (once or dot or json):
        _follow(client, job, journal)
    info = client.job(job)
    standings, links = _read(journal, info)
    if json:
        nodes = [_facts(standing) for standing in standings]
        named = [
            {
                "parents": [nodes[p]["name"] for p in up],
                "children": [nodes[c]["name"] for c in down],
            }
            for up, down in links
        ]
        print_json({"job": info, "nodes": nodes, "links": named})
    else:
        print(*(dot_lines(standings, links) if dot else _view(info, journal, MAX_DRAWN)), sep="\n")


def _follow(client: Client, job: int, journal: Journal) -> None:
    print("\033[?1049h", end="")  # The alternate screen.
    try:
        while not (info := client.job(job)).ended:
            columns, rows = shutil.get_terminal_size()
            lines = [*_view(info, journal, rows - 5)][: rows - 1]
            print("\033[H" + "".join(f"{line[:columns]}\033[K\n" for line in lines), end="\033[J")
            sys.stdout.flush()
            with suppress(TimeoutError):
                client.wait(job, timeout=REDRAW_SECONDS)
    finally:
        print("\033[?1049l", end="", flush=True)


def _read(
    journal: Journal, info: JobInfo
) -> tuple[list[Standing], list[tuple[list[int], list[int]]]]:
    if journal.outline and journal.outline.job != info.id:
        journal.forget()
    journal.catch_up()
    outline = journal.outline
    if outline is None or outline.job != info.id:
        if info.ended:
            cause = "is missing" if outline is None else f"is now job {outline.job}'s"
            raise Refusal(f"{journal.path} {cause}; the .dagman.out file tells of job {info.id}")
        return [], []
    standings = [journal.standings.get(name) or Standing(name) for name in outline.names]
    for node in outline.done:
        standings[node] = Standing(outline.names[node], Phase.DONE)
    return standings, outline.links


def _view(info: JobInfo, journal: Journal, most: int) -> Iterator[str]:
    standings, links = _read(journal, info)
    yield f"job {info.id}, {printable(info.name)}: {info.state}"
    if not standings:
        yield "It has no nodes." if info.ended else "It has not read its files yet."
        return
    counts = Counter(standing.phase for standing in standings)
    bar = "#" * (20 * counts[Phase.DONE] // len(standings))
    others = (f", {counts[p]} {p}" for p in Phase if counts[p] and p is not Phase.DONE)
    yield f"[{bar:20}] {counts[Phase.DONE]}/{len(standings)} done{''.join(others)}"
    yield ""
    if len(standings) <= most:
        yield from drawing_lines(standings, links)
        return
    telling = (Phase.FAILED, Phase.POST, Phase.QUEUED, Phase.PRE)
    chosen = [standing for phase in telling for standing in standings if standing.phase is phase]
    yield from drawing_lines(chosen[: max(most, 0)], [])
    yield "Only failed and active nodes fit here; --dot and --json give all."


def _facts(standing: Standing) -> dict[str, object]:
    return {
        "name": standing.name,
        "state": standing.phase,
        "job": standing.job or None,
        "retry": standing.retry,
        "reason": standing.why,
    }
