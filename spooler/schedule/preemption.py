"""Chooses attempts to evict, only when the whole of a waiting task could then start."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from spooler.model.policy import PreemptReason
from spooler.schedule.access import MatchKey
from spooler.schedule.backlog import BacklogEntry, Shape
from spooler.schedule.fitting import free_resources
from spooler.schedule.forecast import Cost, ReleaseStep, forecast
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Booking, LedgerHost, Resources, Tally
from spooler.schedule.limits import opposed, share_owners
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import EVERY_NODE, NodeSet, any_member, set_of, union

RECENT_NODES = 4  # A search looks first at this many nodes of the latest preemptions.
EFFORT_PER_NODE = 10  # Against 1 for looking at a group of victims.


@dataclass(slots=True, eq=False)
class Preemption:
    """Keeps what an eviction frees for the task that it was made for."""

    job: int
    shape: Shape
    route: Route
    wanted: dict[LedgerHost, Resources]
    nodes: NodeSet
    due: float  # When its victims' grace ends.

    @property
    def slots(self) -> int:
        return sum(resources.slots for resources in self.wanted.values())

    @property
    def victims_remain(self) -> bool:
        return any(booking.leaving for host in self.wanted for booking in host.shares)


class Preemptions:
    def __init__(self) -> None:
        self.by_job: dict[int, list[Preemption]] = {}  # One for each task.
        self.by_host: dict[LedgerHost, list[Preemption]] = {}

    def listed(self) -> list[Preemption]:
        return [preemption for preemptions in self.by_job.values() for preemption in preemptions]

    def add(self, preemption: Preemption) -> None:
        self.by_job.setdefault(preemption.job, []).append(preemption)
        for host in preemption.wanted:
            self.by_host.setdefault(host, []).append(preemption)

    def remove(self, preemption: Preemption) -> None:
        self.by_job[preemption.job].remove(preemption)
        if not self.by_job[preemption.job]:
            del self.by_job[preemption.job]
        for host in preemption.wanted:
            self.by_host[host].remove(preemption)
            if not self.by_host[host]:
                del self.by_host[host]

    def shortfall(
        self, host: LedgerHost, queue: str, excepting: Preemption | None = None
    ) -> Resources:
        """What preemptions need there, less what their victims will free; may be negative."""
        resources = Resources()
        for preemption in self.by_host.get(host, ()):
            if preemption is not excepting:
                same_queue = preemption.route.queue.name == queue
                resources = resources.plus(preemption.wanted[host].positive(same_queue))
        for booking, share in host.shares.items():
            if booking.leaving:
                resources = resources.minus(booking.resources(share, queue))
        return resources


class VictimGroup(NamedTuple):
    """Running attempts so alike that a waiting job may evict either all of them or none."""

    key: MatchKey
    priority: int


class VictimGroups:
    """Where each kind of evictable attempt runs, so that a search looks nowhere else."""

    def __init__(self) -> None:
        self.nodes: dict[VictimGroup, NodeSet] = {}
        self.group_of: dict[Booking, VictimGroup] = {}
        self.evictions: Counter[int] = Counter()  # Suffered, by job.

    def add(self, booking: Booking, key: MatchKey) -> None:
        """An elastic job is no victim: it gives way as its programs end."""
        spec = booking.job.spec
        if (
            booking.hosts
            and not booking.number
            and spec.rerunnable is not False
            and not spec.attached_to
        ):
            group = self.group_of[booking] = VictimGroup(key, spec.priority)
            nodes = union(1 << host.index for host in booking.hosts)
            self.nodes[group] = self.nodes.get(group, 0) | nodes

    def remove(self, booking: Booking) -> None:
        if group := self.group_of.pop(booking, None):
            for host in booking.hosts:
                if all(self.group_of.get(other) != group for other in host.shares):
                    self.nodes[group] &= ~(1 << host.index)
            if not self.nodes[group]:
                del self.nodes[group]


class EvictionScope(NamedTuple):
    """Where a group may be evicted. By fair share, only its owner's excess may be taken."""

    outright: NodeSet
    by_share: NodeSet = 0
    share_owner: Tally | None = None


class VictimSearch:
    """One waiting task's search for victims."""

    def __init__(
        self,
        inputs: Inputs,
        victim_groups: VictimGroups,
        preemptions: Preemptions,
        entry: BacklogEntry,
        route: Route,
    ) -> None:
        self.inputs, self.victim_groups, self.preemptions = inputs, victim_groups, preemptions
        self.entry, self.route = entry, route
        self.match = inputs.match(entry.shape)
        self.reasons = inputs.site.policy.preempt
        unserved = entry.ready - len(preemptions.by_job.get(entry.job.id, ()))
        if unserved <= victim_groups.evictions[entry.job.id]:
            # Evictions by rank and share can go round in a circle, so a victim may not use those.
            self.reasons &= {PreemptReason.PRIORITY}
        self.excess: dict[Tally, float] = {}
        self.scopes = {group: self._scope(group) for group in victim_groups.nodes}
        self.effort = len(self.scopes)

    def run(self) -> tuple[Preemption, list[Booking]] | None:
        inputs, route, ledger = self.inputs, self.route, self.inputs.ledger
        evictable = route.usable & union(
            self.victim_groups.nodes[group] & (scope.outright | scope.by_share)
            for group, scope in self.scopes.items()
        )
        if not evictable or not inputs.matcher.fits_when_idle(route):
            return None
        # A victim that is already leaving may free more than its own evictor needs.
        recent = list(self.preemptions.by_host)[-RECENT_NODES:]
        nodes = evictable | ledger.slots.at_least(1) | set_of(host.index for host in recent)
        found = forecast(ledger, route, nodes & route.usable, self._release_order, recent)
        self.effort += EFFORT_PER_NODE * found.examined
        releases, victims = found.trimmed(), dict[Booking, LedgerHost]()
        for release in releases:
            victims |= dict.fromkeys(self._fewest(release, victims), release.host)
        if not releases or not self._within_excess(victims):
            return None
        if route.host_limits and not self._within_host_limits(releases):
            return None
        wanted = {each.host: route.demand.resources_for(each.slots, each.host) for each in releases}
        due = inputs.now + inputs.site.policy.grace
        nodes = set_of(host.index for host in wanted)
        preemption = Preemption(self.entry.job.id, self.entry.shape, route, wanted, nodes, due)
        return preemption, [*victims]

    def _within_host_limits(self, releases: list[ReleaseStep]) -> bool:
        """Nothing keeps such a limit for a preemption, so only one at a time may count on them."""
        if any(each.route.host_limits for each in self.preemptions.listed()):
            return False
        assert self.route.host_limits
        layout = [(release.host, release.slots) for release in releases]
        return list(self.route.host_limits.cut(layout, self.inputs.ledger.counts)) == layout

    def _scope(self, group: VictimGroup) -> EvictionScope:
        """Reasons count in the order that turns do, so a victim does not go straight back in."""
        inputs, reasons = self.inputs, self.reasons
        # The nodes that rank us above the victims, and those on which the next reason decides.
        better, level = 0, EVERY_NODE
        if inputs.matcher.nodes_rank_jobs:
            theirs = inputs.matcher.match(group.key).node_ranks.items()
            pairs = [(a, b, x & y) for a, x in self.match.node_ranks.items() for b, y in theirs]
            level = union(nodes for mine, other, nodes in pairs if mine == other)
            if PreemptReason.RANK in reasons:
                better = union(nodes for mine, other, nodes in pairs if mine > other)
            else:
                level |= union(nodes for mine, other, nodes in pairs if mine > other)
        lead = self.entry.job.spec.priority - group.priority
        if lead > 0 and PreemptReason.PRIORITY in reasons:
            return EvictionScope(better | level)
        if PreemptReason.FAIR_SHARE in reasons and (lead >= 0 or not inputs.priority_first):
            share_owner = self._owner_in_excess(group)
            return EvictionScope(better, level if share_owner else 0, share_owner)
        return EvictionScope(better)

    def _owner_in_excess(self, group: VictimGroup) -> Tally | None:
        """The excess is what they could lose and still run as much as we would, by our factors."""
        inputs, fair_share, now = self.inputs, self.inputs.fair_share, self.inputs.now
        rivals = opposed(self.match.key, group.key, inputs.site)
        if rivals is None:
            return None
        ours, theirs = rivals
        if fair_share.weighted_usage(theirs, now) <= fair_share.weighted_usage(ours, now):
            return None
        if theirs not in self.excess:
            promised = sum(
                preemption.slots
                for preemption in self.preemptions.listed()
                if ours in share_owners(preemption.shape.key, inputs.site)
            )
            demand, hosts = self.route.demand, inputs.ledger.hosts
            wanted = demand.slots_at_least(hosts[any_member(self.route.usable)])
            running = fair_share.account(ours, now).running + promised + wanted
            ratio = fair_share.allowance(theirs).factor / fair_share.allowance(ours).factor
            staying = fair_share.account(theirs, now).running - inputs.ledger.evicted[theirs]
            self.excess[theirs] = staying - running * ratio
        return theirs if self.excess[theirs] >= 1 else None

    def _available(self, host: LedgerHost) -> Resources:
        return free_resources(self.route, host).minus(
            self.preemptions.shortfall(host, self.route.queue.name)
        )

    def _release_order(self, host: LedgerHost) -> tuple[Resources, list[tuple[Cost, Booking]]]:
        """The lowest priority goes first, and then whoever would lose the least work."""
        now, bit = self.inputs.now, 1 << host.index
        evictable = []
        for booking in host.shares:
            group = self.victim_groups.group_of.get(booking)
            if group is None or booking.leaving or booking.lent:
                continue
            scope = self.scopes[group]
            in_scope = (scope.outright | scope.by_share) & bit
            if in_scope and booking.job.id not in self.entry.job.ancestors:
                work = (1 + now - booking.attempt.started) * booking.attempt.grant.slots
                evictable.append((group.priority, work, booking))
        evictable.sort(key=lambda each: each[:2])
        ending: list[tuple[Cost, Booking]] = []
        chosen: dict[Booking, LedgerHost] = {}
        lost = 0.0
        for priority, work, booking in evictable:
            if not self.excess or self._within_excess(chosen | {booking: host}):
                chosen[booking], lost = host, lost + work
                ending.append(((priority, lost), booking))
        return self._available(host), ending

    def _within_excess(self, victims: dict[Booking, LedgerHost]) -> bool:
        taken: Counter[Tally] = Counter()
        for booking, host in victims.items():
            scope = self.scopes[self.victim_groups.group_of[booking]]
            if scope.share_owner and not scope.outright >> host.index & 1:
                taken[scope.share_owner] += booking.attempt.grant.slots
        return all(slots <= self.excess[share_owner] for share_owner, slots in taken.items())

    def _fewest(self, release: ReleaseStep, already: dict[Booking, LedgerHost]) -> list[Booking]:
        """Spares those of a node's victims that the others make needless, dearest first."""
        host, queue = release.host, self.route.queue.name
        resources = self._available(host)
        for booking, share in host.shares.items():
            if booking in already or booking in release.ending:
                resources = resources.plus(booking.resources(share, queue))
        needed = []
        for booking in reversed(release.ending):
            without = resources.minus(booking.resources(host.shares[booking], queue))
            if booking in already:
                continue
            if self.route.demand.slots_in(without, host) >= release.slots:
                resources = without
            else:
                needed.append(booking)
        return needed
