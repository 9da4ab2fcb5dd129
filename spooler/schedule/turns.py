"""Whose turn it is: by the nodes' favour, then by fair share, then by each user's own order."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from spooler.schedule.backlog import Place, Shape
from spooler.schedule.ledger import Tally
from spooler.schedule.limits import payers
from spooler.schedule.matching import Favour
from spooler.schedule.node_sets import EVERY_NODE, NodeSet
from spooler.schedule.situation import Situation

Standing: TypeAlias = tuple[float, ...]  # Lower goes first.
NO_FAVOUR = Favour()


class Bid(NamedTuple):
    """A shape's turn at the nodes that favour it this much or more."""

    disfavour: tuple[float, float]
    place: Place
    shape: Shape
    nodes: NodeSet = EVERY_NODE

    @property
    def favour(self) -> Favour:
        return Favour(int(-self.disfavour[0]), -self.disfavour[1])


def bids(situation: Situation, shape: Shape) -> list[Bid]:
    if not situation.matcher.has_favourites:
        return [Bid((0, 0), shape.heap[0], shape)]
    match, found, nodes = situation.match(shape), [], 0
    for favour in sorted(match.favours, reverse=True):
        if match.favours[favour] & match.usable:
            nodes |= match.favours[favour]
            found.append(Bid((-favour.pool_priority, -favour.rank), shape.heap[0], shape, nodes))
    return [*found[:-1], *(last._replace(nodes=EVERY_NODE) for last in found[-1:])]


def standing(situation: Situation, who: tuple[Tally, ...], bid: Bid) -> Standing:
    burden, now = situation.fair_share.burden, situation.now
    deference = bid.place.deference if situation.priority_first else 0
    own = burden(who[-1], now)
    return *bid.disfavour, deference, burden(who[0], now) if len(who) > 1 else own, own


def turns(situation: Situation, shapes: list[Shape]) -> Iterator[tuple[Bid, list[Bid]]]:
    """Each bid, with the line to push it back on if it should have another turn."""
    lines: defaultdict[tuple[Tally, ...], list[Bid]] = defaultdict(list)
    known: dict[tuple[int, str], list[Bid]] = {}
    for shape in shapes:
        owner, group, _ = shape.applicant
        if (line := known.get((owner.uid, group))) is None:
            line = known[owner.uid, group] = lines[payers(shape.applicant, situation.site)]
        line += bids(situation, shape)
    front = []
    for who, line in lines.items():
        if line:
            heapq.heapify(line)
            front.append((standing(situation, who, line[0]), line[0].place.job, who))
    heapq.heapify(front)
    while front:
        before, _, who = front[0]
        line = lines[who]
        # A start by someone else in the group may have moved this line back.
        if len(who) == 1 or standing(situation, who, line[0]) <= before:
            yield heapq.heappop(line), line
        if line:
            heapq.heapreplace(front, (standing(situation, who, line[0]), line[0].place.job, who))
        else:
            heapq.heappop(front)
