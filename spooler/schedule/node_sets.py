"""Sets of nodes as the bits of an integer, so that one `&` tests thousands of them."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from typing import TypeAlias

NodeSet: TypeAlias = int

EVERY_NODE: NodeSet = -1  # All bits are set in -1, however many nodes there are.
MOST_LEVELS = 512
SIGNIFICANT_BITS = 5


def members(nodes: NodeSet) -> Iterator[int]:
    for _ in range(4):  # Most callers want only the first few, and those are quicker by arithmetic.
        if not nodes:
            return
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest
    digits = bin(nodes)[:1:-1]  # Lowest bit first, without the "0b".
    index = digits.find("1")
    while index >= 0:
        yield index
        index = digits.find("1", index + 1)


def any_member(nodes: NodeSet) -> int:
    return nodes.bit_length() - 1


def has_several(nodes: NodeSet) -> bool:
    """Subtracting 1 clears the lowest bit, so anything that is left is a second member."""
    return nodes & (nodes - 1) != 0


def set_of(indices: Iterable[int]) -> NodeSet:
    listed = list(indices)
    octets = bytearray(max(listed, default=0) // 8 + 1)
    for index in listed:
        octets[index >> 3] |= 1 << (index & 7)
    return int.from_bytes(octets, "little")


def union(sets: Iterable[NodeSet]) -> NodeSet:
    result = 0
    for nodes in sets:
        result |= nodes
    return result


class NodesByAmount:
    """An amount on each node. It keeps up the answer for each level that has been asked about."""

    def __init__(self) -> None:
        self._amounts: list[int] = []
        self._levels: list[int] = []
        self._reaching: dict[int, NodeSet] = {}
        self._highest = 0

    def set(self, index: int, amount: int) -> None:
        if index >= len(self._amounts):
            self._amounts += [0] * (index + 1 - len(self._amounts))
        before = self._amounts[index]
        if amount == before:
            return
        self._amounts[index] = amount
        self._highest = max(self._highest, amount)
        low, high = (before, amount) if before < amount else (amount, before)
        levels, bit = self._levels, 1 << index
        # The node enters or leaves exactly the levels that its amount has crossed.
        for level in levels[bisect_right(levels, low) : bisect_right(levels, high)]:
            self._reaching[level] ^= bit

    def at_least(self, level: int) -> NodeSet:
        if level <= 0:
            return EVERY_NODE
        if level not in self._reaching:
            if len(self._levels) >= MOST_LEVELS:
                self._levels, self._reaching = [], {}
            insort(self._levels, level)
            self._reaching[level] = set_of(
                [index for index, amount in enumerate(self._amounts) if amount >= level]
            )
        return self._reaching[level]

    def nearly(self, level: int) -> NodeSet:
        """Like `at_least`; but once many levels are in use, it may add nodes just short of it."""
        if level not in self._reaching and len(self._levels) >= MOST_LEVELS // 4:
            dropped = max(0, level.bit_length() - SIGNIFICANT_BITS)
            level = level >> dropped << dropped
        return self.at_least(level)

    def sum_reaches(self, nodes: NodeSet, total: float) -> bool:
        """A node with an amount of n is in the first n levels, so counting those adds it up."""
        level = 1
        while total > 0 and (nodes := nodes & self.at_least(level)):
            total, level = total - nodes.bit_count(), level + 1
        return total <= 0

    def ordered(self, nodes: NodeSet, most_first: bool = True) -> Iterator[int]:
        """The members by their amounts. Meant for small ones, such as slots."""
        while nodes:
            extreme = self._extreme(nodes, most_first)
            yield from members(extreme)
            nodes ^= extreme

    def _extreme(self, nodes: NodeSet, most: bool) -> NodeSet:
        """The members with the highest amount, or the lowest, found by bisecting the levels."""
        low, high = 0, self._highest
        while low < high and has_several(nodes):
            middle = (low + high + 1) // 2
            above = nodes & self.at_least(middle)
            if above if most else above == nodes:
                nodes, low = above, middle
            else:
                nodes, high = nodes ^ above, middle - 1
        return nodes
