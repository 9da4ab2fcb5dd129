"""Applies what an admin has said of hosts: their groups, their values, and a queue's exceptions."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from operator import eq, ge, gt, le, lt, ne

from msgspec.structs import replace

from spooler.model.needs import Needs
from spooler.model.policy import NodeTraits
from spooler.model.resources import (
    BUILT_IN_AMOUNTS,
    GLOBAL,
    MEMORY_NAMES,
    Fields,
    Resource,
    read_amount,
    whole_amount,
)
from spooler.model.site import ALL_HOSTS, Queue, Site
from spooler.schedule.ads import MEGABYTE, named_by

TEXT_KINDS = ("STRING", "CSTRING", "RESTRING", "HOST")
_RELATIONS = {"==": eq, "EXCL": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


def resolved(site: Site) -> Site:
    """With patterns in place of the queues' host groups, and hosts' values as their traits."""
    queues = {name: _without_groups(queue, site) for name, queue in site.queues.items()}
    alike: dict[Fields, list[str]] = defaultdict(list)
    for host in site.hosts.values():
        if host.values and host.name != GLOBAL:
            alike[host.values].append(host.name)
    # The closing bar keeps these apart from the admin's own patterns.
    traits = {"|".join([*names, ""]): _traits(values, site) for values, names in alike.items()}
    policy = replace(site.policy, nodes=site.policy.nodes | traits)
    return replace(site, queues=queues, policy=policy)


def _without_groups(queue: Queue, site: Site) -> Queue:
    hosts = tuple(site.expand(ALL_HOSTS if each == "*" else each) for each in queue.hosts)
    own_first = sorted(queue.host_slots, key=lambda each: each[0].startswith("@"))
    return replace(
        queue, hosts=hosts, host_slots=tuple((site.expand(host), n) for host, n in own_first)
    )


def _traits(values: Fields, site: Site) -> NodeTraits:
    attributes: dict[str, object] = {}
    for name, text in values:
        if name in BUILT_IN_AMOUNTS or name.lower() in ("slots", "gpus", "memory"):
            continue
        kind = site.resources[name].kind if name in site.resources else ""
        amount = None if kind in TEXT_KINDS else read_amount(text)
        if amount is not None and (kind == "BOOL" or text.lower() in ("true", "false")):
            attributes[name] = bool(amount)
        else:
            attributes[name] = text if amount is None else amount
    if sizes := [whole_amount(text) for name, text in values if name in MEMORY_NAMES]:
        attributes["Memory"] = min(max(1, min(sizes) // MEGABYTE), 2**39)
    return NodeTraits(attributes)


def stated_gpus(node: str, site: Site) -> int | None:
    stated = dict(site.host(node).values).get("gpu")
    return None if stated is None else min(whole_amount(stated), 4096)


def queue_on(queue: Queue, node: str, site: Site) -> Queue:
    """As it is on that node. A host's own value beats that of a group."""
    if not queue.overrides:
        return queue
    ordered = sorted(queue.overrides, key=lambda each: not each.hosts.startswith("@"))
    found = [each for each in ordered if named_by(node, (site.expand(each.hosts),))]
    changes = {each.attribute: getattr(each.value, each.attribute) for each in found}
    return replace(queue, overrides=(), **changes)


def values_at(queue: Queue, node: str, site: Site) -> dict[str, str]:
    """The queue's values there, or else the node's, or else the site's."""
    own = queue_on(queue, node, site).values
    return dict((*site.host(GLOBAL).values, *site.host(node).values, *own))


def lacking(needs: Needs, values: dict[str, str], site: Site) -> Iterator[str]:
    """The conditions that a place with these values does not meet, however idle it is."""
    for name, asked in needs.resources:
        resource = site.resources.get(name)
        if not (resource and name in values and _satisfies(resource, asked, values[name])):
            yield f"{name}={asked}"
    for name, amount in needs.consumables:
        if amount and name in site.resources and name not in values:
            yield f"the consumable {name}"
    named = {name for name, _ in (*needs.resources, *needs.consumables)}
    named |= MEMORY_NAMES if needs.memory else set()
    named |= {"slots", *["gpu"] * bool(needs.gpus), *["h_rt"] * bool(needs.run_time)}
    for name in sorted(site.forced - named):
        if name in values or name in MEMORY_NAMES or name == "h_rt":
            yield f"a place that takes jobs which do not ask for {name}"


def _satisfies(resource: Resource, asked: str, offered: str) -> bool:
    if resource.kind not in TEXT_KINDS:
        compare = _RELATIONS[resource.relation]
        return bool(compare(read_amount(asked) or 0, read_amount(offered) or 0))
    if resource.kind in ("CSTRING", "HOST"):
        asked, offered = asked.lower(), offered.lower()
    matches = any(
        all(fnmatchcase(offered, p.removeprefix("!")) != p.startswith("!") for p in way.split("&"))
        for way in asked.split("|")
    )
    return matches != (resource.relation == "!=")
