"""Which consumables and resource quotas bind a job, over the whole site and on each node."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from spooler.model.resources import (
    BUILT_IN_AMOUNTS,
    MEMORY_NAMES,
    QuotaRule,
    Scope,
    read_amount,
    whole_amount,
)
from spooler.model.site import Site
from spooler.schedule.access import MatchKey
from spooler.schedule.ads import named_by
from spooler.schedule.hosts import queue_on
from spooler.schedule.ledger import Tally

# A limit for each host, such as $num_proc*2.
FORMULA = re.compile(r"\$(\w+)(?:\*([0-9]{1,9}(?:\.[0-9]{1,9})?))?")
tally = lru_cache(maxsize=4096)(Tally)  # Every running attempt refers to a few.
_NOUNS = ("user", "project", "parallel environment", "queue", "host")


class Quota(NamedTuple):
    tally: Tally
    total: int
    resource: str
    label: str = ""  # Of the rule of a resource quota set, if it comes from one.
    rule: QuotaRule | None = None


class Place(NamedTuple):
    """Where a part of a grant lies."""

    queue: str
    environment: str
    node: str = ""
    cpus: int = 0


def is_counted(resource: str, site: Site) -> bool:
    return resource in BUILT_IN_AMOUNTS or resource in site.consumables


def site_consumables(site: Site) -> Iterator[Quota]:
    for name, total in site.policy.consumables.items():
        yield Quota(tally("consumable", name), total, name)


def host_consumables(node: str, site: Site) -> Iterator[Quota]:
    """The ledger itself counts a node's memory and GPUs."""
    for name, text in site.host(node).values:
        if is_counted(name, site) and name != "gpu" and name not in MEMORY_NAMES:
            yield _quota(f"{name} on {node}", name, whole_amount(text))


def queue_consumables(queue: str, node: str, site: Site) -> Iterator[Quota]:
    for name, text in (
        queue_on(site.queues[queue], node, site).values if queue in site.queues else ()
    ):
        if is_counted(name, site):
            yield _quota(f"{name} in {queue}@{node}", name, whole_amount(text))


def everywhere(key: MatchKey, place: Place, site: Site) -> Iterator[Quota]:
    """The quotas that are the same on every node."""
    for rules in _rules_by_set(key, place, site):
        if not rules[0][1].hosts.patterns:
            yield from _quotas_of(*rules[0], key, place, site)


def on_node(key: MatchKey, place: Place, site: Site) -> Iterator[Quota]:
    """The other quotas."""

    def is_host(pattern: str) -> bool:
        return named_by(place.node, (site.expand(pattern),))

    for rules in _rules_by_set(key, place, site):
        if rules[0][1].hosts.patterns:
            for label, rule in [each for each in rules if _takes(each[1].hosts, is_host)][:1]:
                yield from _quotas_of(label, rule, key, place, site)


def _rules_by_set(key: MatchKey, place: Place, site: Site) -> Iterator[list[tuple[str, QuotaRule]]]:
    """Those that match, whatever the node. Each has the label that Grid Engine gives it."""

    def is_user(pattern: str) -> bool:
        if listed := pattern.startswith("@") and site.access_lists.get(pattern[1:]):
            return key.is_among(listed.entries, site)
        return fnmatchcase(key.owner.name, pattern)

    def named(name: str) -> Callable[[str], bool]:
        return lambda pattern: bool(name) and fnmatchcase(name, pattern)

    for quota_set in site.quotas.values():
        rules = [
            (f"{quota_set.name}/{rule.name or number}", rule)
            for number, rule in enumerate(quota_set.rules if quota_set.enabled else (), 1)
            if _takes(rule.users, is_user)
            and _takes(rule.projects, named(key.needs.project))
            and _takes(rule.pes, named(place.environment))
            and _takes(rule.queues, named(place.queue))
        ]
        if rules:
            yield rules


def _takes(scope: Scope, matches: Callable[[str], bool]) -> bool:
    if any(matches(each[1:]) for each in scope.patterns if each.startswith("!")):
        return False
    wanted = [each for each in scope.patterns if not each.startswith("!")]
    return not wanted or any(map(matches, wanted))


def _quotas_of(
    label: str, rule: QuotaRule, key: MatchKey, place: Place, site: Site
) -> Iterator[Quota]:
    scopes = (rule.users, rule.projects, rule.pes, rule.queues, rule.hosts)
    parts = zip(scopes, _NOUNS, names_for(key, place), strict=True)
    whose = "".join(f", {noun} {name}" for scope, noun, name in parts if scope.each and name)
    for name, text in rule.limits:
        quota = _quota(f"the quota {label} ({name}{whose})", name, _total(text, place, site))
        yield quota._replace(label=label, rule=rule)


def names_for(key: MatchKey, place: Place) -> tuple[str, ...]:
    """What each of a rule's filters sees."""
    return key.owner.name, key.needs.project, place.environment, place.queue, place.node


def _total(text: str, place: Place, site: Site) -> int:
    if not (formula := FORMULA.fullmatch(text)):
        return whole_amount(text)
    values = {"num_proc": str(place.cpus), **dict(site.host(place.node).values)}
    return int((read_amount(values.get(formula[1], "0")) or 0) * float(formula[2] or 1))


def _quota(words: str, resource: str, total: int) -> Quota:
    return Quota(tally("slots" if resource == "slots" else "amount", words), total, resource)
