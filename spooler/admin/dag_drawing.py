"""Draws a graph as text, as `git log --graph` does: a row for each node, below its parents."""

from collections.abc import Iterator, Sequence

from nodeagent.protocol.text import printable
from spooler.dagman.graph import DagLink, DagNode, Gates, Graph, SourceLine
from spooler.dagman.node_state import NodeState, Phase

MAX_LANES = 24  # A wider graph is only listed.
_MARKS = {Phase.DONE: "●", Phase.FAILED: "✗", Phase.FUTILE: "·", Phase.WAITING: "○"}
_ACTIVE = "◐"
# By whether a line leaves the cell upwards, downwards, leftwards and rightwards.
_JOINTS = {"udl": "┤", "udr": "├", "udlr": "┼", "ul": "╯", "ur": "╰", "ulr": "┴"}
_JOINTS |= {"dl": "╮", "dr": "╭", "dlr": "┬", "ud": "│"}
Links = Sequence[tuple[list[int], list[int]]]
Lanes = list[frozenset[int]]  # Each has the children that it has yet to reach; empty if it is free.


def drawing_lines(node_states: Sequence[NodeState], links: Links) -> Iterator[str]:
    order = _in_order(len(node_states), links)
    rows = [*_rows(order, links)]
    width = max((len(text) for _, text in rows), default=0)
    if width > 2 * MAX_LANES:
        rows, width = [(node, "*") for node in order], 1
    names = max((len(node_state.name) for node_state in node_states), default=0)
    for node, text in rows:
        if node is None:
            yield text
            continue
        node_state = node_states[node]
        notes = [f"job {node_state.job}"] * bool(node_state.job)
        notes += [f"retry {node_state.retry}"] * bool(node_state.retry) + [node_state.why]
        label = f"{node_state.name:{names}}  {node_state.phase:7}  {', '.join(filter(None, notes))}"
        text = text.replace("*", _MARKS.get(node_state.phase, _ACTIVE))
        yield f"{text:{width}}  {printable(label)}".rstrip()


def _in_order(count: int, links: Links) -> list[int]:
    """Depth first, which keeps the lanes few."""
    nowhere = SourceLine("", 0)
    gates = Gates(
        Graph([DagNode("", "")] * count, links=[DagLink(*link, nowhere) for link in links])
    )
    order, pending = [], gates.roots()[::-1]
    while pending:
        order.append(pending.pop())
        pending += reversed(gates.complete(order[-1]))
    return order


def _rows(order: list[int], links: Links) -> Iterator[tuple[int | None, str]]:
    """Lanes fork and meet in rows of their own, so whatever enters a node's row is from above."""
    below: dict[int, frozenset[int]] = {}
    for parents, linked in links:
        below |= {parent: below.get(parent, frozenset()).union(linked) for parent in parents}
    lanes: Lanes = []
    for node in order:
        feeding = {at for at, lane in enumerate(lanes) if node in lane}
        lanes = [lane - {node} for lane in lanes]
        free = [at for at, lane in enumerate([*lanes, frozenset()]) if not lane]
        own = min(feeding.intersection(free) or free)
        lanes += [frozenset()] * (own == len(lanes))
        if feeding - {own}:
            yield None, _junction(lanes, feeding, own)
        yield (
            node,
            " ".join("*" if at == own else " │"[bool(lane)] for at, lane in enumerate(lanes)),
        )
        children = below.get(node, frozenset())
        if children and children in lanes:
            yield None, _junction(lanes, {own, lanes.index(children)}, lanes.index(children))
        else:
            lanes[own] = children
        while lanes and not lanes[-1]:
            lanes.pop()


def _junction(lanes: Lanes, sources: set[int], target: int) -> str:
    joined = sources | {target}
    left, right = min(joined), max(joined)
    text = ""
    for at, lane in enumerate(lanes):
        if at in joined:
            ways = (at in sources, bool(lane) or at == target, at > left, at < right)
            text += _JOINTS["".join(way for way, is_so in zip("udlr", ways, strict=True) if is_so)]
        else:
            text += "│" if lane else " ─"[left < at < right]
        text += " ─"[left <= at < right]
    return text.rstrip()
