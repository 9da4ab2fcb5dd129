"""The scheduler as the core sees it: told of every change, and asked what to start."""

from collections.abc import Iterator

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId, User
from spooler.classad import Ad
from spooler.model.attempt import Attempt, Grant
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.site import Queue, Site
from spooler.schedule import ads, fitting, queues
from spooler.schedule.backlog import Backlog
from spooler.schedule.fair_share import FairShare, UsageSnapshot
from spooler.schedule.ledger import Holding, Ledger
from spooler.schedule.limits import UNLIMITED, charges, limits
from spooler.schedule.matching import Matcher
from spooler.schedule.node_sets import members
from spooler.schedule.permission import Applicant


class Start(Struct, frozen=True):
    job: int
    grant: Grant


class Evict(Struct, frozen=True):
    attempts: tuple[AttemptId, ...]
    job: int
    grace: float


class Verdict(Struct, frozen=True):
    summary: str

    def lines(self) -> list[str]:
        return [self.summary]


class Scheduler:
    def __init__(self, site: Site) -> None:
        self.ledger, self.backlog = Ledger(), Backlog()
        self.fair_share = FairShare(site.policy)
        self.configure(site)

    def configure(self, site: Site) -> None:
        self.site, self.matcher = site, Matcher(site, self.ledger)

    def node_changed(self, node: Node) -> None:
        self.matcher.census.node_changed(self.ledger.enter_node(node))

    def node_removed(self, name: str) -> None:
        self.matcher.census.node_changed(self.ledger.remove_node(name))

    def offer(self, job: Job, ready: int, depth: int = 0) -> None:
        if ready:
            self.backlog.put(job, Applicant(job.owner, job.group, job.spec.needs), ready, depth)
        else:
            self.backlog.withdraw(job.id)

    def occupy(self, job: Job, attempt: Attempt) -> None:
        applicant = Applicant(job.owner, job.group, job.spec.needs)
        self.ledger.add(Holding(job, attempt, charges(applicant, attempt.grant, self.site)))

    def release(self, job: Job, attempt: Attempt, now: float) -> None:
        self.ledger.remove(self.ledger.holdings[attempt.id])

    def lend(self, job: Job, attempt: Attempt, lent: bool) -> None:
        self.ledger.lend(self.ledger.holdings[attempt.id], lent)

    def decide(self, now: float) -> Iterator[Start | Evict]:
        while start := next(self._starts(), None):
            yield start

    def _starts(self) -> Iterator[Start]:
        for shape in sorted(self.backlog.shapes.values(), key=lambda each: each.heap[0]):
            needs, job = shape.applicant.needs, shape.first.job.id
            for route in self.matcher.match(shape.applicant).routes:
                if not needs.min_slots:
                    yield Start(job, fitting.write_grant(needs, route, []))
                cap = UNLIMITED
                for limit in limits(shape.applicant, route, self.site):
                    left = limit.total - self.ledger.counts[limit.tally]
                    cap = min(cap, left) if limit.tally.counts_slots else cap
                    cap = 0 if left < limit.wanted else cap
                tiers = iter([fitting.with_room(self.ledger, route, -1)])
                offers = fitting.offers(self.ledger, route, tiers, False, lambda host: None)
                if layout := route.demand.lay_out(offers, cap):
                    yield Start(job, fitting.write_grant(needs, route, layout))

    def explain(self, job: Job, now: float) -> Verdict:
        return Verdict("it waits for free slots")

    def suitable(self, owner: User, group: str, needs: Needs) -> list[tuple[str, str]]:
        routes = self.matcher.match(Applicant(owner, group, needs)).routes
        hosts = self.ledger.hosts
        found = ((r.queue.name, hosts[i].node.name) for r in routes for i in members(r.suited))
        return list(dict.fromkeys(found))

    def could_ever_run(self, owner: User, group: str, needs: Needs) -> bool:
        match = self.matcher.match(Applicant(owner, group, needs))
        return not needs.min_slots or any(
            fitting.fits_when_idle(self.ledger, self.site, match, route, route.suited)
            for route in match.routes
        )

    def slots_used(self, node: str, queue: str | None = None) -> int:
        host = self.ledger.named.get(node)
        if host is None:
            return 0
        return host.slots_used if queue is None else host.queue_used.get(queue, 0)

    def queue_instances(self) -> list[tuple[Queue, Node, int]]:
        nodes = [self.ledger.hosts[index].node for index in members(self.ledger.known)]
        return [
            (queue, node, queues.slots_on(queue, node))
            for queue in self.site.queues.values()
            for node in nodes
            if queues.covers(queue, node)
        ]

    def queue_named(self, name: str) -> Queue | None:
        aliased = (queue for queue in self.site.queues.values() if name in queue.aliases)
        return self.site.queues.get(name) or next(aliased, None)

    def node_ad(self, name: str) -> Ad:
        return ads.node_ad(self.ledger.host(name).node, self.site.policy)

    def usage_snapshot(self) -> UsageSnapshot:
        return self.fair_share.snapshot(0)

    def restore_usage(self, snapshot: UsageSnapshot) -> None:
        self.fair_share.restore(snapshot)
