"""Whose turn it is: by the nodes' ranking, then by fair share, then by each user's own order."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from spooler.schedule.backlog import Position, Shape
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Tally
from spooler.schedule.limits import share_owners
from spooler.schedule.matching import NodeRank
from spooler.schedule.node_sets import EVERY_NODE, NodeSet

SortKey: TypeAlias = tuple[float, ...]  # Lower goes first.
NO_NODE_RANK = NodeRank()


class Candidate(NamedTuple):
    """A shape's turn at the nodes that rank it this high or higher."""

    negated_rank: tuple[float, float]
    position: Position
    shape: Shape
    nodes: NodeSet = EVERY_NODE

    @property
    def node_rank(self) -> NodeRank:
        return NodeRank(int(-self.negated_rank[0]), -self.negated_rank[1])


def candidates(inputs: Inputs, shape: Shape) -> list[Candidate]:
    """One for each rank that some node gives it. The last may use every node."""
    if not inputs.matcher.nodes_rank_jobs:
        return [Candidate((0, 0), shape.heap[0], shape)]
    match, found, nodes = inputs.match(shape), [], 0
    for node_rank in sorted(match.node_ranks, reverse=True):
        if match.node_ranks[node_rank] & match.usable:
            nodes |= match.node_ranks[node_rank]
            negated = -node_rank.pool_priority, -node_rank.rank
            found.append(Candidate(negated, shape.heap[0], shape, nodes))
    return [*found[:-1], *(last._replace(nodes=EVERY_NODE) for last in found[-1:])]


def sort_key(inputs: Inputs, who: tuple[Tally, ...], candidate: Candidate) -> SortKey:
    """`who` is a user, or a group and its user. A group competes with users who have none."""
    weighted_usage, now = inputs.fair_share.weighted_usage, inputs.now
    negated_priority = candidate.position.negated_priority if inputs.priority_first else 0
    own = weighted_usage(who[-1], now)
    outer = weighted_usage(who[0], now) if len(who) > 1 else own
    return *candidate.negated_rank, negated_priority, outer, own


def in_turn(inputs: Inputs, shapes: list[Shape]) -> Iterator[tuple[Candidate, list[Candidate]]]:
    """Each candidate, with the heap to push it back on if it should have another turn.

    Each user has a heap of their own, and `front` orders those by their first candidates. So a
    start, which changes that user's usage, moves one entry of `front` and nothing else.
    """
    heaps: defaultdict[tuple[Tally, ...], list[Candidate]] = defaultdict(list)
    known: dict[tuple[int, str], list[Candidate]] = {}
    for shape in shapes:
        owner, group, _ = shape.key
        if (heap := known.get((owner.uid, group))) is None:
            heap = known[owner.uid, group] = heaps[share_owners(shape.key, inputs.site)]
        heap += candidates(inputs, shape)
    front = []
    for who, heap in heaps.items():
        if heap:
            heapq.heapify(heap)
            front.append((sort_key(inputs, who, heap[0]), heap[0].position.job, who))
    heapq.heapify(front)
    while front:
        before, _, who = front[0]
        heap = heaps[who]
        # A start by someone else in the group may have moved this user back.
        if len(who) == 1 or sort_key(inputs, who, heap[0]) <= before:
            yield heapq.heappop(heap), heap
        if heap:
            heapq.heapreplace(front, (sort_key(inputs, who, heap[0]), heap[0].position.job, who))
        else:
            heapq.heappop(front)
