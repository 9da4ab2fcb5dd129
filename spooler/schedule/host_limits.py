"""Cuts what each node offers a request down to what its consumables and quotas there allow."""

from collections import Counter
from collections.abc import Iterator, Mapping

from spooler.model.needs import Needs
from spooler.model.site import Site
from spooler.schedule import quotas
from spooler.schedule.access import MatchKey
from spooler.schedule.layout import AllocationRule, Offers, SlotDemand
from spooler.schedule.ledger import LedgerHost, Tally
from spooler.schedule.limits import UNLIMITED, SiteLimit, as_limits, place_of, site_quotas, use_of


class HostLimits:
    """For one route. `needs` has the defaults filled in."""

    def __init__(
        self, key: MatchKey, needs: Needs, demand: SlotDemand, place: quotas.Place, site: Site
    ) -> None:
        self._key, self._needs, self._demand = key, needs, demand
        self._place, self._site = place, site
        self._on: dict[LedgerHost, list[SiteLimit]] = {}
        # What is counted over the site, but charged for each node, depends on the layout too.
        self._everywhere = [
            quota
            for quota in site_quotas(key, place, site)
            if use_of(quota.resource, needs, site).per_node
        ]

    def may_bind(self) -> bool:
        """Whether any node may have one."""
        names = self._site.limited_by_host
        return bool(self._everywhere) or any(
            name == "h_rt" or any(use_of(name, self._needs, self._site)) for name in names
        )

    def on(self, host: LedgerHost) -> list[SiteLimit]:
        if host not in self._on:
            site, place = self._site, place_of(self._place, host.node)
            found = [
                *self._everywhere,
                *quotas.host_consumables(place.node, site),
                *quotas.queue_consumables(place.queue, place.node, site),
                *quotas.on_node(self._key, place, site),
            ]
            self._on[host] = list(as_limits(found, self._needs, self._demand.step, site))
        return self._on[host]

    def slots_on(
        self, host: LedgerHost, slots: int, counts: Mapping[Tally, int], first: bool = True
    ) -> int:
        """As many of those as the limits leave. What a task pays once, its first node pays."""
        room = UNLIMITED
        for limit in self.on(host) if slots else ():
            room = min(room, limit.slots_in(limit.total - counts.get(limit.tally, 0), first))
        return self._demand.within(slots, room)

    def cut(self, offers: Offers, counts: Mapping[Tally, int]) -> Iterator[tuple[LedgerHost, int]]:
        """Nodes may share a quota, so each offer counts as taken when the next is made."""
        taken: Counter[Tally] = Counter()
        first = True
        for host, offered in offers:
            used = {n.tally: counts.get(n.tally, 0) + taken[n.tally] for n in self.on(host)}
            if slots := self.slots_on(host, offered, used, first):
                if self._demand.rule is not AllocationRule.ONE_NODE:
                    taken.update({n.tally: n.use.of(slots, first) for n in self.on(host)})
                    first = False
                yield host, slots
