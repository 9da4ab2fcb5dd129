"""Chooses the node and the slot for each program of one attempt."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from nodeagent.moving.messages import Ask, ProgramId
from nodeagent.protocol.attempt import Permit


class PipeEnd(NamedTuple):
    host: str
    inode: int
    writes: bool


def pipe_ends(host: str, ask: Ask) -> list[PipeEnd]:
    ends = PipeEnd(host, ask.reads, False), PipeEnd(host, ask.writes, True)
    return [end for end in ends if end.inode]


class NodeChooser:
    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self.places: dict[ProgramId, tuple[str, int]] = {}
        self._on_node: Counter[str] = Counter()
        self._on_slot: Counter[tuple[str, int]] = Counter()
        self._ends: dict[ProgramId, Sequence[PipeEnd]] = {}
        self._holders: dict[PipeEnd, set[ProgramId]] = {}
        self._turn = 0

    def choose(self, usable: Container[str], preferred: Iterable[str] = ()) -> str | None:
        """The usable node with the fewest programs for each of its slots. Ties rotate.

        A preferred one comes first if it has a free slot, or is no busier.
        """
        shares = self.permit.shares
        rotated = shares[self._turn :] + shares[: self._turn]
        candidates = [share for share in rotated if share.slots and share.node in usable]
        if not candidates:
            return None
        loads = {share.node: self._on_node[share.node] / len(share.slots) for share in candidates}
        best = min(candidates, key=lambda share: loads[share.node])
        for node in preferred:
            if node in loads and (loads[node] < 1 or loads[node] <= loads[best.node]):
                return node
        self._turn = shares.index(best) + 1
        return best.node

    def far_ends(self, ends: Iterable[PipeEnd]) -> list[str]:
        """The nodes of the programs that would be alone with the newcomer on a pipe."""
        new = (end for end in ends if end not in self._holders)
        far = (self._holders.get(end._replace(writes=not end.writes), ()) for end in new)
        return [
            self.places[program][0] for holders in far if len(holders) == 1 for program in holders
        ]

    def enter(self, program: ProgramId, node: str, ends: Sequence[PipeEnd] = ()) -> int:
        """Counts the program, once, and returns its slot: -1 if the node has none."""
        self.leave(program)
        slots = (slot for share in self.permit.shares if share.node == node for slot in share.slots)
        slot = min(slots, key=lambda slot: self._on_slot[node, slot], default=-1)
        self.places[program] = node, slot
        self._on_node[node] += 1
        self._on_slot[node, slot] += 1
        self._ends[program] = ends
        for end in ends:
            self._holders.setdefault(end, set()).add(program)
        return slot

    def leave(self, program: ProgramId) -> None:
        if place := self.places.pop(program, None):
            self._on_node[place[0]] -= 1
            self._on_slot[place] -= 1
        for end in self._ends.pop(program, ()):
            self._holders[end].remove(program)
            if not self._holders[end]:
                del self._holders[end]
