"""The format of sge_resource_quota(5), read and written."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from spooler.dialects.gridengine import definition_values as kinds
from spooler.dialects.gridengine.definition_text import numbered_lines
from spooler.model.refusal import Refusal
from spooler.model.resources import Fields, QuotaRule, QuotaSet, Scope, read_amount
from spooler.schedule.quotas import FORMULA

FILTERS = ("users", "projects", "pes", "queues", "hosts")
_SCOPE = re.compile(r"(\{)?(!?[^\s{},!]+(?:,!?[^\s{},!]+)*)(?(1)\})")
_EXAMPLE = "limit users {*} to slots=100"


def read(content: bytes, source: str) -> list[QuotaSet]:
    """Raises a Refusal that names the file and the line."""
    sets: dict[str, QuotaSet] = {}
    current: QuotaSet | None = None
    place = source
    for place, text in numbered_lines(content, source):
        try:
            if (text == "{") != (current is None):
                raise Refusal('a set starts with a line "{", and ends with a line "}"')
            if current is None:
                current = QuotaSet("")
            elif text != "}":
                name, *words = text.split()
                current = with_setting(current, name.lower(), " ".join(words))
            elif not current.name or not current.rules or current.name in sets:
                raise Refusal("the set needs a name of its own, and at least one limit; add that")
            else:
                sets[current.name], current = current, None
        except Refusal as refusal:
            raise Refusal(f'{place}: "{text[:100]}": {refusal}') from None
    if current is not None:
        raise Refusal(f'{place}: the last set is never closed; add a line "}}"')
    return list(sets.values())


def with_setting(quota: QuotaSet, name: str, value: str) -> QuotaSet:
    """A `limit` adds a rule."""
    if name == "name":
        return replace(quota, name=kinds.NAME.read(value))
    if name == "description":
        return replace(quota, description="" if value.upper() == "NONE" else value.strip('"'))
    if name == "enabled":
        return replace(quota, enabled=kinds.TRUTH.read(value))
    if name != "limit":
        raise Refusal("unknown attribute name; write name, description, enabled or limit")
    rule = _rule(value)
    if rule.name and any(other.name == rule.name for other in quota.rules):
        raise Refusal(f'another rule of the set is named "{rule.name}"; rename one')
    return replace(quota, rules=(*quota.rules, rule))


def read_limits(text: str, each_host: bool) -> Fields:
    limits: Fields = kinds.VALUES.read(text)
    for name, value in limits:
        if FORMULA.fullmatch(value) and not each_host:
            raise Refusal(f"{value} is worked out for each host; add hosts {{*}}")
        if read_amount(value) is None and not FORMULA.fullmatch(value):
            raise Refusal(f"the limit on {name} is no amount; write 8, 4G or $num_proc*2")
    if not limits:
        raise Refusal(f"the rule limits nothing; write it as in {_EXAMPLE}")
    return limits


def _rule(text: str) -> QuotaRule:
    words = re.sub(r"(?<=[,{=]) | (?=[,}=])", "", text).split()
    given = dict(zip(words[::2], words[1::2], strict=False))
    if len(words) != 2 * len(given) or "to" not in given or given.keys() - {"name", "to", *FILTERS}:
        raise Refusal(f"write any of {', '.join(FILTERS)} once, and then to, as in {_EXAMPLE}")
    scopes: dict[str, Any] = {name: _scope(given[name]) for name in FILTERS if name in given}
    limits = read_limits(given["to"], scopes.get("hosts", Scope()).each)
    return QuotaRule(limits, kinds.NAME.read(given["name"]) if "name" in given else "", **scopes)


def _scope(text: str) -> Scope:
    if not (found := _SCOPE.fullmatch(text)):
        raise Refusal(f'"{text}" is no filter; write a list such as a,!b, or {{a,b}} for each')
    return Scope(tuple(found[2].split(",")), each=bool(found[1]))


def write(sets: Iterable[QuotaSet]) -> str:
    lines = []
    for quota in sets:
        fields = [
            ("name", quota.name),
            ("description", f'"{quota.description}"' if quota.description else "NONE"),
            ("enabled", kinds.TRUTH.show(quota.enabled)),
            *(("limit", rule_text(rule)) for rule in quota.rules),
        ]
        lines += ["{", *(f"   {name:12} {value}" for name, value in fields), "}"]
    return "".join(f"{line}\n" for line in lines)


def rule_text(rule: QuotaRule) -> str:
    words = [f"name {rule.name}"] * bool(rule.name)
    for name in FILTERS:
        scope: Scope = getattr(rule, name)
        if listed := ",".join(scope.patterns):
            words.append(f"{name} {{{listed}}}" if scope.each else f"{name} {listed}")
    return " ".join([*words, "to", kinds.VALUES.show(rule.limits)])
