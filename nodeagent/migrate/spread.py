"""Chooses the node and the slot for each program of one attempt."""

from collections import Counter
from collections.abc import Container

from nodeagent.protocol.attempt import Permit


class Spread:
    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self._places: dict[str, tuple[str, int]] = {}
        self._on_node: Counter[str] = Counter()
        self._on_slot: Counter[tuple[str, int]] = Counter()
        self._turn = 0

    def choose(self, usable: Container[str]) -> str | None:
        """The usable node with the fewest programs for each of its slots. Ties rotate."""
        shares = self.permit.shares
        rotated = shares[self._turn :] + shares[: self._turn]
        candidates = [share for share in rotated if share.slots and share.node in usable]
        if not candidates:
            return None
        best = min(candidates, key=lambda share: self._on_node[share.node] / len(share.slots))
        self._turn = shares.index(best) + 1
        return best.node

    def enter(self, ghost: str, node: str) -> int:
        """Counts the ghost's program, once, and returns its slot: -1 if the node has none."""
        self.leave(ghost)
        slots = (slot for share in self.permit.shares if share.node == node for slot in share.slots)
        slot = min(slots, key=lambda slot: self._on_slot[node, slot], default=-1)
        self._places[ghost] = node, slot
        self._on_node[node] += 1
        self._on_slot[node, slot] += 1
        return slot

    def leave(self, ghost: str) -> None:
        if place := self._places.pop(ghost, None):
            self._on_node[place[0]] -= 1
            self._on_slot[place] -= 1
