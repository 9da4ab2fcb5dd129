"""BProc's view of nodes: their states, and lists such as `0,2-3`, `n4`, `5-` and `allup`."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import groupby

from spooler.core.read_only import ReadOnlyState
from spooler.model.node import Node
from spooler.model.refusal import Refusal

MARKED_AS_ERROR = "bpctl put it in error"  # The reason of a Drain.

_NUMBER = r"[n.]?(\d{1,9})"
_SPAN = re.compile(rf"{_NUMBER}(-(?:{_NUMBER})?)?", re.ASCII | re.IGNORECASE)


class BprocStatus(StrEnum):
    DOWN = "down"
    BOOT = "boot"
    UP = "up"
    ERROR = "error"
    UNAVAILABLE = "unavailable"


def status_of(node: Node) -> BprocStatus:
    if not node.up:
        return BprocStatus.DOWN
    if node.errors or node.drained.startswith(MARKED_AS_ERROR):
        return BprocStatus.ERROR
    if node.drained:
        return BprocStatus.UNAVAILABLE
    return BprocStatus.UP if node.connected else BprocStatus.BOOT


def compute_nodes(state: ReadOnlyState) -> list[Node]:
    """The master is among them only if it has slots."""
    nodes = (n for n in state.nodes.values() if n.slots or n.name != state.site.master)
    return sorted(nodes, key=lambda node: node.number)


def label(node: Node) -> str:
    return f"node {node.number} ({node.name})"


class NodeLists:
    """Reads node lists. Words such as `all` and `5-` choose among `everyone`."""

    def __init__(self, state: ReadOnlyState, everyone: Sequence[Node], up: Sequence[Node]) -> None:
        self._everyone = everyone
        self._by_number = {node.number: node for node in state.nodes.values()}
        master = [self._by_number[-1]] if -1 in self._by_number else []
        self._words = {"all": everyone, "allup": up, "master": master, "-1": master, "n-1": master}
        self._words |= {name.lower(): [node] for name, node in state.nodes.items()}

    @classmethod
    def of_cluster(cls, state: ReadOnlyState) -> "NodeLists":
        everyone = compute_nodes(state)
        return cls(
            state, everyone, [node for node in everyone if status_of(node) is BprocStatus.UP]
        )

    def parse(self, text: str) -> list[Node]:
        """In the order given, and each node once."""
        if not text.strip():
            raise Refusal("the node list is empty; write one such as 0,2-3")
        items = dict.fromkeys(text.replace(",", " ").split())
        return list({node.name: node for item in items for node in self._item(item)}.values())

    def _item(self, item: str) -> Sequence[Node]:
        if item.lower() in self._words:
            return self._words[item.lower()]
        span = _SPAN.fullmatch(item)
        if not span:
            raise _unknown(item)
        first, last = int(span[1]), int(span[3] or span[1])
        if last < first:
            raise Refusal(f"the range {item} runs backwards; write {last}-{first}")
        for end in (first, last):
            if end not in self._by_number:
                raise _unknown(str(end))
        if not span[2]:
            return [self._by_number[first]]
        if not span[3]:
            return [node for node in self._everyone if node.number >= first]
        return [node for number, node in sorted(self._by_number.items()) if first <= number <= last]


def _unknown(name: str) -> Refusal:
    return Refusal(f'there is no node "{name[:80]}"; `bpstat -l` lists the nodes')


def compact(numbers: Iterable[int]) -> str:
    """Such as "-1,0-2,5". The master is in no range, as "-1-2" could not be read back."""
    runs = groupby(enumerate(sorted(numbers)), lambda pair: (pair[1] - pair[0], pair[1] < 0))
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)
