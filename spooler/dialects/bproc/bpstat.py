"""bpstat: shows each node's state, and who may use it."""

import stat
from collections.abc import Callable, Iterable

from spooler.dialects.bproc import options
from spooler.dialects.bproc.node_list import NodeLists, Status, compact, status_of
from spooler.dialects.bproc.options import Option
from spooler.dialects.call import Call
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_IN_THE_TRACE = "`bpspool trace JOB` shows where a job's programs run"
_NO_ADDRESSES = "nodes dial the master, which knows them by name; see `bpstat -l`"
_OPTIONS = (
    Option("c", "compact", "one line for the nodes that are alike (the default)"),
    Option("l", "long", "one line for each node, with its name"),
    Option("s", "status", "print only the states"),
    Option("n", "number", "print only the numbers"),
    Option("t", "total", "print only how many nodes there are"),
    Option("N", "sort-number", "sort by number (the default)"),
    Option("S", "sort-status", "sort by state"),
    Option("O", "keep-order", "keep the order of the list"),
    Option("R", "sort-reverse", "reverse the order"),
    Option("a", "address", _NO_ADDRESSES, refused=True),
    Option("A", "host-number", "use `bpstat -n NAME`", "NAME", refused=True),
    Option("p", "processes", _IN_THE_TRACE, refused=True),
    Option("P", "ps", _IN_THE_TRACE, refused=True),
    Option("U", "update", "use `watch bpstat` or `bpspool top`", refused=True),
)


def _access(node: Node) -> str:
    mode = stat.filemode(stat.S_IFREG | node.mode)
    return f"{status_of(node):<16} {mode} {node.user:<10} {node.group}"


_HEADINGS = f"{'Status':<16} {'Mode':<10} {'User':<10} Group"


def _compact(nodes: list[Node]) -> Iterable[str]:
    alike: dict[str, list[int]] = {}
    for node in nodes:
        alike.setdefault(_access(node), []).append(node.number)
    yield f"{'Node(s)':<34} {_HEADINGS}"
    yield from (f"{compact(numbers):<34} {access}" for access, numbers in alike.items())


def _long(nodes: list[Node]) -> Iterable[str]:
    yield f"{'Node':<6} {'Name':<27} {_HEADINGS}"
    yield from (f"{node.number:<6} {node.name:<27} {_access(node)}" for node in nodes)


_FORMS: dict[str, Callable[[list[Node]], Iterable[object]]] = {
    "compact": _compact,
    "long": _long,
    "status": lambda nodes: map(status_of, nodes),
    "number": lambda nodes: (node.number for node in nodes),
    "total": lambda nodes: [len(nodes)],
}
_ORDERS: dict[str, Callable[[Node], tuple[int, ...]]] = {
    "sort-number": lambda node: (node.number,),
    "sort-status": lambda node: (list(Status).index(status_of(node)), node.number),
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
