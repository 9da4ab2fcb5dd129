"""`bpspool dag`: a DAG's progress, and its graph with each node's state."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from nodeagent.protocol.text import printable
from spooler.admin.dag_drawing import drawing_lines
from spooler.admin.session import JobId, Json, print_json
from spooler.api import Client, JobInfo
from spooler.dagman.node_state import NodeState, Phase
from spooler.dagman.status_files import dot_lines
from spooler.dagman.watching import DagWatcher

REDRAW_SECONDS = 0.5
MAX_DRAWN = 300


def dag(
    job: JobId,
    once: Annotated[bool, typer.Option("--once", help="Do not follow it on a terminal.")] = False,
    dot: Annotated[bool, typer.Option("--dot", help="Print the graph for Graphviz.")] = False,
    json: Json = False,
) -> None:
    """Draw a DAG, with the state of each of its nodes.

    A DAG is a set of jobs with an order among them, from condor_submit_dag. On a terminal the
    drawing follows it until it ends.
    """
    client = Client()
    watcher = DagWatcher(client, job)
    if sys.stdout.isatty() and not (once or dot or json):
        _follow(client, job, watcher)
    info = client.job(job)
    node_states, links = watcher.read(info)
    if json:
        nodes = [_facts(node_state) for node_state in node_states]
        named = [
            {
                "parents": [nodes[p]["name"] for p in up],
                "children": [nodes[c]["name"] for c in down],
            }
            for up, down in links
        ]
        print_json({"job": info, "nodes": nodes, "links": named})
    else:
        print(
            *(dot_lines(node_states, links) if dot else _view(info, watcher, MAX_DRAWN)), sep="\n"
        )


def _follow(client: Client, job: int, watcher: DagWatcher) -> None:
    console = Console()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while not (info := client.job(job)).ended:
            lines = "\n".join(_view(info, watcher, console.height - 5))
            live.update(Text(lines, no_wrap=True, overflow="crop"), refresh=True)
            with suppress(TimeoutError):
                client.wait(job, timeout=REDRAW_SECONDS)


def _view(info: JobInfo, watcher: DagWatcher, most: int) -> Iterator[str]:
    node_states, links = watcher.read(info)
    yield f"job {info.id}, {printable(info.name)}: {info.state}"
    if not node_states:
        yield "It has no nodes." if info.ended else "It has not read its files yet."
        return
    counts = Counter(node_state.phase for node_state in node_states)
    bar = "#" * (20 * counts[Phase.DONE] // len(node_states))
    others = (f", {counts[p]} {p}" for p in Phase if counts[p] and p is not Phase.DONE)
    yield f"[{bar:20}] {counts[Phase.DONE]}/{len(node_states)} done{''.join(others)}"
    yield ""
    if len(node_states) <= most:
        yield from drawing_lines(node_states, links)
        return
    telling = (Phase.FAILED, Phase.POST, Phase.QUEUED, Phase.PRE)
    chosen = [
        node_state for phase in telling for node_state in node_states if node_state.phase is phase
    ]
    yield from drawing_lines(chosen[: max(most, 0)], [])
    yield "Only failed and active nodes fit here; --dot and --json give all."


def _facts(node_state: NodeState) -> dict[str, object]:
    return {
        "name": node_state.name,
        "state": node_state.phase,
        "job": node_state.job or None,
        "retry": node_state.retry,
        "reason": node_state.why,
    }
