"""What is counted over the whole site: consumables, quotas and parallel environments' slots."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spooler.model.attempt import Grant
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.resources import MEMORY_NAMES, Consumption
from spooler.model.site import ParallelEnvironment, Site
from spooler.schedule import quotas
from spooler.schedule.access import MatchKey
from spooler.schedule.ledger import Tally
from spooler.schedule.quotas import Place, Quota, tally

UNLIMITED = 2**62


class Use(NamedTuple):
    """How much of a resource a task takes."""

    per_slot: int = 0
    per_node: int = 0
    per_task: int = 0

    def of(self, slots: int, first: bool = True) -> int:
        """For its slots on one node."""
        return self.per_slot * slots + self.per_node + self.per_task * first


BY_SLOT = Use(per_slot=1)


class SiteLimit(NamedTuple):
    tally: Tally
    total: int
    wanted: int  # The least that lets the task start.
    use: Use = BY_SLOT

    def slots_in(self, amount: int, first: bool = True) -> int:
        """The most slots for which that amount is enough."""
        left = amount - self.use.of(0, first)
        if left < 0:
            return 0
        return left // self.use.per_slot if self.use.per_slot else UNLIMITED

    def __str__(self) -> str:
        return _WORDS[self.tally.kind].format(self.tally.name)


_WORDS = {
    "consumable": "the consumable {}",
    "environment": "the slot total of parallel environment {}",
    "user": "the slot quota of user {}",
    "group": "the slot quota of group {}",
    "slots": "{}",
    "amount": "{}",
}


def share_owners(key: MatchKey, site: Site) -> tuple[Tally, ...]:
    """Whose share a job draws on: its group's, if the policy names one, and then its owner's."""
    user, named = tally("user", key.owner.name), site.policy.group_shares
    if key.group in named:
        return tally("group", key.group), user
    for group in named:
        if key.belongs_to(group, site):
            return tally("group", group), user
    return (tally("group", key.group), user) if "*" in named else (user,)


def opposed(one: MatchKey, other: MatchKey, site: Site) -> tuple[Tally, Tally] | None:
    """The users or groups whose shares decide between the two; None if they draw on the same."""
    pairs = zip(share_owners(one, site), share_owners(other, site), strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def use_of(resource: str, needs: Needs, site: Site) -> Use:
    if amount := dict(needs.consumables).get(resource):
        return _consumed(resource, amount, site)
    if resource in MEMORY_NAMES:
        return Use(per_slot=needs.memory)
    return Use(per_slot=int(resource == "slots"), per_node=needs.gpus * (resource == "gpu"))


def _consumed(resource: str, amount: int, site: Site) -> Use:
    way = site.resources[resource].consumption if resource in site.resources else None
    if way is Consumption.SLOT:
        return Use(per_slot=amount)
    return Use(per_node=amount) if way is Consumption.HOST else Use(per_task=amount)


def place_of(place: Place, node: Node) -> Place:
    return place._replace(node=node.name, cpus=node.hello.machine.cpus if node.hello else 0)


def site_quotas(key: MatchKey, place: Place, site: Site) -> Iterator[Quota]:
    """With a node in `place`, also the quotas that hold there."""
    yield from quotas.site_consumables(site)
    if site.quotas:
        yield from quotas.everywhere(key, place, site)
        yield from quotas.on_node(key, place, site) if place.node else ()


def as_limits(found: Iterable[Quota], needs: Needs, slots: int, site: Site) -> Iterator[SiteLimit]:
    """Those of which the request takes something."""
    for quota in found:
        if quota.resource == "h_rt" and needs.run_time > quota.total:  # It is never charged.
            seconds = int(needs.run_time) + 1
            yield SiteLimit(quota.tally, quota.total, seconds - 1, Use(per_node=seconds))
        elif any(use := use_of(quota.resource, needs, site)):
            yield SiteLimit(quota.tally, quota.total, use.of(slots), use)


def limits(
    key: MatchKey,
    needs: Needs,
    place: Place,
    environment: ParallelEnvironment | None,
    slots: int,
    site: Site,
) -> Iterator[SiteLimit]:
    """`needs` has the defaults filled in."""
    policy = site.policy
    yield from as_limits(site_quotas(key, place, site), needs, slots, site)
    for name, amount in needs.consumables:
        if amount and name not in site.consumables:
            yield SiteLimit(tally("consumable", name), 0, amount, Use(per_task=amount))
    if environment:
        yield SiteLimit(tally("environment", environment.name), environment.slots, slots)
    for share_owner in share_owners(key, site):
        named = policy.users if share_owner.kind == "user" else policy.group_shares
        allowance = named.get(share_owner.name) or named.get("*")
        if allowance and allowance.slots is not None:
            yield SiteLimit(share_owner, allowance.slots, slots)


def charges(
    key: MatchKey, grant: Grant, site: Site, node_named: Callable[[str], Node]
) -> dict[Tally, int]:
    slots = grant.slots or int(key.needs.local)
    charged = dict.fromkeys(share_owners(key, site), slots)
    if grant.environment:
        charged[tally("environment", grant.environment)] = slots
    if site.quotas or site.policy.consumables or site.limited_by_host:
        charged |= _counted(key, grant, site, node_named)
    return charged


def _counted(
    key: MatchKey, grant: Grant, site: Site, node_named: Callable[[str], Node]
) -> Counter[Tally]:
    parts = [(each.node, len(each.slots), each.memory, len(each.gpus)) for each in grant.shares]
    counted: Counter[Tally] = Counter()
    for at, (node, slots, memory, gpus) in enumerate(
        parts or [(site.master, 1, 0, 0)] * key.needs.local
    ):
        place = place_of(Place(grant.queue, grant.environment), node_named(node))
        taken = {"slots": slots, "gpu": gpus, **dict.fromkeys(MEMORY_NAMES, memory)}
        for name, amount in grant.consumables:
            taken[name] = _consumed(name, amount, site).of(slots, first=not at)
        found = list(site_quotas(key, place, site))
        if parts:
            found += quotas.host_consumables(node, site)
            found += quotas.queue_consumables(grant.queue, node, site)
        counted.update({quota.tally: taken.get(quota.resource, 0) for quota in found})
    return +counted
