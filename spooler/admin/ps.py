"""`bpspool ps`: the processes of a user's jobs on every host, as one tree."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import typer
from msgspec import Struct

from nodeagent.protocol.messages import Process
from nodeagent.protocol.text import printable
from spooler.admin.session import Json, ask, print_json, table
from spooler.admin.trace_table import duration, size
from spooler.model.requests import Processes, ProcessQuery

MAX_INDENT = 40
HEADINGS = ("JOB", "USER", "NODE", "PID", "GHOST", "STATE", "%CPU", "CPU", "MEMORY", "COMMAND")


class ProcessLocation(Struct, frozen=True):
    node: str
    pid: int


class ProcessRow(Struct, frozen=True):
    """A process, or a moved program together with its ghost."""

    job: int
    attempt: str
    user: str
    node: str
    pid: int
    ghost: ProcessLocation | None
    parent: ProcessLocation | None  # Of the line above it in the tree.
    depth: int
    state: str
    cpu_percent: float
    cpu_seconds: float
    memory: int
    argv: tuple[str, ...]


class _Member(NamedTuple):
    node: str
    process: Process

    @property
    def place(self) -> ProcessLocation:
        return ProcessLocation(self.node, self.process.pid)


def ps(
    user: Annotated[
        str | None,
        typer.Option(metavar="USER", help="For managers: whose processes; '*' for everyone's."),
    ] = None,
    json: Json = False,
) -> None:
    """Show your jobs' processes on every host, as one tree.

    GHOST is the process that stands in for a moved program on the host where that was started. A
    signal to the ghost reaches the program.
    """
    found = ask(ProcessQuery(user), Processes)
    lines = list(tree(found))
    if json:
        print_json({"processes": lines, "silent": found.silent})
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for row in table(HEADINGS, map(_row, lines)).split("\n") if lines else ():
        print(row[:width])
    if found.silent:
        silent = ", ".join(found.silent)
        print(f"bpspool: no answer from {silent}; see `bpspool status`", file=sys.stderr)


def tree(found: Processes) -> Iterator[ProcessRow]:
    """Parents come before their children, and elder siblings first. The file view is left out."""
    members = [_Member(node, each) for node, listed in found.by_node.items() for each in listed]
    members.sort(key=lambda each: (each.process.attempt, -each.process.age, each.process.pid))
    ghosts = {(m.process.attempt, m.process.ghost): m.place for m in members if m.process.ghost}
    places = {member.place for member in members}
    programs: dict[
        ProcessLocation, _Member
    ] = {}  # By ghost. A keeper's other children are orphans.
    children: defaultdict[ProcessLocation | None, list[_Member]] = defaultdict(list)
    for member in members:
        ghost = ghosts.get((member.process.attempt, member.process.kept_for))
        parent = ProcessLocation(member.node, member.process.parent)
        if ghost and ghost not in programs:
            programs[ghost] = member
        else:
            children[ghost or (parent if parent in places else None)].append(member)
    roots = [member for member in children[None] if not member.process.serves_view]
    stack: list[tuple[_Member, ProcessLocation | None, int]] = [
        (root, None, 0) for root in reversed(roots)
    ]
    while stack:
        member, above, depth = stack.pop()
        shown = programs.pop(member.place, member)
        ghost = None if shown is member else member.place
        yield _line(shown, found.owners[shown.process.attempt.job], ghost, above, depth)
        below = children.pop(shown.place, []) + children.pop(member.place, [])
        stack += [(child, shown.place, depth + 1) for child in reversed(below)]


def _line(
    member: _Member,
    user: str,
    ghost: ProcessLocation | None,
    above: ProcessLocation | None,
    depth: int,
) -> ProcessRow:
    process = member.process
    return ProcessRow(
        job=process.attempt.job,
        attempt=str(process.attempt),
        user=user,
        node=member.node,
        pid=process.pid,
        ghost=ghost,
        parent=above,
        depth=depth,
        state=process.state,
        cpu_percent=round(100 * process.cpu_seconds / max(process.age, 1), 1),
        cpu_seconds=process.cpu_seconds,
        memory=process.memory,
        argv=process.argv,
    )


def _row(line: ProcessRow) -> tuple[object, ...]:
    return (
        *(line.job, line.user, line.node, line.pid),
        f"{line.ghost.node}:{line.ghost.pid}" if line.ghost else "-",
        *(printable(line.state), line.cpu_percent, duration(line.cpu_seconds), size(line.memory)),
        "  " * min(line.depth, MAX_INDENT) + printable(shlex.join(line.argv), escaped=True),
    )
