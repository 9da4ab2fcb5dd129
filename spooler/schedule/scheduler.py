"""The scheduler as the core sees it: told of every change, and asked what to start."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from nodeagent.protocol.attempt import User
from spooler.classad import Ad
from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.site import Queue, Site
from spooler.schedule import ads, prospects, queues
from spooler.schedule.backlog import Backlog
from spooler.schedule.decisions import Evict, Start
from spooler.schedule.fair_share import FairShare, ShareRow, UsageSnapshot
from spooler.schedule.forecast import RunTimes
from spooler.schedule.judgement import judge
from spooler.schedule.ledger import Holding, Ledger, Tally
from spooler.schedule.limits import charges, payers
from spooler.schedule.matching import REVIEW, Matcher
from spooler.schedule.node_sets import members
from spooler.schedule.permission import Applicant
from spooler.schedule.preemption import Tenants
from spooler.schedule.prospects import Outlook, Want
from spooler.schedule.sitting import Promises, Sitting
from spooler.schedule.situation import Situation
from spooler.schedule.verdict import Verdict

__all__ = ["Evict", "Scheduler", "ShareRow", "Start", "UsageSnapshot", "Verdict"]


class Scheduler:
    def __init__(self, site: Site) -> None:
        self._ledger, self._backlog = Ledger(), Backlog()
        self._fair_share = FairShare(site.policy)
        matcher = Matcher(site, self._ledger)
        self._situation = Situation(
            site, self._ledger, matcher, self._backlog, self._fair_share, RunTimes()
        )
        self._promises = Promises()
        self._changes, self._considered = 0, 0
        self._reviewed = -inf
        self._starting = 0  # The job whose Start the core is carrying out.
        self._outlooks: list[Outlook] = []

    def configure(self, site: Site) -> None:
        situation, before = self._situation, self._situation.matcher
        situation.site, situation.matcher = site, Matcher(site, self._ledger)
        situation.matcher.now = situation.now
        self._outlooks = [Outlook(site, prospect) for prospect in site.pilots]
        self._changes += 1
        if site.policy == before.site.policy and site.group_ids == before.site.group_ids:
            return
        if site.policy.nodes != before.site.policy.nodes:
            for index in members(self._ledger.known):
                self.node_changed(self._ledger.hosts[index].node)
        for holding in self._ledger.holdings.values():
            self._charge(holding, -1)
        self._fair_share.change_policy(site.policy, situation.now)
        self._promises.tenants = Tenants()
        for holding in list(self._ledger.holdings.values()):
            applicant = self._applicant(holding.job)
            self._ledger.recount(holding, charges(applicant, holding.attempt.grant, site))
            self._charge(holding, 1)
            self._file(holding)
        if situation.matcher.read_by_nodes != before.read_by_nodes:
            for entry in list(self._backlog.entries.values()):
                self.offer(entry.job, entry.ready, -entry.place.shallowness)

    def node_changed(self, node: Node) -> None:
        host = self._ledger.enter_node(node, ads.memory_of(node, self._situation.site.policy))
        self._situation.matcher.census.node_changed(host)
        self._changes += 1

    def node_removed(self, name: str) -> None:
        self._situation.matcher.census.node_changed(self._ledger.remove_node(name))
        self._changes += 1

    def offer(self, job: Job, ready: int, depth: int = 0) -> None:
        """`ready` of its tasks could start now; 0 withdraws it."""
        if ready:
            changed = self._backlog.put(job, self._applicant(job), ready, depth)
        else:
            changed = self._backlog.withdraw(job.id)
        if self._situation.site.policy.preempt:
            changed = True
            self._refile(job)
            if job.ended:
                del self._promises.tenants.evictions[job.id]
        if changed and job.id != self._starting:
            self._changes += 1

    def occupy(self, job: Job, attempt: Attempt) -> None:
        situation = self._situation
        holding = Holding(
            job, attempt, charges(self._applicant(job), attempt.grant, situation.site)
        )
        situation.now = max(situation.now, attempt.started)
        self._ledger.add(holding)
        self._charge(holding, 1)
        self._file(holding)

    def release(self, job: Job, attempt: Attempt, now: float) -> None:
        self._situation.now = now
        holding = self._ledger.holdings[attempt.id]
        self._charge(holding, -1)
        self._ledger.remove(holding)
        self._promises.tenants.remove(holding)
        if job.id not in self._ledger.by_job:
            self._backlog.parent_ended(job.id)
        if holding.hosts and not attempt.failure:
            self._situation.run_times.note(job.owner.name, max(0, now - attempt.started))
        self._freed(holding)

    def lend(self, job: Job, attempt: Attempt, lent: bool) -> None:
        """A parent that waits gives back its slots, and keeps its memory, GPUs and consumables."""
        holding = self._ledger.holdings.get(attempt.id)
        if holding is None or holding.lent == lent:
            return
        self._charge(holding, -1)
        self._ledger.lend(holding, lent)
        self._charge(holding, 1)
        if lent:
            self._backlog.parent_waits(job.id)
        self._freed(holding)

    def decide(self, now: float) -> Iterator[Start | Evict]:
        """The caller carries out each decision, with `occupy` and `offer`, before the next."""
        self._advance(now)
        while self._considered != self._changes:
            changes = self._changes
            for decision in Sitting(self._situation, self._promises).decisions():
                self._starting = decision.job
                try:
                    yield decision
                finally:
                    self._starting = 0
            self._considered = changes

    def explain(self, job: Job, now: float) -> Verdict:
        self._advance(now)
        if not job.spec.needs.min_slots and not job.spec.needs.whole_nodes:
            return Verdict("it needs no node")
        match = self._situation.matcher.match(self._applicant(job))
        verdict = judge(self._situation, self._promises, match, self._backlog.entries.get(job.id))
        if not self._outlooks:
            return verdict
        fits = self._situation.matcher.could_ever_run(match)
        return prospects.amend(verdict, self._outlooks, match.applicant, fits)

    def pilots_wanted(self, room: dict[str, int], now: float) -> dict[str, Want]:
        """By source. `room` is how many pilots each may have on their way."""
        self._advance(now)
        return prospects.wants(self._situation, self._outlooks, room)

    def tell_of_pilots(self, news: dict[str, tuple[str, ...]]) -> None:
        """By source: lines for the verdicts on jobs that its pilots could run."""
        for outlook in self._outlooks:
            outlook.news = news.get(outlook.prospect.source, ())

    def suitable(self, owner: User, group: str, needs: Needs) -> list[tuple[str, str]]:
        """Each queue and node that would match when idle."""
        routes = self._situation.matcher.match(Applicant(owner, group, needs)).routes
        hosts = self._ledger.hosts
        found = ((r.queue.name, hosts[i].node.name) for r in routes for i in members(r.suited))
        return list(dict.fromkeys(found))

    def could_ever_run(self, owner: User, group: str, needs: Needs) -> bool:
        if not needs.min_slots and not needs.whole_nodes:
            return True
        matcher, applicant = self._situation.matcher, Applicant(owner, group, self._essence(needs))
        pilots = (outlook.route(applicant) for outlook in self._outlooks)
        return matcher.could_ever_run(matcher.match(applicant)) or any(pilots)

    def pending_slots(self, job: Job) -> int:
        """What a waiting range counts as, by its environment's urgency_slots."""
        needs = job.spec.needs
        if needs.max_slots <= needs.min_slots:
            return needs.min_slots
        routes = self._situation.matcher.match(self._applicant(job)).routes
        if not routes or not (environment := routes[0].environment):
            return needs.min_slots
        least, most = needs.min_slots, min(needs.max_slots, environment.slots)
        counts = {"min": least, "max": most, "avg": (least + most) // 2}
        urgency = environment.urgency_slots
        return urgency if isinstance(urgency, int) else counts.get(urgency, least)

    def shares(self, now: float) -> list[ShareRow]:
        site, waiting, groups = self._situation.site, Counter[Tally](), dict[Tally, Tally]()
        for holdings in self._ledger.by_job.values():
            *group, user = payers(self._applicant(next(iter(holdings)).job), site)
            groups |= {user: group[0]} if group else {}
        for shape in self._backlog.shapes.values():
            *group, user = payers(shape.applicant, site)
            groups |= {user: group[0]} if group else {}
            tasks = sum(entry.ready for entry in shape.entries.values())
            waiting.update(
                dict.fromkeys((*group, user), tasks * self.pending_slots(shape.first.job))
            )
        return self._fair_share.rows(waiting, groups, now)

    def slots_used(self, node: str, queue: str | None = None) -> int:
        host = self._ledger.named.get(node)
        if host is None:
            return 0
        return host.slots_used if queue is None else host.queue_used.get(queue, 0)

    def queue_instances(self) -> list[tuple[Queue, Node, int]]:
        nodes = [self._ledger.hosts[index].node for index in members(self._ledger.known)]
        return [
            (queue, node, queues.slots_on(queue, node))
            for queue in self._situation.site.queues.values()
            for node in nodes
            if queues.covers(queue, node)
        ]

    def queue_named(self, name: str) -> Queue | None:
        aliased = (queue for queue in self._situation.site.queues.values() if name in queue.aliases)
        return self._situation.site.queues.get(name) or next(aliased, None)

    def node_ad(self, name: str) -> Ad:
        return ads.node_ad(self._ledger.named[name].node, self._situation.site.policy)

    def usage_snapshot(self) -> UsageSnapshot:
        return self._fair_share.snapshot(self._situation.now)

    def restore_usage(self, snapshot: UsageSnapshot) -> None:
        self._fair_share.restore(snapshot)

    def _essence(self, needs: Needs) -> Needs:
        if not needs.attributes:
            return needs
        return ads.essence(needs, self._situation.matcher.read_by_nodes)

    def _applicant(self, job: Job) -> Applicant:
        return Applicant(job.owner, job.group, self._essence(job.spec.needs))

    def _advance(self, now: float) -> None:
        self._situation.now = self._situation.matcher.now = now
        if not 0 <= now - self._reviewed < REVIEW:
            self._reviewed = now
            self._situation.matcher.census.time_passed()
            self._changes += 1

    def _charge(self, holding: Holding, sign: int) -> None:
        if not holding.lent:
            self._fair_share.charge(holding.tallies, sign, self._situation.now)

    def _file(self, holding: Holding) -> None:
        if self._situation.site.policy.preempt:
            applicant = self._applicant(holding.job)
            if not self._situation.matcher.has_favourites:  # Then only the owner matters.
                applicant = applicant._replace(needs=Needs())
            self._promises.tenants.add(holding, applicant)

    def _refile(self, job: Job) -> None:
        """Its priority may have been changed while it runs."""
        tenants, holdings = self._promises.tenants, self._ledger.by_job.get(job.id, ())
        tenant = tenants.filed.get(next(iter(holdings))) if holdings else None
        if tenant and tenant.priority != job.spec.priority:
            for holding in holdings:
                tenants.remove(holding)
                self._file(holding)

    def _freed(self, holding: Holding) -> None:
        for host in holding.hosts:
            self._promises.reservations.freed(host)
        self._changes += 1
