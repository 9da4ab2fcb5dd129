"""The scheduler as the core sees it: told of every change, and asked what to start."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import inf
from operator import attrgetter

from msgspec import structs

from nodeagent.protocol.attempt import AttemptId, Need, User
from spooler.classad import Ad
from spooler.model.attempt import Attempt, Grant
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.site import Queue, Site
from spooler.model.snapshot import UsageSnapshot
from spooler.schedule import ads, hosts, pilot_demand, programs, queues
from spooler.schedule.access import MatchKey
from spooler.schedule.backlog import Admission, Backlog, BacklogEntry, admission_needed
from spooler.schedule.explain import WaitExplanation, explain_local, explain_wait
from spooler.schedule.fair_share import FairShare, ShareRow
from spooler.schedule.forecast import RunTimes
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import Booking, Ledger, Resources, Tally
from spooler.schedule.limits import charges, share_owners
from spooler.schedule.matching import REVIEW_SECONDS, Match, Matcher
from spooler.schedule.node_sets import members
from spooler.schedule.pilot_demand import PilotDemand, PilotMatcher
from spooler.schedule.preemption import VictimGroups
from spooler.schedule.programs import ProgramRequest
from spooler.schedule.recall import recalls
from spooler.schedule.scheduling_pass import (
    CarriedOver,
    EvictAttempts,
    SchedulingPass,
    StartProgram,
    StartTask,
)

EXPLAINED_NEEDS = 3
# The parts of a site that decide what a running attempt counts against.
_CHARGED_BY = attrgetter(
    "policy", "group_ids", "quotas", "resources", "hosts", "host_groups", "access_lists", "queues"
)


class Scheduler:
    def __init__(self, site: Site) -> None:
        site = hosts.resolved(site)
        self._ledger, self._backlog = Ledger(), Backlog()
        self._fair_share = FairShare(site.policy)
        matcher = Matcher(site, self._ledger)
        self._inputs = Inputs(
            site, self._ledger, matcher, self._backlog, self._fair_share, RunTimes()
        )
        self._carried = CarriedOver()
        # A pass is due while more changes have happened than the last one had seen.
        self._changes, self._considered = 0, 0
        self._reviewed = -inf  # When the passing of time last counted as a change.
        self._starting = 0  # The job whose start the core is carrying out.
        self._recalls: dict[AttemptId, tuple[str, ...]] = {}
        self._recalls_told: dict[AttemptId, tuple[str, ...]] = {}
        self._pilot_matchers: list[PilotMatcher] = []
        self._pilot_status: dict[str, tuple[str, ...]] = {}

    # Changes. Only the core calls these.

    def configure(self, site: Site) -> None:
        inputs, before, site = self._inputs, self._inputs.matcher, hosts.resolved(site)
        inputs.site, inputs.matcher = site, Matcher(site, self._ledger)
        inputs.matcher.now = inputs.now
        self._pilot_matchers = [PilotMatcher(site, offer) for offer in site.pilots]
        self._changes += 1
        shapes_differ = inputs.matcher.read_by_nodes != before.read_by_nodes
        if shapes_differ or site.placement is not before.site.placement:
            for entry in list(self._backlog.entries.values()):
                self.offer(entry.job, entry.ready, -entry.position.negated_depth)
        if _CHARGED_BY(site) == _CHARGED_BY(before.site):
            return
        if (site.policy.nodes, site.hosts) != (before.site.policy.nodes, before.site.hosts):
            for index in members(self._ledger.known):
                self.node_changed(self._ledger.hosts[index].node)
        for booking in self._ledger.bookings.values():
            self._charge(booking, -1)
        self._fair_share.change_policy(site.policy, inputs.now)
        self._carried.victim_groups = VictimGroups()
        for booking in list(self._ledger.bookings.values()):
            self._ledger.recount(booking, self._charges(booking.job, booking.grant))
            self._charge(booking, 1)
            self._add_victim(booking)

    def node_changed(self, node: Node) -> None:
        site = self._inputs.site
        memory, gpus = ads.memory_of(node, site.policy), hosts.stated_gpus(node.name, site)
        host = self._ledger.enter_node(node, memory, gpus)
        self._inputs.matcher.node_index.node_changed(host)
        self._changes += 1

    def node_removed(self, name: str) -> None:
        self._inputs.matcher.node_index.node_changed(self._ledger.remove_node(name))
        self._changes += 1

    def offer(self, job: Job, ready: int, depth: int = 0) -> None:
        """`ready` of its tasks could start now; 0 withdraws it."""
        if ready:
            needed = admission_needed(job, self._inputs.site)
            changed = self._backlog.put(job, self._key_of(job), needed, ready, depth)
        else:
            changed = self._backlog.withdraw(job.id)
        if self._inputs.site.policy.preempt:
            changed = True  # Any job may evict, and not only the first of its shape.
            self._regroup_victims(job)
            if job.ended:
                del self._carried.victim_groups.evictions[job.id]
        # The pass that started this job goes on from there, so its start needs no further pass.
        if changed and job.id != self._starting:
            self._changes += 1

    def offer_programs(self, job: Job, attempt: Attempt, requests: list[ProgramRequest]) -> None:
        """All that an elastic attempt's programs wait for, the most urgent first."""
        key = self._key_of(job)
        wanted = [
            (each.need, key._replace(needs=self._relevant_needs(each.needs)), each.programs)
            for each in requests
        ]
        held = len(self._ledger.by_attempt.get(attempt.id, ()))
        if self._backlog.put_programs(job, attempt, held, wanted) and job.id != self._starting:
            self._changes += 1

    def occupy(
        self,
        job: Job,
        attempt: Attempt,
        number: int = 0,
        grant: Grant | None = None,
        since: float = 0,
    ) -> None:
        """Books the attempt's grant, or one of its programs' by number, until `release`."""
        inputs, since = self._inputs, since or attempt.started
        grant = grant or (
            structs.replace(attempt.grant, shares=()) if attempt.elastic else attempt.grant
        )
        booking = Booking(job, attempt, grant, since, self._charges(job, grant), number)
        inputs.now = max(inputs.now, since)
        self._ledger.add(booking)
        self._charge(booking, 1)
        self._add_victim(booking)

    def release(self, job: Job, attempt: Attempt, now: float, number: int = 0) -> None:
        self._inputs.now = now
        booking = self._ledger.bookings[(attempt.id, number) if number else attempt.id]
        self._charge(booking, -1)
        self._ledger.remove(booking)
        self._carried.victim_groups.remove(booking)
        if job.id not in self._ledger.by_job:
            self._backlog.parent_ended(job.id)
        if booking.hosts and not (attempt.failure or number):
            self._inputs.run_times.note(job.owner.name, max(0, now - attempt.started))
        self._freed(booking)

    def extend(self, attempt: Attempt) -> None:
        """Its grant has a new time limit."""
        self._ledger.extend(attempt)

    def lend(self, job: Job, attempt: Attempt, lent: bool, number: int = 0) -> None:
        """A parent that waits gives back its slots, and keeps its memory, GPUs and consumables."""
        booking = self._ledger.bookings.get((attempt.id, number) if number else attempt.id)
        if booking is None or booking.lent == lent:
            return
        self._charge(booking, -1)
        self._ledger.lend(booking, lent)
        self._charge(booking, 1)
        if lent:
            self._backlog.parent_waits(job.id)
        self._freed(booking)

    def admit_to_master(self, admission: Admission) -> None:
        if admission > self._inputs.admission:
            self._changes += 1
        self._inputs.admission = admission

    def set_pilot_status(self, status: dict[str, tuple[str, ...]]) -> None:
        """By source: lines that `explain` adds for the jobs that its pilots could run."""
        self._pilot_status = status

    def restore_usage(self, snapshot: UsageSnapshot) -> None:
        self._fair_share.restore(snapshot)

    def decide(self, now: float) -> Iterator[StartTask | StartProgram | EvictAttempts]:
        """The caller carries out each decision, with `occupy` and `offer`, before the next."""
        self._advance(now)
        while self._considered != self._changes:
            changes = self._changes
            for decision in SchedulingPass(self._inputs, self._carried).decisions():
                self._starting = decision.job
                try:
                    yield decision
                finally:
                    self._starting = 0
            self._considered = changes
            self._recalls = recalls(self._inputs, self._carried.reservations)

    def changed_recalls(self) -> list[AttemptId]:
        """The attempts for which `recalled` has another answer than at the last call."""
        before, self._recalls_told = self._recalls_told, self._recalls
        if before is self._recalls:
            return []
        return [
            each for each in before | self._recalls if before.get(each) != self._recalls.get(each)
        ]

    # Queries. Anybody may call these, since they change nothing.

    def explain(self, job: Job, now: float) -> WaitExplanation:
        if job.spec.needs.only_waits:
            return WaitExplanation("it needs no node")
        inputs = replace(self._inputs, now=now)
        match = inputs.matcher.match(self._key_of(job))
        if job.spec.needs.local:
            return explain_local(inputs, match)
        return self._explain(inputs, match, self._backlog.entries.get(job.id))

    def explain_programs(self, attempt: AttemptId, now: float) -> dict[Need, WaitExplanation]:
        inputs, entries = replace(self._inputs, now=now), self._backlog.programs.get(attempt, {})
        first = list(entries.items())[:EXPLAINED_NEEDS]
        return {need: self._explain(inputs, inputs.match(each.shape), each) for need, each in first}

    def recalled(self, attempt: AttemptId) -> tuple[str, ...]:
        return self._recalls.get(attempt, ())

    def program_needs(
        self, job: Job, attempt: Attempt, need: Need, avoided: Collection[str] = ()
    ) -> Needs:
        return programs.needs_of(self._inputs, job, attempt, need, avoided)

    def grant_without_slots(self, job: Job, need: Need, needs: Needs) -> Grant | None:
        return programs.grant_without_slots(self._inputs, job, need, needs)

    def largest_node(self, job: Job, attempt: Attempt) -> Need:
        return programs.largest(self._inputs, job, attempt)

    def reach(self, job: Job, attempt: Attempt) -> dict[str, int]:
        """The nodes that an elastic attempt's programs could use now, with their slots."""
        return programs.reach(self._inputs, job, attempt)

    def nodes_of(self, attempt: Attempt) -> list[str]:
        """Those on which it may start a program by name."""
        if not attempt.elastic or attempt.elastic.closed:
            return attempt.grant.nodes
        return list(self.reach(self._ledger.bookings[attempt.id].job, attempt))

    def most_slots(self, job: Job, attempt: Attempt) -> int:
        """That an elastic attempt could get, with every pilot that could come for it."""
        key = self._key_of(job)
        ways = ((each.offer.count, each.route(key)) for each in self._pilot_matchers)
        to_come = sum(count * way[1].slots for count, way in ways if way)
        reach, named = self.reach(job, attempt), self._ledger.named
        of_pilots = sum(slots for node, slots in reach.items() if named[node].node.pilot)
        slots = sum(reach.values()) + max(0, to_come - of_pilots)
        return min(slots, programs.quota(self._inputs, job, attempt) or slots)

    def _explain(self, inputs: Inputs, match: Match, entry: BacklogEntry | None) -> WaitExplanation:
        found = explain_wait(inputs, self._carried.for_dry_run(), match, entry)
        if not self._pilot_matchers:
            return found
        fits = inputs.matcher.could_ever_run(match)
        return pilot_demand.amend(found, self._pilot_matchers, self._pilot_status, match.key, fits)

    def pilots_wanted(self, allowed: dict[str, int]) -> dict[str, PilotDemand]:
        """By source. `allowed` is how many pilots each may have on their way."""
        return pilot_demand.demand_by_source(self._inputs, self._pilot_matchers, allowed)

    def suitable(self, owner: User, group: str, needs: Needs) -> list[tuple[str, str]]:
        """Each queue and node that would match when idle."""
        routes = self._inputs.matcher.match(MatchKey(owner, group, needs)).routes
        known = self._ledger.hosts
        found = ((r.queue.name, known[i].node.name) for r in routes for i in members(r.suited))
        return list(dict.fromkeys(found))

    def could_ever_run(self, owner: User, group: str, needs: Needs) -> bool:
        if not needs.min_slots and not needs.whole_nodes:
            return True
        matcher, key = self._inputs.matcher, MatchKey(owner, group, self._relevant_needs(needs))
        pilots = (each.route(key) for each in self._pilot_matchers)
        return matcher.could_ever_run(matcher.match(key)) or any(pilots)

    def pending_slots(self, job: Job) -> int:
        """What a waiting range counts as, by its environment's urgency_slots."""
        needs = job.spec.needs
        if needs.max_slots <= needs.min_slots:
            return needs.min_slots
        routes = self._inputs.matcher.match(self._key_of(job)).routes
        if not routes or not (environment := routes[0].environment):
            return needs.min_slots
        least, most = needs.min_slots, min(needs.max_slots, environment.slots)
        counts = {"min": least, "max": most, "avg": (least + most) // 2}
        urgency = environment.urgency_slots
        return urgency if isinstance(urgency, int) else counts.get(urgency, least)

    def shares(self, now: float) -> list[ShareRow]:
        """A row for each user and group that runs, waits or has recent usage."""
        site, waiting, groups = self._inputs.site, Counter[Tally](), dict[Tally, Tally]()
        for bookings in self._ledger.by_job.values():
            *group, user = share_owners(self._key_of(next(iter(bookings)).job), site)
            groups |= {user: group[0]} if group else {}
        for shape in self._backlog.shapes.values():
            *group, user = share_owners(shape.key, site)
            groups |= {user: group[0]} if group else {}
            tasks = sum(entry.ready for entry in shape.entries.values())
            first = shape.first
            slots = first.need.cpus if first.need else self.pending_slots(first.job)
            waiting.update(dict.fromkeys((*group, user), tasks * slots))
        return self._fair_share.rows(waiting, groups, now)

    def slots_used(self, node: str, queue: str | None = None) -> int:
        host = self._ledger.named.get(node)
        if host is None:
            return 0
        return host.slots_used if queue is None else host.queue_used.get(queue, 0)

    def in_use(self, tally: Tally) -> int:
        return self._ledger.counts[tally]

    def free_on(self, node: str) -> Resources:
        return self._ledger.named[node].free("", 0)

    def queue_instances(self) -> list[tuple[Queue, Node, int]]:
        """Each queue is as it is on that node."""
        nodes = [self._ledger.hosts[index].node for index in members(self._ledger.known)]
        return [
            (
                hosts.queue_on(queue, node.name, self._inputs.site),
                node,
                queues.slots_on(queue, node),
            )
            for queue in self._inputs.site.queues.values()
            for node in nodes
            if queues.covers(queue, node)
        ]

    def queue_named(self, name: str) -> Queue | None:
        aliased = (queue for queue in self._inputs.site.queues.values() if name in queue.aliases)
        return self._inputs.site.queues.get(name) or next(aliased, None)

    def node_ad(self, name: str) -> Ad:
        return ads.node_ad(self._ledger.named[name].node, self._inputs.site.policy)

    def usage_snapshot(self) -> UsageSnapshot:
        return self._fair_share.snapshot(self._inputs.now)

    def _relevant_needs(self, needs: Needs) -> Needs:
        if not needs.attributes:
            return needs
        return ads.relevant_needs(needs, self._inputs.matcher.read_by_nodes)

    def _key_of(self, job: Job) -> MatchKey:
        return MatchKey(job.owner, job.group, self._relevant_needs(job.spec.needs))

    def _charges(self, job: Job, grant: Grant) -> dict[Tally, int]:
        key, site = self._key_of(job), self._inputs.site
        return charges(key, grant, site, lambda name: self._ledger.host(name).node)

    def _advance(self, now: float) -> None:
        self._inputs.now = self._inputs.matcher.now = now
        if not 0 <= now - self._reviewed < REVIEW_SECONDS:
            self._reviewed = now
            self._inputs.matcher.node_index.time_passed()
            self._changes += 1

    def _charge(self, booking: Booking, sign: int) -> None:
        if not booking.lent:
            self._fair_share.charge(booking.tallies, sign, self._inputs.now)

    def _add_victim(self, booking: Booking) -> None:
        if self._inputs.site.policy.preempt:
            key = self._key_of(booking.job)
            if not self._inputs.matcher.nodes_rank_jobs:  # Then only the owner matters.
                key = key._replace(needs=Needs())
            self._carried.victim_groups.add(booking, key)

    def _regroup_victims(self, job: Job) -> None:
        """Its priority may have been changed while it runs."""
        victim_groups, bookings = self._carried.victim_groups, self._ledger.by_job.get(job.id, ())
        group = victim_groups.group_of.get(next(iter(bookings))) if bookings else None
        if group and group.priority != job.spec.priority:
            for booking in bookings:
                victim_groups.remove(booking)
                self._add_victim(booking)

    def _freed(self, booking: Booking) -> None:
        for host in booking.hosts:
            self._carried.reservations.freed(host)
        self._changes += 1
