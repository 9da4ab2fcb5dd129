"""Finds the host groups and resources that a definition names, and what is wrong with them."""

from collections.abc import Iterator

from spooler.dialects.gridengine import resources
from spooler.dialects.gridengine.errors import Rejection
from spooler.model.resources import ExecutionHost, Fields, QuotaSet, read_amount
from spooler.model.site import ALL_HOSTS, Definition, HostGroup, Queue, Site
from spooler.schedule.quotas import FORMULA, is_counted

_WITHOUT_VALUES = (
    *(resources.ResourceUse.QUEUE, resources.ResourceUse.PROCESS_LIMIT),
    *(resources.ResourceUse.RUN_TIME, resources.ResourceUse.WARNING_TIME),
)


def groups_in(definition: Definition) -> list[str]:
    hosts: list[str] = []
    match definition:
        case Queue():
            hosts = [*definition.hosts, *dict(definition.host_slots)]
            hosts += [override.hosts for override in definition.overrides]
        case HostGroup():
            hosts = [*definition.hosts]
        case QuotaSet():
            hosts = [p.removeprefix("!") for rule in definition.rules for p in rule.hosts.patterns]
    return [host for host in dict.fromkeys(hosts) if host.startswith("@") and "*" not in host]


def values_in(definition: Definition) -> Fields:
    match definition:
        case Queue():
            variants = (definition, *(override.value for override in definition.overrides))
            return tuple(pair for variant in variants for pair in variant.values)
        case ExecutionHost():
            return definition.values
        case QuotaSet():
            return tuple(pair for rule in definition.rules for pair in rule.limits)
    return ()


def faults(definition: Definition, site: Site) -> Iterator[tuple[str, str]]:
    """Each with its cure. The first words are Grid Engine's, where it has some."""
    for group in groups_in(definition):
        if group != ALL_HOSTS and group not in site.host_groups:
            yield f'host group "{group}" does not exist', f"add it, with qconf -ahgrp {group}"
        elif isinstance(definition, HostGroup) and _reaches(group, definition.name, site):
            cycle = f'Hostgroup "{group}" in specification of "{definition.name}"'
            yield f"{cycle} would create a cycle", "leave it out"
    for name, text in values_in(definition):
        yield from _value_faults(name, text, isinstance(definition, QuotaSet), site)
    if isinstance(definition, QuotaSet):
        users = (p.removeprefix("!") for rule in definition.rules for p in rule.users.patterns)
        for name in (user[1:] for user in users if user.startswith("@")):
            if name not in site.access_lists:
                yield f'userset "{name}" does not exist', f"add it, with qconf -au USER {name}"


def _value_faults(name: str, text: str, in_quota: bool, site: Site) -> Iterator[tuple[str, str]]:
    try:
        resource = resources.find_complex(site, name)
    except Rejection:
        yield f'attribute "{name}" is not a complex attribute', "add it, with qconf -mc"
        return
    formula = FORMULA.fullmatch(text) if in_quota else None
    is_text = resource.kind in (resources.ValueType.STRING, resources.ValueType.HOST)
    if resource.name != name:
        yield f'"{name}" is a shortcut', f"write {resource.name}"
    elif in_quota and not (is_counted(name, site) or name == "h_rt"):
        yield (
            f'"{name}" is not consumable',
            "a quota takes slots, memory, gpu, h_rt and consumables",
        )
    elif formula and formula[1] != "num_proc" and formula[1] not in site.resources:
        yield f'"{text}" is not known of a host', "use $num_proc, or one of its complex_values"
    elif not is_text and not formula and read_amount(text) is None:
        yield f'"{name}={text}" is the wrong kind of value', "write one such as 4 or 2G"
    elif not in_quota and name in resources.BUILT_IN and not resource.consumable:
        cure = (
            "set it in a queue's own field" if resource.use in _WITHOUT_VALUES else "leave it out"
        )
        yield f'"{name}" cannot be given a value here', cure


def _reaches(group: str, target: str, site: Site) -> bool:
    found = [group]
    for name in found:  # It grows as groups name others.
        inner = groups_in(site.host_groups[name]) if name in site.host_groups else []
        found += [each for each in inner if each not in found]
    return target in found
