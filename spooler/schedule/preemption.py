"""Chooses attempts to evict, only when the whole of a waiting task could then start."""

from collections import Counter
from typing import NamedTuple

from spooler.model.policy import Ground
from spooler.schedule.backlog import Entry
from spooler.schedule.earmarks import Earmark, Earmarks
from spooler.schedule.fitting import free_room
from spooler.schedule.forecast import Cost, Rung, forecast
from spooler.schedule.ledger import Holding, Host, Room, Tally
from spooler.schedule.limits import opposed, payers
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, set_of, union
from spooler.schedule.permission import Applicant
from spooler.schedule.situation import Situation

RECENT = 4
EFFORT_PER_NODE = 10  # Against 1 for judging a tenant.


class Tenant(NamedTuple):
    """Running attempts that any waiting job has the same claim against."""

    applicant: Applicant
    priority: int


class Tenants:
    """Where each kind of evictable attempt runs, so that a search looks nowhere else."""

    def __init__(self) -> None:
        self.nodes: dict[Tenant, NodeSet] = {}
        self.filed: dict[Holding, Tenant] = {}
        self.evictions: Counter[int] = Counter()  # Suffered, by job.

    def add(self, holding: Holding, applicant: Applicant) -> None:
        spec = holding.job.spec
        if holding.hosts and spec.rerunnable is not False and not spec.attached_to:
            tenant = self.filed[holding] = Tenant(applicant, spec.priority)
            nodes = union(1 << host.index for host in holding.hosts)
            self.nodes[tenant] = self.nodes.get(tenant, 0) | nodes

    def remove(self, holding: Holding) -> None:
        if tenant := self.filed.pop(holding, None):
            for host in holding.hosts:
                if all(self.filed.get(other) != tenant for other in host.shares):
                    self.nodes[tenant] &= ~(1 << host.index)
            if not self.nodes[tenant]:
                del self.nodes[tenant]


class Right(NamedTuple):
    """Where a tenant may be evicted. By fair share, that is limited by its payer's excess."""

    outright: NodeSet
    by_share: NodeSet = 0
    payer: Tally | None = None


class Search:
    """One waiting task's search for victims."""

    def __init__(
        self, situation: Situation, tenants: Tenants, earmarks: Earmarks, entry: Entry, route: Route
    ) -> None:
        self.situation, self.tenants, self.earmarks = situation, tenants, earmarks
        self.entry, self.route = entry, route
        self.match = situation.match(entry.shape)
        self.grounds = situation.site.policy.preempt
        if (
            entry.ready - len(earmarks.by_job.get(entry.job.id, ()))
            <= tenants.evictions[entry.job.id]
        ):
            # Rank and shares can go round in a circle, so a victim may not plead them in its turn.
            self.grounds &= {Ground.PRIORITY}
        self.excess: dict[Tally, float] = {}
        self.rights = {tenant: self._right(tenant) for tenant in tenants.nodes}
        self.effort = len(self.rights)

    def run(self) -> tuple[Earmark, list[Holding]] | None:
        situation, route, ledger = self.situation, self.route, self.situation.ledger
        exposed = route.usable & union(
            self.tenants.nodes[tenant] & (right.outright | right.by_share)
            for tenant, right in self.rights.items()
        )
        if not exposed or not situation.matcher.fits_when_idle(route):
            return None
        # A victim that is already leaving may free more than its own evictor needs.
        clearing = list(self.earmarks.by_host)[-RECENT:]
        nodes = exposed | ledger.slots.at_least(1) | set_of(host.index for host in clearing)
        found = forecast(ledger, route, nodes & route.usable, self._outlook, clearing)
        self.effort += EFFORT_PER_NODE * found.examined
        rungs, victims = found.trimmed(), dict[Holding, Host]()
        for rung in rungs:
            victims |= dict.fromkeys(self._fewest(rung, victims), rung.host)
        if not rungs or not self._within_excess(victims):
            return None
        wanted = {rung.host: route.demand.room_for(rung.slots) for rung in rungs}
        due = situation.now + situation.site.policy.grace
        nodes = set_of(host.index for host in wanted)
        return Earmark(self.entry.job.id, self.entry.shape, route, wanted, nodes, due), [*victims]

    def _right(self, tenant: Tenant) -> Right:
        """Grounds count in the order of the queue, so a victim does not go straight back in."""
        situation, grounds = self.situation, self.grounds
        better, level = 0, EVERY_NODE
        if situation.matcher.has_favourites:
            theirs = situation.matcher.match(tenant.applicant).favours.items()
            pairs = [(a, b, x & y) for a, x in self.match.favours.items() for b, y in theirs]
            level = union(nodes for mine, other, nodes in pairs if mine == other)
            if Ground.RANK in grounds:
                better = union(nodes for mine, other, nodes in pairs if mine > other)
            else:
                level |= union(nodes for mine, other, nodes in pairs if mine > other)
        lead = self.entry.job.spec.priority - tenant.priority
        if lead > 0 and Ground.PRIORITY in grounds:
            return Right(better | level)
        if Ground.FAIR_SHARE in grounds and (lead >= 0 or not situation.priority_first):
            payer = self._payer_in_excess(tenant)
            return Right(better, level if payer else 0, payer)
        return Right(better)

    def _payer_in_excess(self, tenant: Tenant) -> Tally | None:
        """Its excess is what it could lose and still run as much as we would, by our factors."""
        situation, fair_share, now = self.situation, self.situation.fair_share, self.situation.now
        rivals = opposed(self.match.applicant, tenant.applicant, situation.site)
        if rivals is None:
            return None
        ours, theirs = rivals
        if fair_share.burden(theirs, now) <= fair_share.burden(ours, now):
            return None
        if theirs not in self.excess:
            promised = sum(
                earmark.slots
                for earmark in self.earmarks.listed()
                if ours in payers(earmark.shape.applicant, situation.site)
            )
            demand, hosts = self.route.demand, situation.ledger.hosts
            wanted = demand.slots_at_least(hosts[self.route.usable.bit_length() - 1])
            running = fair_share.account(ours, now).running + promised + wanted
            ratio = fair_share.allowance(theirs).factor / fair_share.allowance(ours).factor
            staying = fair_share.account(theirs, now).running - situation.ledger.evicted[theirs]
            self.excess[theirs] = staying - running * ratio
        return theirs if self.excess[theirs] >= 1 else None

    def _room(self, host: Host) -> Room:
        return free_room(self.route, host).minus(
            self.earmarks.shortfall(host, self.route.queue.name)
        )

    def _outlook(self, host: Host) -> tuple[Room, list[tuple[Cost, Holding]]]:
        """The lowest priority goes first, and then whoever would lose the least work."""
        now, bit = self.situation.now, 1 << host.index
        exposed = []
        for holding in host.shares:
            tenant = self.tenants.filed.get(holding)
            if tenant is None or holding.leaving or holding.lent:
                continue
            right = self.rights[tenant]
            if (
                right.outright | right.by_share
            ) & bit and holding.job.id not in self.entry.job.ancestors:
                work = (1 + now - holding.attempt.started) * holding.attempt.grant.slots
                exposed.append((tenant.priority, work, holding))
        exposed.sort(key=lambda each: each[:2])
        leavers: list[tuple[Cost, Holding]] = []
        chosen: dict[Holding, Host] = {}
        lost = 0.0
        for priority, work, holding in exposed:
            if not self.excess or self._within_excess(chosen | {holding: host}):
                chosen[holding], lost = host, lost + work
                leavers.append(((priority, lost), holding))
        return self._room(host), leavers

    def _within_excess(self, victims: dict[Holding, Host]) -> bool:
        taken: Counter[Tally] = Counter()
        for holding, host in victims.items():
            right = self.rights[self.tenants.filed[holding]]
            if right.payer and not right.outright >> host.index & 1:
                taken[right.payer] += holding.attempt.grant.slots
        return all(slots <= self.excess[payer] for payer, slots in taken.items())

    def _fewest(self, rung: Rung, already: dict[Holding, Host]) -> list[Holding]:
        """Spares those of a node's victims that the others make needless, dearest first."""
        host, queue = rung.host, self.route.queue.name
        room = self._room(host)
        for holding, share in host.shares.items():
            if holding in already or holding in rung.leavers:
                room = room.plus(holding.room(share, queue))
        needed = []
        for holding in reversed(rung.leavers):
            without = room.minus(holding.room(host.shares[holding], queue))
            if holding in already:
                continue
            if self.route.demand.slots_in(without, host) >= rung.slots:
                room = without
            else:
                needed.append(holding)
        return needed
