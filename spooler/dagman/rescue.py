"""Rescue files, which say what a failed run had done so that the next one does only the rest."""

import glob
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence

from nodeagent.protocol.text import printable
from spooler.dagman.graph import Graph
from spooler.dagman.node_state import Phase
from spooler.dagman.progress import Progress
from spooler.dagman.properties import PROPERTIES
from spooler.dagman.statements import read_lines, read_text, statements

HIGHEST = 999
_HEADING = re.compile(
    r"# Rescue DAG file, created after running\n#   the (.*) DAG file\n.*\n.*\(partial\)\n"
)
_NUMBERED = re.compile(r"(.*)\.rescue(\d{3})")


def rescue_file(dags: Sequence[str], number: int) -> str:
    return f"{dags[0]}{'_multi' * (len(dags) > 1)}.rescue{number:03}"


def numbers(dags: Sequence[str]) -> list[int]:
    """Of the rescue files that exist, in order."""
    stem = rescue_file(dags, 0).removesuffix("000")
    return sorted(int(path[-3:]) for path in glob.glob(glob.escape(stem) + "[0-9]" * 3))


def retire_after(dags: Sequence[str], number: int) -> None:
    for newer in numbers(dags):
        if newer > number:
            os.replace(rescue_file(dags, newer), rescue_file(dags, newer) + ".old")


def rescued_dags(path: str) -> tuple[list[str], int] | None:
    """If it is a rescue file that defines no nodes: the DAG files that do, and its number."""
    dag = path.removesuffix(".rescue")
    if dag != path and not os.path.exists(path) and (found := numbers([dag])):
        return [dag], max(found)  # As older tutorials name the newest.
    named = _NUMBERED.fullmatch(path)
    if not named or not (heading := _HEADING.match(read_text(path))):
        return None
    if not named[1].endswith("_multi") or os.path.exists(named[1]):
        return [named[1]], int(named[2])
    try:
        return shlex.split(heading[1]), int(named[2])
    except ValueError:
        return None


def apply_rescue(graph: Graph, path: str) -> list[str]:
    """Gives a warning for each line that names a node which the DAG no longer has."""
    warnings = []
    for statement in statements(read_lines(path), path):
        if statement.keyword not in ("DONE", "RETRY"):
            raise statement.place.refusal("a rescue file has only DONE and RETRY; drop this line")
        name, change = PROPERTIES[statement.keyword](statement)
        if (number := graph.numbers.get(name)) is None:
            if not name.startswith("_condor_"):  # HTCondor's own nodes, between splices.
                warnings.append(str(statement.place.refusal(f'there is no node "{name}" any more')))
        elif number != graph.final:
            change(graph.nodes[number])
    return warnings


def rescue_lines(dags: Sequence[str], progress: Progress, reset_retries: bool) -> Iterator[str]:
    graph = progress.graph
    pairs = [*zip(graph.nodes, progress.node_states, strict=True)]
    failed = [node.name for node, node_state in pairs if node_state.phase is Phase.FAILED]
    yield "# Rescue DAG file, created after running"
    yield f"#   the {printable(shlex.join(dags))} DAG file"
    yield time.strftime("# Created %m/%d/%Y %H:%M:%S UTC", time.gmtime())
    yield "# Rescue DAG version: 2.0.1 (partial)"
    yield "#"
    yield f"# Total number of Nodes: {len(pairs)}"
    yield f"# Nodes premarked DONE: {progress.counts[Phase.DONE]}"
    yield f"# Nodes that failed: {len(failed)}"
    yield f"#   {','.join([*failed, '<ENDLIST>'])}"
    yield ""
    for number, (node, node_state) in enumerate(pairs):
        if node_state.phase is Phase.DONE and number != graph.final:
            yield f"DONE {node.name}"
        if node.retries:
            left = node.retries if reset_retries else node.retries - node_state.retry
            unless = "" if node.unless_exit is None else f" UNLESS-EXIT {node.unless_exit}"
            yield f"RETRY {node.name} {left}{unless}"
