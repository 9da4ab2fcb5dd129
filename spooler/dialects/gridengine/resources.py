"""The resources that `-l` can name, and what asking for them means to the scheduler."""

import re
from collections.abc import Iterable
from enum import StrEnum
from itertools import starmap
from math import ceil, inf
from typing import NamedTuple

from spooler.classad import quote
from spooler.dialects.durations import GRID_ENGINE, read_duration
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.request import Pairs
from spooler.model.needs import Needs
from spooler.model.resources import Resource, read_amount
from spooler.model.site import Site

MAX_VALUE = 1000  # Characters.
MAX_AMOUNT = 1 << 62


class ValueType(StrEnum):
    STRING = "STRING"
    HOST = "HOST"
    BOOL = "BOOL"
    INT = "INT"
    DOUBLE = "DOUBLE"
    TIME = "TIME"
    MEMORY = "MEMORY"


class ResourceUse(StrEnum):
    MATCH = "match"  # It is compared with an attribute of the node.
    MEMBER = "member"  # It is one of a list that the node has.
    VALUE = "value"  # It is compared with the value that a queue, a host or the site has.
    EXCLUSIVE = "exclusive"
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
    kind: ValueType
    relation: str  # Between the request, on the left, and what a node has.
    use: ResourceUse
    attribute: str = ""  # Of a node's ClassAd; or for a process limit, the RLIMIT_ name.
    requestable: bool = True

    @property
    def consumable(self) -> bool:
        return self.use in (
            ResourceUse.SLOTS,
            ResourceUse.MEMORY,
            ResourceUse.MEMORY_LIMIT,
            ResourceUse.GPUS,
            ResourceUse.CONSUMABLE,
        )


def _limits(suffix: str, kind: ValueType, use: ResourceUse, attribute: str = "") -> list[Complex]:
    return [
        Complex(name, name, kind, "<=", use, attribute) for name in ("h" + suffix, "s" + suffix)
    ]


_BUILT_IN = (
    Complex("arch", "a", ValueType.STRING, "==", ResourceUse.MATCH, "GridEngineArch"),
    Complex("hostname", "h", ValueType.HOST, "==", ResourceUse.MATCH, "Machine"),
    Complex("num_proc", "p", ValueType.INT, "==", ResourceUse.MATCH, "Cpus"),
    Complex("m_thread", "thread", ValueType.INT, "<=", ResourceUse.MATCH, "Cpus"),
    Complex("mem_total", "mt", ValueType.MEMORY, "<=", ResourceUse.MATCH, "Memory"),
    Complex("virtual_total", "vt", ValueType.MEMORY, "<=", ResourceUse.MATCH, "Memory"),
    Complex(
        "load_avg", "la", ValueType.DOUBLE, ">=", ResourceUse.MATCH, "LoadAvg", requestable=False
    ),
    Complex("qname", "q", ValueType.STRING, "==", ResourceUse.QUEUE),
    Complex("slots", "s", ValueType.INT, "<=", ResourceUse.SLOTS),
    Complex("gpu", "gpu", ValueType.INT, "<=", ResourceUse.GPUS),
    Complex("h_rt", "h_rt", ValueType.TIME, "<=", ResourceUse.RUN_TIME),
    Complex("s_rt", "s_rt", ValueType.TIME, "<=", ResourceUse.WARNING_TIME),
    Complex("mem_free", "mf", ValueType.MEMORY, "<=", ResourceUse.MEMORY),
    Complex("ram_free", "ram_free", ValueType.MEMORY, "<=", ResourceUse.MEMORY),
    Complex("m_mem_free", "mfree", ValueType.MEMORY, "<=", ResourceUse.MEMORY),
    Complex("virtual_free", "vf", ValueType.MEMORY, "<=", ResourceUse.MEMORY),
    *_limits("_vmem", ValueType.MEMORY, ResourceUse.MEMORY_LIMIT),
    *_limits("_rss", ValueType.MEMORY, ResourceUse.MEMORY_LIMIT),
    *_limits("_cpu", ValueType.TIME, ResourceUse.PROCESS_LIMIT, "CPU"),
    *_limits("_core", ValueType.MEMORY, ResourceUse.PROCESS_LIMIT, "CORE"),
    *_limits("_data", ValueType.MEMORY, ResourceUse.PROCESS_LIMIT, "DATA"),
    *_limits("_fsize", ValueType.MEMORY, ResourceUse.PROCESS_LIMIT, "FSIZE"),
    *_limits("_stack", ValueType.MEMORY, ResourceUse.PROCESS_LIMIT, "STACK"),
)
BUILT_IN = {each.name: each for each in _BUILT_IN}
_BY_NAME = {name: each for each in _BUILT_IN for name in (each.name, each.shortcut)}
_ATTRIBUTE_KINDS = {
    bool: (ValueType.BOOL, "==", ResourceUse.MATCH),
    int: (ValueType.INT, "<=", ResourceUse.MATCH),
    float: (ValueType.DOUBLE, "<=", ResourceUse.MATCH),
    str: (ValueType.STRING, "==", ResourceUse.MATCH),
    list: (ValueType.STRING, "==", ResourceUse.MEMBER),
    tuple: (ValueType.STRING, "==", ResourceUse.MEMBER),
}
_FORMS = {
    ValueType.BOOL: ("a boolean", "true or false"),
    ValueType.INT: ("a integer", "a whole number"),
    ValueType.DOUBLE: ("a double", "a number"),
    ValueType.TIME: ("a time", "seconds or HH:MM:SS"),
    ValueType.MEMORY: ("a memory", "a size with no space in it, such as 500M or 4G"),
}
_DECIMAL = r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})"
_SCALED = re.compile(rf"{_DECIMAL}(?:([kmgt])(i?b)?)?", re.IGNORECASE)
_TRUTH = {"true": 1, "1": 1, "false": 0, "0": 0}


def complexes(site: Site) -> list[Complex]:
    """All that can be named on this site, in order of name."""
    return sorted((BUILT_IN | _of_site(site)).values())


def _of_site(site: Site) -> dict[str, Complex]:
    found = {
        name: Complex(name, name, *_ATTRIBUTE_KINDS[type(value)], name)
        for attributes in (site.described, *(it.attributes for it in site.policy.nodes.values()))
        for name, value in attributes.items()
        if name.isascii() and name.isidentifier()
    }
    for name in site.policy.consumables:
        found[name] = Complex(name, name, ValueType.INT, "<=", ResourceUse.CONSUMABLE)
    found = {name: each for name, each in found.items() if name not in _BY_NAME}
    return found | {name: _defined(row, found.get(name)) for name, row in site.resources.items()}


def _defined(row: Resource, attribute: Complex | None) -> Complex:
    """`attribute` is what follows from bpspool.toml alone."""
    given = BUILT_IN.get(row.name) or (None if row.is_counted else attribute)
    if given is None:
        kind = ValueType.STRING if row.kind.endswith("STRING") else ValueType(row.kind)
        use = ResourceUse.EXCLUSIVE if row.is_exclusive else ResourceUse.VALUE
        use = ResourceUse.CONSUMABLE if row.is_counted else use
        given = Complex(row.name, row.name, kind, row.relation, use, row.name)
    return given._replace(shortcut=row.shortcut or row.name, requestable=row.requestable != "NO")


def find_complex(site: Site, name: str) -> Complex:
    if not site.resources and name in _BY_NAME:
        return _BY_NAME[name]
    own = _of_site(site)
    by_shortcut = (each for each in own.values() if each.shortcut == name)
    found = own.get(name) or next(by_shortcut, None) or _BY_NAME.get(name)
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
        if resource.use is ResourceUse.SLOTS:
            problem = (
                '"job" denied: use parallel environments instead of requesting slots explicitly'
            )
            raise Rejection(problem, f"write -pe smp {text}")
        if not resource.requestable:
            raise Rejection(f'resource "{resource.name}" configured as non requestable')
        if not text:
            raise Rejection(f'denied: missing value for resource "{resource.name}"')
        if resource.kind in (ValueType.STRING, ValueType.HOST):
            _check_pattern(resource, text)
        elif (value := amount(resource, text)) != inf and resource.kind is ValueType.TIME:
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
    if resource.kind is ValueType.BOOL or (
        resource.kind is ValueType.INT and text.lower() in _TRUTH
    ):
        value = _TRUTH.get(text.lower())
    elif text.lower() == "infinity" and resource.kind in (ValueType.TIME, ValueType.MEMORY):
        return inf
    elif resource.kind is ValueType.TIME:
        value = read_duration(text, GRID_ENGINE)
    elif found := _SCALED.fullmatch(text):
        number, unit, bytes_word = found.groups()
        base = 1000 if unit and unit.islower() and not bytes_word else 1024
        value = float(number) * base ** ("kmgt".index(unit.lower()) + 1 if unit else 0)
    if value is None or value > MAX_AMOUNT or (resource.kind is ValueType.INT and value % 1):
        kind, form = _FORMS[resource.kind]
        cure = f'"{text}": {resource.name} takes {form}, up to 2^{MAX_AMOUNT.bit_length() - 1}'
        raise Rejection(f'attribute "{resource.name}" is not {kind} value', cure)
    return value


def needs_of(site: Site, hard: Pairs, soft: Pairs = ()) -> Needs:
    """What two `-l` lists ask for. Raises a Rejection in Grid Engine's words."""
    if not hard and not soft:
        return Needs()
    asked: dict[ResourceUse, list[tuple[Complex, str]]] = {use: [] for use in ResourceUse}
    for name, text in normalise(site, hard):
        resource = find_complex(site, name)
        asked[resource.use].append((resource, text))

    def amounts(use: ResourceUse) -> dict[str, int]:
        values = ((resource.name, amount(resource, text)) for resource, text in asked[use])
        return {name: ceil(value) for name, value in values if 0 < value < inf}

    def largest(use: ResourceUse) -> int:
        return max(amounts(use).values(), default=0)

    limits = amounts(ResourceUse.MEMORY_LIMIT)
    limit = min((size for name, size in limits.items() if name.startswith("h_")), default=0)
    warning = min((size for name, size in limits.items() if name.startswith("s_")), default=0)
    preferred = ((find_complex(site, name), text) for name, text in normalise(site, soft))
    # To ask for none of a consumable is to decline its default.
    defaults = (name for name, row in site.resources.items() if read_amount(row.default))
    declined = {*defaults} & {resource.name for resource, _ in asked[ResourceUse.CONSUMABLE]}
    exclusive = amounts(ResourceUse.EXCLUSIVE)
    values = [(each.name, _plain(each, text)) for each, text in asked[ResourceUse.VALUE]]
    return Needs(
        resources=tuple(sorted([*values, *((name, "true") for name in exclusive)])),
        exclusive=bool(exclusive),
        memory=largest(ResourceUse.MEMORY) or limit or warning,
        memory_limit=limit,
        memory_warning=warning,
        gpus=largest(ResourceUse.GPUS),
        consumables=tuple(
            sorted((dict.fromkeys(declined, 0) | amounts(ResourceUse.CONSUMABLE)).items())
        ),
        queues=tuple(each for _, text in asked[ResourceUse.QUEUE] for each in text.split("|")),
        run_time=largest(ResourceUse.RUN_TIME),
        warning_time=largest(ResourceUse.WARNING_TIME),
        requirements=" && ".join(
            starmap(_clause, asked[ResourceUse.MATCH] + asked[ResourceUse.MEMBER])
        ),
        rank=rank_of(filter(None, (_preference(resource, text) for resource, text in preferred))),
    )


def _plain(resource: Complex, text: str) -> str:
    if resource.kind in (ValueType.STRING, ValueType.HOST):
        return text
    value = amount(resource, text)
    return "infinity" if value >= 1e18 else f"{value:f}".rstrip("0").rstrip(".")


def rank_of(preferred: Iterable[str]) -> str:
    """A node ranks by how many of these conditions it meets."""
    return " + ".join(f"ifThenElse(({wish}) =?= true, 1, 0)" for wish in preferred)


def _preference(resource: Complex, text: str) -> str:
    """The condition on a node that a soft request prefers. Every node can apply a limit."""
    if resource.use in (ResourceUse.MATCH, ResourceUse.MEMBER):
        return _clause(resource, text)
    if (
        resource.use is ResourceUse.VALUE
        and resource.name.isascii()
        and resource.name.isidentifier()
    ):
        return _clause(resource, text)
    attribute = {ResourceUse.MEMORY: "Memory", ResourceUse.GPUS: "Gpus"}.get(resource.use)
    return _clause(resource._replace(attribute=attribute), text) if attribute else ""


def _clause(resource: Complex, text: str) -> str:
    attribute = f"TARGET.{resource.attribute}"
    if resource.use is ResourceUse.MEMBER:
        return f"member({quote(text)}, {attribute})"
    if resource.kind is ValueType.HOST and text.replace("-", "").isalnum():
        text = f"{text}|{text}.*"  # With or without its domain.
    if resource.kind is ValueType.STRING and text.isascii() and text.replace("-", "").isalnum():
        return f"{attribute} == {quote(text)}"  # The same, and plainer in `bpspool why`.
    if resource.kind in (ValueType.STRING, ValueType.HOST):
        return f"globMatch({quote(text)}, {attribute})"
    value = min(amount(resource, text), MAX_AMOUNT)
    if resource.kind is ValueType.BOOL:
        return f"{attribute} {'=?=' if value else '=!='} true"
    if resource.kind is ValueType.MEMORY:
        value = ceil(value / 2**20)
    return f"{attribute} {'>=' if resource.relation == '<=' else '=='} {value:.15g}"


def process_limits(requests: Pairs) -> dict[str, tuple[int, int]]:
    """Soft and hard rlimits for a normalised list. A soft one alone leaves the hard one open."""
    given: dict[str, dict[str, int]] = {}
    for name, text in requests:
        resource = _BY_NAME.get(name)
        if resource and resource.use is ResourceUse.PROCESS_LIMIT:
            value = amount(resource, text)
            given.setdefault(resource.attribute, {})[name[0]] = -1 if value == inf else ceil(value)
    limits = {}
    for limit, sides in given.items():
        hard = sides.get("h", -1)
        soft = sides.get("s", hard)
        limits[limit] = (hard if hard >= 0 and not 0 <= soft <= hard else soft, hard)
    return limits
