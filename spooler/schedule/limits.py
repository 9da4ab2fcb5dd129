"""What is counted over the whole site: consumables, quotas and parallel environments' slots."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from spooler.model.attempt import Grant
from spooler.model.site import ParallelEnvironment, Site
from spooler.schedule.ledger import Tally
from spooler.schedule.permission import Applicant

UNLIMITED = 2**62
tally = lru_cache(maxsize=4096)(Tally)  # Every running attempt refers to a few.


class Limit(NamedTuple):
    tally: Tally
    total: int
    wanted: int  # The least that lets the task start.

    def __str__(self) -> str:
        return _WORDS[self.tally.kind].format(self.tally.name)


_WORDS = {
    "consumable": "the consumable {}",
    "environment": "the slot total of parallel environment {}",
    "user": "the slot quota of user {}",
    "group": "the slot quota of group {}",
}


def payers(applicant: Applicant, site: Site) -> tuple[Tally, ...]:
    """Whose share a job draws on: its group's, if the policy names one, and then its owner's."""
    user, named = tally("user", applicant.owner.name), site.policy.group_shares
    if applicant.group in named:
        return tally("group", applicant.group), user
    for group in named:
        if applicant.belongs_to(group, site):
            return tally("group", group), user
    return (tally("group", applicant.group), user) if "*" in named else (user,)


def opposed(one: Applicant, other: Applicant, site: Site) -> tuple[Tally, Tally] | None:
    """The payers whose shares decide between the two; None if they draw on the same."""
    pairs = zip(payers(one, site), payers(other, site), strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def limits(
    applicant: Applicant, environment: ParallelEnvironment | None, slots: int, site: Site
) -> Iterator[Limit]:
    policy = site.policy
    for name, amount in applicant.needs.consumables:
        if amount:
            yield Limit(tally("consumable", name), policy.consumables.get(name, 0), amount)
    if environment:
        yield Limit(tally("environment", environment.name), environment.slots, slots)
    for payer in payers(applicant, site):
        named = policy.users if payer.kind == "user" else policy.group_shares
        allowance = named.get(payer.name) or named.get("*")
        if allowance and allowance.slots is not None:
            yield Limit(payer, allowance.slots, slots)


def charges(applicant: Applicant, grant: Grant, site: Site) -> dict[Tally, int]:
    slots = grant.slots
    charged = dict.fromkeys(payers(applicant, site), slots)
    if grant.environment:
        charged[tally("environment", grant.environment)] = slots
    for name, amount in grant.consumables:
        charged[tally("consumable", name)] = amount
    return charged
