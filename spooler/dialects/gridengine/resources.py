"""The resources that `-l` can name, and what asking for them means to the scheduler."""

import re
from collections.abc import Iterable
from enum import StrEnum
from itertools import starmap
from math import ceil, inf
from typing import NamedTuple

from spooler.classad import quote
from spooler.dialects.gridengine.complaint import Rejection
from spooler.dialects.gridengine.request import Pairs
from spooler.model.needs import Needs
from spooler.model.site import Site

MAX_VALUE = 1000  # Characters.
MAX_AMOUNT = 1 << 62


class Kind(StrEnum):
    STRING = "STRING"
    HOST = "HOST"
    BOOL = "BOOL"
    INT = "INT"
    DOUBLE = "DOUBLE"
    TIME = "TIME"
    MEMORY = "MEMORY"


class Use(StrEnum):
    MATCH = "match"  # It is compared with an attribute of the node.
    MEMBER = "member"  # It is one of a list that the node has.
    QUEUE = "queue"
    SLOTS = "slots"
    RUN_TIME = "run time"
    WARNING_TIME = "warning time"
    MEMORY = "memory"  # Set aside.
    MEMORY_LIMIT = "memory limit"
    GPUS = "gpus"
    CONSUMABLE = "consumable"
    PROCESS_LIMIT = "process limit"


class Complex(NamedTuple):
    """A row of `qconf -sc`."""

    name: str
    shortcut: str
    kind: Kind
    relation: str  # Between the request, on the left, and what a node has.
    use: Use
    attribute: str = ""  # Of a node's ClassAd; or for a process limit, the RLIMIT_ name.
    requestable: bool = True

    @property
    def consumable(self) -> bool:
        return self.use in (Use.SLOTS, Use.MEMORY, Use.MEMORY_LIMIT, Use.GPUS, Use.CONSUMABLE)


def _limits(suffix: str, kind: Kind, use: Use, attribute: str = "") -> list[Complex]:
    return [
        Complex(name, name, kind, "<=", use, attribute) for name in ("h" + suffix, "s" + suffix)
    ]


_BUILT_IN = (
    Complex("arch", "a", Kind.STRING, "==", Use.MATCH, "GridEngineArch"),
    Complex("hostname", "h", Kind.HOST, "==", Use.MATCH, "Machine"),
    Complex("num_proc", "p", Kind.INT, "==", Use.MATCH, "Cpus"),
    Complex("m_thread", "thread", Kind.INT, "<=", Use.MATCH, "Cpus"),
    Complex("mem_total", "mt", Kind.MEMORY, "<=", Use.MATCH, "Memory"),
    Complex("virtual_total", "vt", Kind.MEMORY, "<=", Use.MATCH, "Memory"),
    Complex("load_avg", "la", Kind.DOUBLE, ">=", Use.MATCH, "LoadAvg", requestable=False),
    Complex("qname", "q", Kind.STRING, "==", Use.QUEUE),
    Complex("slots", "s", Kind.INT, "<=", Use.SLOTS),
    Complex("gpu", "gpu", Kind.INT, "<=", Use.GPUS),
    Complex("h_rt", "h_rt", Kind.TIME, "<=", Use.RUN_TIME),
    Complex("s_rt", "s_rt", Kind.TIME, "<=", Use.WARNING_TIME),
    Complex("mem_free", "mf", Kind.MEMORY, "<=", Use.MEMORY),
    Complex("ram_free", "ram_free", Kind.MEMORY, "<=", Use.MEMORY),
    Complex("m_mem_free", "mfree", Kind.MEMORY, "<=", Use.MEMORY),
    Complex("virtual_free", "vf", Kind.MEMORY, "<=", Use.MEMORY),
    *_limits("_vmem", Kind.MEMORY, Use.MEMORY_LIMIT),
    *_limits("_rss", Kind.MEMORY, Use.MEMORY_LIMIT),
    *_limits("_cpu", Kind.TIME, Use.PROCESS_LIMIT, "CPU"),
    *_limits("_core", Kind.MEMORY, Use.PROCESS_LIMIT, "CORE"),
    *_limits("_data", Kind.MEMORY, Use.PROCESS_LIMIT, "DATA"),
    *_limits("_fsize", Kind.MEMORY, Use.PROCESS_LIMIT, "FSIZE"),
    *_limits("_stack", Kind.MEMORY, Use.PROCESS_LIMIT, "STACK"),
)
_BY_NAME = {name: each for each in _BUILT_IN for name in (each.name, each.shortcut)}
_ATTRIBUTE_KINDS = {
    bool: (Kind.BOOL, "==", Use.MATCH),
    int: (Kind.INT, "<=", Use.MATCH),
    float: (Kind.DOUBLE, "<=", Use.MATCH),
    str: (Kind.STRING, "==", Use.MATCH),
    list: (Kind.STRING, "==", Use.MEMBER),
}
_FORMS = {
    Kind.BOOL: ("a boolean", "true or false"),
    Kind.INT: ("a integer", "a whole number"),
    Kind.DOUBLE: ("a double", "a number"),
    Kind.TIME: ("a time", "seconds or HH:MM:SS"),
    Kind.MEMORY: ("a memory", "a size with no space in it, such as 500M or 4G"),
}
_DECIMAL = r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})"
_SCALED = re.compile(rf"{_DECIMAL}(?:([kmgt])(i?b)?)?", re.IGNORECASE)
_CLOCK = re.compile(rf"(?:([0-9]{{0,9}}):([0-9]{{0,9}}):)?{_DECIMAL}?")
_TRUTH = {"true": 1, "1": 1, "false": 0, "0": 0}


def complexes(site: Site) -> list[Complex]:
    """All that can be named on this site, in order of name."""
    return sorted([*_BUILT_IN, *_of_site(site).values()])


def _of_site(site: Site) -> dict[str, Complex]:
    found = {
        name: Complex(name, name, *_ATTRIBUTE_KINDS[type(value)], name)
        for traits in site.policy.nodes.values()
        for name, value in traits.attributes.items()
        if name.isascii() and name.isidentifier()
    }
    for name in site.policy.consumables:
        found[name] = Complex(name, name, Kind.INT, "<=", Use.CONSUMABLE)
    return {name: each for name, each in found.items() if name not in _BY_NAME}


def find_complex(site: Site, name: str) -> Complex:
    found = _BY_NAME.get(name) or _of_site(site).get(name)
    if found is None:
        raise Rejection(f'unknown resource "{name}"', _cure_for_unknown(name))
    return found


def _cure_for_unknown(name: str) -> str:
    if _SCALED.fullmatch("1" + name):
        return "a size has no space in it; write it as in mem_free=4G"
    return "`qconf -sc` lists the resources"


def normalise(site: Site, requests: Pairs) -> Pairs:
    """Checks a list, and keeps the last word on each resource, by full name and in seconds."""
    kept: dict[str, str] = {}
    for name, text in requests:
        resource = find_complex(site, name)
        if resource.use is Use.SLOTS:
            problem = (
                '"job" denied: use parallel environments instead of requesting slots explicitly'
            )
            raise Rejection(problem, f"write -pe smp {text}")
        if not resource.requestable:
            raise Rejection(f'resource "{resource.name}" configured as non requestable')
        if not text:
            raise Rejection(f'denied: missing value for resource "{resource.name}"')
        if resource.kind in (Kind.STRING, Kind.HOST):
            _check_pattern(resource, text)
        elif (value := amount(resource, text)) != inf and resource.kind is Kind.TIME:
            text = str(ceil(value))
        kept.pop(resource.name, None)
        kept[resource.name] = text
    return tuple(kept.items())


def _check_pattern(resource: Complex, text: str) -> None:
    if len(text) > MAX_VALUE or not text.isprintable():
        rule = f"printable text of {MAX_VALUE} characters at most"
        raise Rejection(f'attribute "{resource.name}" is not a string value', f"give {rule}")


def amount(resource: Complex, text: str) -> float:
    """Bytes, seconds or a count. As in Grid Engine, `1g` is 1000**3 and `1G` is 1024**3."""
    value: float | None = None
    if resource.kind is Kind.BOOL or (resource.kind is Kind.INT and text.lower() in _TRUTH):
        value = _TRUTH.get(text.lower())
    elif text.lower() == "infinity" and resource.kind in (Kind.TIME, Kind.MEMORY):
        return inf
    elif resource.kind is Kind.TIME:
        value = _seconds(text)
    elif found := _SCALED.fullmatch(text):
        number, unit, bytes_word = found.groups()
        base = 1000 if unit and unit.islower() and not bytes_word else 1024
        value = float(number) * base ** ("kmgt".index(unit.lower()) + 1 if unit else 0)
    if value is None or value > MAX_AMOUNT or (resource.kind is Kind.INT and value % 1):
        kind, form = _FORMS[resource.kind]
        cure = f'"{text}": {resource.name} takes {form}'
        raise Rejection(f'attribute "{resource.name}" is not {kind} value', cure)
    return value


def _seconds(text: str) -> float | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds


def needs_of(site: Site, hard: Pairs, soft: Pairs = ()) -> Needs:
    """What two `-l` lists ask for. Raises a Rejection in Grid Engine's words."""
    if not hard and not soft:
        return Needs()
    asked: dict[Use, list[tuple[Complex, str]]] = {use: [] for use in Use}
    for name, text in normalise(site, hard):
        resource = find_complex(site, name)
        asked[resource.use].append((resource, text))

    def amounts(use: Use) -> dict[str, int]:
        values = ((resource.name, amount(resource, text)) for resource, text in asked[use])
        return {name: ceil(value) for name, value in values if 0 < value < inf}

    def largest(use: Use) -> int:
        return max(amounts(use).values(), default=0)

    limits = amounts(Use.MEMORY_LIMIT)
    hard_limits = [size for name, size in limits.items() if name.startswith("h_")]
    limit = min(hard_limits or limits.values(), default=0)
    wishes = ((find_complex(site, name), text) for name, text in normalise(site, soft))
    return Needs(
        memory=largest(Use.MEMORY) or limit,
        memory_limit=limit,
        gpus=largest(Use.GPUS),
        consumables=tuple(sorted(amounts(Use.CONSUMABLE).items())),
        queues=tuple(each for _, text in asked[Use.QUEUE] for each in text.split("|")),
        run_time=largest(Use.RUN_TIME),
        warning_time=largest(Use.WARNING_TIME),
        requirements=" && ".join(starmap(_clause, asked[Use.MATCH] + asked[Use.MEMBER])),
        rank=rank_of(filter(None, (_wish(resource, text) for resource, text in wishes))),
    )


def rank_of(wishes: Iterable[str]) -> str:
    """A node ranks by how many of these conditions it meets."""
    return " + ".join(f"ifThenElse(({wish}) =?= true, 1, 0)" for wish in wishes)


def _wish(resource: Complex, text: str) -> str:
    """The condition on a node that a soft request prefers. Every node can apply a limit."""
    if resource.use in (Use.MATCH, Use.MEMBER):
        return _clause(resource, text)
    attribute = {Use.MEMORY: "Memory", Use.GPUS: "Gpus"}.get(resource.use)
    return _clause(resource._replace(attribute=attribute), text) if attribute else ""


def _clause(resource: Complex, text: str) -> str:
    attribute = f"TARGET.{resource.attribute}"
    if resource.use is Use.MEMBER:
        return f"member({quote(text)}, {attribute})"
    if resource.kind is Kind.HOST and text.replace("-", "").isalnum():
        text = f"{text}|{text}.*"  # With or without its domain.
    if resource.kind is Kind.STRING and text.isascii() and text.replace("-", "").isalnum():
        return f"{attribute} == {quote(text)}"  # The same, and plainer in `bpspool why`.
    if resource.kind in (Kind.STRING, Kind.HOST):
        return f"globMatch({quote(text)}, {attribute})"
    value = min(amount(resource, text), MAX_AMOUNT)
    if resource.kind is Kind.BOOL:
        return f"{attribute} {'=?=' if value else '=!='} true"
    if resource.kind is Kind.MEMORY:
        value = ceil(value / 2**20)
    return f"{attribute} {'>=' if resource.relation == '<=' else '=='} {value:.15g}"


def process_limits(requests: Pairs) -> dict[str, tuple[int, int]]:
    """Soft and hard rlimits for a normalised list. A soft one alone leaves the hard one open."""
    given: dict[str, dict[str, int]] = {}
    for name, text in requests:
        resource = _BY_NAME.get(name)
        if resource and resource.use is Use.PROCESS_LIMIT:
            value = amount(resource, text)
            given.setdefault(resource.attribute, {})[name[0]] = -1 if value == inf else ceil(value)
    limits = {}
    for limit, sides in given.items():
        hard = sides.get("h", -1)
        soft = sides.get("s", hard)
        limits[limit] = (hard if hard >= 0 and not 0 <= soft <= hard else soft, hard)
    return limits
