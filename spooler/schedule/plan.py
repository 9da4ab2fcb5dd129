"""Plans where and when a waiting job will fit, as running attempts end by themselves."""

from dataclasses import dataclass
from functools import partial
from math import inf

from spooler.schedule.backlog import Shape
from spooler.schedule.fitting import free_room
from spooler.schedule.forecast import Cost, forecast
from spooler.schedule.ledger import Holding, Host, Room
from spooler.schedule.matching import Match, Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, set_of
from spooler.schedule.situation import Situation

# Seconds for which a plan stands, for each node that it looked at and each in the cluster.
REST_PER_EXAMINED, REST_PER_NODE = 0.002, 0.0002
OLDEST = 8


@dataclass(slots=True, eq=False)
class Plan:
    match: Match
    route: Route
    wanted: dict[Host, Room]
    nodes: NodeSet
    limit: float  # When the last attempt in its way must end, of those that have a limit.
    open_ended: list[Holding]  # The oldest of those that have none.
    expected: Cost
    stands_until: float
    closed: NodeSet = 0  # Found to have no slot to spare, since the last release there.

    def withheld(self, host: Host, queue: str) -> Room:
        """What must stay free now, since it will not come free in time."""
        room, own_queue = self.wanted[host], self.route.queue.name
        for holding, share in host.shares.items():
            if holding.deadline <= self.limit and not holding.lent:
                room = room.minus(holding.room(share, own_queue))
        if room.slots >= host.size.slots - host.slots_used:
            self.closed |= 1 << host.index
        return room.positive(queue == own_queue)


@dataclass(slots=True)
class Planner:
    situation: Situation
    shape: Shape
    nodes: NodeSet = EVERY_NODE
    before: Plan | None = None  # The plan to improve on.
    inertia: float = 0  # Seconds added to each guess about a node outside that plan.
    turn: int = 0

    def best(self, routes: list[Route]) -> Plan | None:
        """A start that limits guarantee is never given up for a guess."""
        promised = self.before is not None and not self.before.open_ended
        for guessing in (False, True) if promised else (True,):
            plans = filter(None, (self._plan(route, guessing) for route in routes))
            if plan := min(plans, key=lambda each: each.expected, default=None):
                return plan
        return None

    def _plan(self, route: Route, guessing: bool) -> Plan | None:
        situation, nodes = self.situation, self.nodes & route.usable
        if not situation.matcher.fits(route, nodes):
            return None
        outlook = partial(self._outlook, route, guessing)
        favourites = self.before.wanted if self.before else ()
        found = forecast(situation.ledger, route, nodes, outlook, favourites, self.turn)
        if not found.rungs:
            return None
        leavers = [holding for rung in found.rungs for holding in rung.leavers]
        open_ended = [each for each in leavers if each.deadline == inf or each.lent]
        limits = (each.deadline for each in leavers if each.deadline < inf and not each.lent)
        # When the time is sure, a surplus can be given away at once.
        rungs = found.trimmed(earliest=not open_ended)
        rest = found.examined * REST_PER_EXAMINED + len(situation.ledger.hosts) * REST_PER_NODE
        return Plan(
            situation.match(self.shape),
            route,
            {rung.host: route.demand.room_for(rung.slots) for rung in rungs},
            set_of(rung.host.index for rung in rungs),
            max(limits, default=situation.now),
            sorted(open_ended, key=lambda each: each.attempt.started)[:OLDEST],
            found.rungs[-1].cost,
            situation.now + rest,
        )

    def _outlook(
        self, route: Route, guessing: bool, host: Host
    ) -> tuple[Room, list[tuple[Cost, Holding]]]:
        """An attempt with no limit is expected to run about as long again as it has."""
        now, typical = self.situation.now, self.situation.run_times.typical
        leavers: list[tuple[Cost, Holding]] = []
        open_ended = []
        for holding in host.shares:
            if holding.deadline < inf and not holding.lent:
                leavers.append(((holding.deadline,), holding))
            elif guessing and not (holding.lent and self.shape.awaited):
                open_ended.append(holding)
        open_ended.sort(key=lambda each: -each.attempt.started)
        for count, holding in enumerate(open_ended, 1):
            wait = now - holding.attempt.started + typical * count / 2
            if self.before and host not in self.before.wanted:
                wait = 2 * wait + self.inertia
            leavers.append(((now + wait,), holding))
        leavers.sort(key=lambda leaver: leaver[0])
        return free_room(route, host), leavers
