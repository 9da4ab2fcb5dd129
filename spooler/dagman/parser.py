"""Builds one graph from DAG files and all that they include and splice."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from spooler.dagman import properties
from spooler.dagman.graph import DagLink, DagNode, Graph, ReportFile, refuse_cycle
from spooler.dagman.properties import FORMS, PROPERTIES, exactly, malformed
from spooler.dagman.statements import DagStatement, read_lines, statements
from spooler.model.refusal import Refusal

MAX_NODES = 1_000_000
MAX_DEPTH = 64
MAX_FILES = 20_000  # Each use of a file counts.
MAX_NAME = 1000
STATUS_SECONDS = 60
DOT_SECONDS = 1

_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_NOT_FOR_FINAL = ("RETRY", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE")
_REFUSED = {
    "SERVICE": "submit that job by itself, and remove it in a FINAL node",
    "PROVISIONER": "make it a JOB, and the parent of the others",
    "CONNECT": "join the splices with PARENT and CHILD",
    "PIN_IN": "join the splices with PARENT and CHILD",
    "PIN_OUT": "join the splices with PARENT and CHILD",
    "JOBSTATE_LOG": "use NODE_STATUS_FILE, or `bpspool dag --json`",
    "SAVE_POINT_FILE": "mark nodes DONE, or use -dorescuefrom",
    "REJECT": "this file is marked as not to be run",
    "DATA": "make it a JOB",
}
Reader = Callable[[str], Iterable[str]]


class Ends(NamedTuple):
    """The nodes of a splice that have no parent in it, and those that have no child."""

    first: list[int]
    last: list[int]


def read_graph(files: Sequence[str], own_folders: bool = False, read: Reader = read_lines) -> Graph:
    """With `own_folders`, the paths in each file are relative to where it lies."""
    library, graph = _Library(read), Graph()
    for number, file in enumerate(files):
        prefix = f"{number}." if len(files) > 1 else ""
        scope = _Scope(graph, library, prefix, os.path.dirname(file) if own_folders else "", "")
        scope.read(library.statements(file), (os.path.normpath(file),))
    refuse_cycle(graph)
    return graph


class _Library:
    """Reads each file once, however often it is spliced."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self._known: dict[str, list[DagStatement]] = {}
        self._uses = 0

    def statements(self, path: str) -> list[DagStatement]:
        self._uses += 1
        if self._uses > MAX_FILES:
            raise Refusal(f"a DAG splices at most {MAX_FILES:,} files; use SUBDAG EXTERNAL")
        if path not in self._known:
            self._known[path] = statements(self._read(path), path)
        return self._known[path]


class _Scope:
    """A file and those that it includes: the reach of a name, and of ALL_NODES."""

    def __init__(
        self, graph: Graph, library: _Library, prefix: str, directory: str, splice: str
    ) -> None:
        self._graph, self._library = graph, library
        self._prefix, self._directory, self._splice = prefix, directory, splice
        self._nodes: dict[str, int] = {}
        self._splices: dict[str, Ends] = {}
        self._descriptions: dict[str, str] = {}

    def read(self, found: list[DagStatement], within: tuple[str, ...]) -> None:
        """Nodes are defined first, so that any statement may name one that comes later."""
        later = []
        for statement, chain in self._with_includes(found, within):
            if statement.keyword == "SPLICE":
                self._add_splice(statement, chain)
            elif define := _DEFINITIONS.get(statement.keyword):
                define(self, statement)
            elif statement.keyword in FORMS:
                later.append(statement)
            else:
                raise _unknown_keyword(statement)
        for statement in later:
            _USES.get(statement.keyword, _Scope._give_property)(self, statement)
        for number in self._nodes.values() if self._descriptions else ():
            node = self._graph.nodes[number]
            node.text = node.text or self._descriptions.get(node.file)

    def _with_includes(
        self, found: list[DagStatement], within: tuple[str, ...]
    ) -> Iterator[tuple[DagStatement, tuple[str, ...]]]:
        for statement in found:
            if statement.keyword == "INCLUDE":
                path = os.path.join(self._directory, exactly(statement, 1)[0])
                yield from self._with_includes(*self._open(statement, path, within))
            else:
                yield statement, within

    def _open(
        self, statement: DagStatement, path: str, within: tuple[str, ...]
    ) -> tuple[list[DagStatement], tuple[str, ...]]:
        if os.path.normpath(path) in within:
            raise statement.place.refusal(f"{path} would contain itself, a cycle; drop this line")
        if len(within) > MAX_DEPTH:
            raise statement.place.refusal(f"files nest at most {MAX_DEPTH} deep; flatten them")
        try:
            return self._library.statements(path), (*within, os.path.normpath(path))
        except Refusal as refusal:
            raise statement.place.refusal(str(refusal)) from None

    def _check_name(self, statement: DagStatement, name: str) -> None:
        why = ""
        if (
            name in self._nodes
            or name in self._splices
            or self._prefix + name in self._graph.numbers
        ):
            why = "is defined twice; rename one"
        elif name.upper() in _RESERVED:
            why = "is a keyword; choose another name"
        elif len(self._prefix) + len(name) > MAX_NAME or not name.isprintable():
            why = f"is not up to {MAX_NAME:,} printable characters of UTF-8; choose another name"
        elif len(self._graph.nodes) >= MAX_NODES:
            why = f"is past the limit of {MAX_NODES:,} nodes; use SUBDAG EXTERNAL"
        if why:
            raise statement.place.refusal(f'"{name[:60]}" {why}')

    def _add_node(self, statement: DagStatement) -> None:
        words, is_dag = statement.words, statement.keyword == "SUBDAG"
        if len(words) < 2 + is_dag or (is_dag and words[0].upper() != "EXTERNAL"):
            raise malformed(statement)
        name, file, *rest = words[is_dag:]
        self._check_name(statement, name)
        node = DagNode(self._prefix + name, file, self._directory, statement.block, is_dag)
        options = iter(rest)
        for option in map(str.upper, options):
            if option == "DIR" and (folder := next(options, "")):
                node.directory = os.path.join(self._directory, folder)
            elif option == "NOOP":
                node.noop = True
            elif option == "DONE" and statement.keyword != "FINAL":
                node.done = True
            else:
                raise malformed(statement)
        self._nodes[name] = self._graph.numbers[node.name] = len(self._graph.nodes)
        self._graph.nodes.append(node)

    def _add_final(self, statement: DagStatement) -> None:
        if self._splice or self._graph.final is not None:
            raise statement.place.refusal(
                "a DAG has one FINAL node, outside its splices; drop this"
            )
        self._graph.final = len(self._graph.nodes)
        self._add_node(statement)

    def _add_description(self, statement: DagStatement) -> None:
        if statement.block is None:
            raise malformed(statement)
        self._descriptions[exactly(statement, 2)[0]] = statement.block

    def _add_splice(self, statement: DagStatement, within: tuple[str, ...]) -> None:
        match statement.words:
            case [name, file]:
                directory = self._directory
            case [name, file, option, folder] if option.upper() == "DIR":
                directory = os.path.join(self._directory, folder)
            case _:
                raise malformed(statement)
        self._check_name(statement, name)
        graph = self._graph
        first_node, first_link = len(graph.nodes), len(graph.links)
        inner = _Scope(
            graph, self._library, f"{self._prefix}{name}+", directory, f"{self._splice}{name}+"
        )
        inner.read(*self._open(statement, os.path.join(directory, file), within))
        nodes, links = range(first_node, len(graph.nodes)), graph.links[first_link:]
        parents = {parent for link in links for parent in link.parents}
        children = {child for link in links for child in link.children}
        self._splices[name] = Ends(
            [node for node in nodes if node not in children],
            [node for node in nodes if node not in parents],
        )

    def _find(self, statement: DagStatement, name: str) -> int:
        number = self._nodes.get(name, self._graph.numbers.get(self._prefix + name))
        if number is None and name in self._splices:
            cure = "put it in the spliced file, or use SUBDAG EXTERNAL"
            raise statement.place.refusal(f"{statement.keyword} cannot name a splice; {cure}")
        if number is None and name.startswith("#"):
            raise malformed(statement)
        if number is None:
            twin = next((each for each in self._nodes if each.lower() == name.lower()), "")
            cure = f'did you mean "{twin}"?' if twin else "define it with JOB"
            raise statement.place.refusal(f'unknown node "{name[:60]}"; {cure}')
        if number == self._graph.final and statement.keyword in ("PARENT", *_NOT_FOR_FINAL):
            why = f"{statement.keyword} cannot name the FINAL node, which runs once, last; drop it"
            raise statement.place.refusal(why)
        return number

    def _link(self, statement: DagStatement) -> None:
        parents: list[int] = []
        children: list[int] = []
        side = parents
        for name in statement.words:
            if side is parents and name.upper() == "CHILD":
                side = children
            elif ends := self._splices.get(name):
                if not ends.first:
                    raise statement.place.refusal(f"the splice {name} is empty; add a NOOP node")
                side += ends.last if side is parents else ends.first
            else:
                side.append(self._find(statement, name))
        if not parents or not children:
            raise malformed(statement)
        self._graph.links.append(DagLink(parents, children, statement.place))

    def _give_property(self, statement: DagStatement) -> None:
        if statement.keyword == "CATEGORY":
            name, change = properties.category(statement, self._category)
        else:
            name, change = PROPERTIES[statement.keyword](statement)
        if name.upper() == "ALL_NODES":
            chosen = [number for number in self._nodes.values() if number != self._graph.final]
        else:
            chosen = [self._find(statement, name)]
        for number in chosen:
            change(self._graph.nodes[number])

    def _category(self, name: str) -> str:
        return name if name.startswith("+") else self._splice + name

    def _limit(self, statement: DagStatement) -> None:
        """A splice has been read by now, so the outer file has the last word."""
        name, count = exactly(statement, 2)
        self._graph.limits[self._category(name)] = statement.integer(count, 0)

    def _config(self, statement: DagStatement) -> None:
        path = os.path.normpath(os.path.join(self._directory, exactly(statement, 1)[0]))
        if self._graph.config not in ("", path):
            raise statement.place.refusal(f"CONFIG is already {self._graph.config}; keep one file")
        self._graph.config = path

    def _dot(self, statement: DagStatement) -> None:
        options = [word.upper() for word in statement.words[1:]]
        if not statement.words or set(options) - {"UPDATE", "DONT-UPDATE", "OVERWRITE"}:
            raise malformed(statement)
        if not self._splice:
            seconds = DOT_SECONDS if "UPDATE" in options else float("inf")
            self._graph.dot = ReportFile(statement.words[0], seconds)

    def _status_file(self, statement: DagStatement) -> None:
        words = [word for word in statement.words if word.upper() != "ALWAYS-UPDATE"]
        if len(words) not in (1, 2):
            raise malformed(statement)
        seconds = statement.integer(words[1], 0) if words[1:] else STATUS_SECONDS
        if not self._splice:
            self._graph.status_file = ReportFile(words[0], max(seconds, 1))

    def _attribute(self, statement: DagStatement) -> None:
        if "=" not in statement.text:
            raise malformed(statement)
        self._graph.attributes.append(statement.after(0))

    def _environment(self, statement: DagStatement) -> None:
        action = statement.words[0].upper() if statement.words[1:] else ""
        if action == "GET":
            self._graph.imports += statement.after(1).replace(",", " ").split()
        elif action == "SET" and "=" in statement.text:
            self._graph.exports.append(statement.after(1))
        else:
            raise malformed(statement)


def _unknown_keyword(statement: DagStatement) -> Refusal:
    keyword = statement.keyword[:40]
    if keyword in _REFUSED:
        return statement.place.refusal(f"{keyword} is not supported; {_REFUSED[keyword]}")
    near = get_close_matches(keyword, FORMS, 1)
    cure = f"did you mean {near[0]}?" if near else "a DAG has lines such as: JOB A a.sub"
    return statement.place.refusal(f'"{keyword}" is not a DAG keyword; {cure}')


_Handler = Callable[[_Scope, DagStatement], None]
_DEFINITIONS: dict[str, _Handler] = {
    "JOB": _Scope._add_node,
    "NODE": _Scope._add_node,
    "SUBDAG": _Scope._add_node,
    "FINAL": _Scope._add_final,
    "SUBMIT-DESCRIPTION": _Scope._add_description,
}
_USES: dict[str, _Handler] = {
    "PARENT": _Scope._link,
    "MAXJOBS": _Scope._limit,
    "CONFIG": _Scope._config,
    "DOT": _Scope._dot,
    "NODE_STATUS_FILE": _Scope._status_file,
    "SET_JOB_ATTR": _Scope._attribute,
    "ENV": _Scope._environment,
}
