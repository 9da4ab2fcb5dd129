"""A DAG as its files describe it, with every splice laid in."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from nodeagent.protocol.text import printable, with_look_alike
from spooler.model.refusal import Refusal

_NAMES_SHOWN = 8


class SourceLine(NamedTuple):
    file: str
    line: int

    def refusal(self, why: str) -> Refusal:
        unquoted = why.replace('"', " ")  # Those quotes are ours, around what was typed.
        return Refusal(printable(with_look_alike(f"{self.file}:{self.line}: {why}", unquoted)))


class When(StrEnum):
    PRE = "PRE"
    POST = "POST"
    HOLD = "HOLD"


class Script(Struct, frozen=True):
    words: tuple[str, ...]
    defer_status: int | None = None  # It means "try me again later".
    defer_seconds: int = 0
    debug_file: str = ""
    debug_streams: str = ""  # STDOUT, STDERR or ALL.


class Variable(Struct, frozen=True):
    value: str
    appended: bool | None  # Whether it beats the submit file's own; None leaves it to a setting.


class DagNode(Struct):
    name: str
    file: str  # A submit file or, for a sub-DAG, a DAG file. It is relative to `directory`.
    directory: str = ""
    text: str | None = None  # A submit description that stood in the DAG file.
    is_dag: bool = False
    noop: bool = False
    done: bool = False
    scripts: dict[When, Script] = {}
    variables: dict[str, Variable] = {}
    retries: int = 0
    unless_exit: int | None = None
    pre_skip: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority: int = 0
    category: str = ""


class DagLink(Struct, frozen=True):
    """Each child waits for all of the parents. Kept whole, M by N edges cost only M + N."""

    parents: list[int]
    children: list[int]
    place: SourceLine


class ReportFile(Struct, frozen=True):
    """A file that is rewritten as the DAG runs."""

    path: str
    seconds: float  # The least time between two writes.


class Graph(Struct):
    nodes: list[DagNode] = []
    numbers: dict[str, int] = {}  # Of nodes, by name.
    links: list[DagLink] = []
    final: int | None = None
    limits: dict[str, int] = {}  # By category.
    config: str = ""
    dot: ReportFile | None = None
    status_file: ReportFile | None = None
    attributes: list[str] = []  # For the DAG's own job, each as NAME = VALUE.
    imports: list[str] = []  # Its variables: the names to copy, and NAME=VALUE.
    exports: list[str] = []


class Gates:
    """Counts what each node still waits for."""

    def __init__(self, graph: Graph) -> None:
        self._links = graph.links
        self._parents_left = [len(link.parents) for link in graph.links]
        self.links_left = [0] * len(graph.nodes)
        self._below: list[list[int]] = [[] for _ in graph.nodes]  # Each parent's links.
        self._shut: set[int] = set()
        for number, link in enumerate(graph.links):
            for parent in link.parents:
                self._below[parent].append(number)
            for child in link.children:
                self.links_left[child] += 1

    def roots(self) -> list[int]:
        return [node for node, left in enumerate(self.links_left) if not left]

    def complete(self, node: int) -> list[int]:
        """Gives the nodes that were waiting for this one alone."""
        freed = []
        for link in self._below[node]:
            self._parents_left[link] -= 1
            if not self._parents_left[link]:
                for child in self._links[link].children:
                    self.links_left[child] -= 1
                    if not self.links_left[child]:
                        freed.append(child)
        return freed

    def give_up(self, node: int) -> list[int]:
        """Gives its children, but not through a link that has been given up before."""
        links = [link for link in self._below[node] if link not in self._shut]
        self._shut.update(links)
        return [child for link in links for child in self._links[link].children]


def refuse_cycle(graph: Graph) -> None:
    gates = Gates(graph)
    reached = gates.roots()
    for node in reached:
        reached += gates.complete(node)
    if len(reached) == len(graph.nodes):
        return
    # Each node that is left has a parent that is left, so a walk upwards must meet itself.
    above: dict[int, tuple[int, int]] = {}
    for number, link in enumerate(graph.links):
        stuck = next((parent for parent in link.parents if gates.links_left[parent]), None)
        if stuck is not None:
            above |= dict.fromkeys(link.children, (number, stuck))
    node, walk = next(iter(above)), dict[int, int]()
    while node not in walk:
        walk[node] = len(walk)
        node = above[node][1]
    ring = list(walk)[walk[node] :][::-1]
    closer = max(ring, key=lambda member: above[member][0])
    start = ring.index(closer)
    names = [graph.nodes[member].name for member in (*ring[start:], *ring[:start], closer)]
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN // 2 : -_NAMES_SHOWN // 2] = ["..."]
    place = graph.links[above[closer][0]].place
    raise place.refusal(f"this line closes a cycle, {' -> '.join(names)}; drop one of its links")
