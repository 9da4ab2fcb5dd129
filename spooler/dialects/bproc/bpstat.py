"""bpstat: shows each node's state, and who may use it."""

import stat
from collections.abc import Callable, Iterable

from spooler.dialects.bproc import options
from spooler.dialects.bproc.node_list import BprocStatus, NodeLists, compact, status_of
from spooler.dialects.call import Call
from spooler.dialects.columns import Table, titled
from spooler.dialects.options import Option
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_IN_THE_TRACE = "`bpspool trace JOB` shows where a job's programs run"
_NO_ADDRESSES = "nodes dial the master, which knows them by name; see `bpstat -l`"
_OPTIONS = (
    Option("compact", "", "one line for the nodes that are alike (the default)", letter="c"),
    Option("long", "", "one line for each node, with its name", letter="l"),
    Option("status", "", "print only the states", letter="s"),
    Option("number", "", "print only the numbers", letter="n"),
    Option("total", "", "print only how many nodes there are", letter="t"),
    Option("sort-number", "", "sort by number (the default)", letter="N"),
    Option("sort-status", "", "sort by state", letter="S"),
    Option("keep-order", "", "keep the order of the list", letter="O"),
    Option("sort-reverse", "", "reverse the order", letter="R"),
    Option("address", "", _NO_ADDRESSES, letter="a", refused=True),
    Option("host-number", "NAME", "use `bpstat -n NAME`", letter="A", refused=True),
    Option("processes", "", _IN_THE_TRACE, letter="p", refused=True),
    Option("ps", "", _IN_THE_TRACE, letter="P", refused=True),
    Option("update", "", "use `watch bpstat` or `bpspool top`", letter="U", refused=True),
)


_ACCESS = (
    *(titled("Status", "%-16s"), titled("Mode", "%-10s")),
    *(titled("User", "%-10s"), titled("Group", "%s")),
)
_COMPACT = Table((titled("Node(s)", "%-34s"), *_ACCESS), gap=" ")
_LONG = Table((titled("Node", "%-6s"), titled("Name", "%-27s"), *_ACCESS), gap=" ")


def _access(node: Node) -> tuple[str, ...]:
    return status_of(node), stat.filemode(stat.S_IFREG | node.mode), node.user, node.group


def _compact(nodes: list[Node]) -> Iterable[str]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for node in nodes:
        alike.setdefault(_access(node), []).append(node.number)
    yield _COMPACT.heading
    yield from (_COMPACT.line(compact(numbers), *access) for access, numbers in alike.items())


def _long(nodes: list[Node]) -> Iterable[str]:
    yield _LONG.heading
    yield from (_LONG.line(node.number, node.name, *_access(node)) for node in nodes)


_FORMS: dict[str, Callable[[list[Node]], Iterable[object]]] = {
    "compact": _compact,
    "long": _long,
    "status": lambda nodes: map(status_of, nodes),
    "number": lambda nodes: (node.number for node in nodes),
    "total": lambda nodes: [len(nodes)],
}
_ORDERS: dict[str, Callable[[Node], tuple[int, ...]]] = {
    "sort-number": lambda node: (node.number,),
    "sort-status": lambda node: (list(BprocStatus).index(status_of(node)), node.number),
    "keep-order": lambda node: (),
}


async def bpstat(call: Call) -> int:
    line = options.read(call, "[OPTIONS] [NODES...]", _OPTIONS)
    if line is None:
        return 0
    if late := [word for word in line.operands if word[:1] == "-" and not word[1:2].isdigit()]:
        raise Refusal(f"{late[0]} comes after a node list; put options first")
    nodes = NodeLists.of_cluster(call.state).parse(",".join(line.operands or ["all"]))
    *_, order = "sort-number", *(name for name in line.options if name in _ORDERS)
    *_, form = "compact", *(name for name in line.options if name in _FORMS)
    nodes.sort(key=_ORDERS[order])
    if "sort-reverse" in line.options:
        nodes.reverse()
    call.out("".join(f"{row}\n" for row in _FORMS[form](nodes)))
    return 0
