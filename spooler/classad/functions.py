"""The table of the functions whose arguments are all evaluated first."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from spooler.classad import numbers, patterns, strings
from spooler.classad.budget import Budget, weigh
from spooler.classad.operators import BINARY
from spooler.classad.syntax_tree import write_list, write_record
from spooler.classad.tokens import SYNONYMS
from spooler.classad.values import ERROR, UNDEFINED, Special, write_scalar

_KINDS = {"s": str, "i": int, "l": tuple}


class Function(NamedTuple):
    """`takes` has a letter an argument: s string, i integer, l list, v any proper value,
    t the same as text, a anything, even undefined or error. Capitals are optional arguments, and
    a final * repeats the last any number of times."""

    takes: str
    body: Callable[..., Any]
    of_undefined: Special = UNDEFINED
    prevails: Special | None = None  # When both undefined and error are passed; else the first.
    metered: bool = False  # The body gets the budget: its work is not linear in its arguments.

    def accepts(self, count: int) -> bool:
        least = sum(not letter.isupper() for letter in self.takes.rstrip("*"))
        return count >= least - 1 if "*" in self.takes else least <= count <= len(self.takes)

    def call(self, budget: Budget, arguments: list[Any]) -> Any:
        budget.spend(sum(map(weigh, arguments)))
        letters = self.takes.rstrip("*").lower()
        letters = letters.ljust(len(arguments), letters[-1])
        pairs = zip(letters, arguments, strict=False)
        specials = [value for letter, value in pairs if type(value) is Special and letter != "a"]
        if specials:
            found = self.prevails if self.prevails in specials else specials[0]
            return self.of_undefined if found is UNDEFINED else ERROR
        for place, argument in enumerate(arguments):
            if letters[place] == "t":
                arguments[place] = as_text(budget, argument)
            elif _KINDS.get(letters[place], type(argument)) is not type(argument):
                return ERROR
        try:
            return self.body(budget, *arguments) if self.metered else self.body(*arguments)
        except (ValueError, IndexError, OverflowError, OSError):
            return ERROR


def write_value(value: Any, listing: bool = False, budget: Budget | None = None) -> str:
    if type(value) is tuple:
        return write_list([write_value(item, listing, budget) for item in value])
    if isinstance(value, Mapping):
        text = write_record(tuple(value), [write_value(item, listing) for item in value.values()])
        if budget:
            budget.spend(len(text))
        return text
    return write_scalar(value, listing)


def as_text(budget: Budget, value: Any) -> str:
    return value if type(value) is str else write_value(value, budget=budget)


def _size(value: Any) -> Any:
    return len(value) if isinstance(value, str | tuple | Mapping) else ERROR


def _join(budget: Budget, first: Any, *items: Any) -> Any:
    if not items and type(first) is tuple:
        first, items = "", first
    elif len(items) == 1 and type(items[0]) is tuple:
        items = items[0]
    if any(item is ERROR for item in (first, *items)):
        return ERROR
    texts = [as_text(budget, item) for item in items if item is not UNDEFINED]
    separator = "" if first is UNDEFINED else as_text(budget, first)
    budget.spend(weigh(separator) * len(texts))
    return separator.join(texts) if texts or not items else UNDEFINED


def _member(operator: str, budget: Budget, wanted: Any, items: tuple[Any, ...]) -> Any:
    if isinstance(wanted, tuple | Mapping):
        return ERROR
    budget.spend(weigh(wanted) * len(items) // 16)
    return any(BINARY[operator](item, wanted) is True for item in items)


def _compare_each(deciding: bool, budget: Budget, name: str, items: Any, other: Any) -> Any:
    if name not in ("<", "<=", "==", "!=", ">=", ">", *SYNONYMS):
        return ERROR
    budget.spend(weigh(other) * len(items) // 16)
    for item in items:
        result = BINARY[SYNONYMS.get(name, name)](item, other)
        if result is ERROR:
            return ERROR
        if (result is True) == deciding:
            return deciding
    return not deciding


def _regexp_member(budget: Budget, pattern: str, items: Any, flags: str = "") -> Any:
    for item in items:
        if type(item) is not str:
            return UNDEFINED if item is UNDEFINED else ERROR
        if patterns.search(budget, pattern, item, flags):
            return True
    return False


def _regexp_item(
    budget: Budget, pattern: str, text: str, delimiters: str = strings.DELIMITERS, flags: str = ""
) -> Any:
    items = strings.items_of(text, delimiters)
    return _regexp_member(budget, pattern, items, flags) if items else UNDEFINED


def _replace(mode: str, budget: Budget, pattern: str, text: str, new: str, flags: str = "") -> str:
    return patterns.substitute(budget, pattern, text, new, flags + mode)


def _is(*kinds: type) -> Function:
    return Function("a", lambda value: type(value) in kinds)


def _rounding(rounding: Callable[[float], int]) -> Function:
    return Function("v", partial(numbers.to_integer, rounding=rounding), ERROR)


def _versions(*orders: int) -> Function:
    return Function("tt", lambda left, right: strings.version_order(left, right) in orders)


def _in_range(version: str, least: str, most: str) -> bool:
    return strings.version_order(least, version) <= 0 <= strings.version_order(most, version)


def _summary(summarize: Callable[[list[float]], Any], of_none: Any) -> Function:
    def body(*arguments: str) -> Any:
        found = strings.numbers_of(*arguments)
        return summarize(found) if found else of_none

    return Function("sS", body, ERROR)


_TABLE = {
    "isUndefined": Function("a", lambda value: value is UNDEFINED),
    "isError": Function("a", lambda value: value is ERROR),
    "isBoolean": _is(bool),
    "isInteger": _is(int),
    "isReal": _is(float),
    "isString": _is(str),
    "isList": _is(tuple),
    "isClassAd": Function("a", lambda value: isinstance(value, Mapping)),
    "debug": Function("a", lambda value: value),
    "int": Function("v", numbers.to_integer),
    "real": Function("v", numbers.to_real),
    "bool": Function("v", numbers.to_boolean),
    "string": Function("t", str),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "ceiling": _rounding(math.ceil),
    "round": _rounding(round),
    "pow": Function("vv", numbers.power, ERROR),
    "quantize": Function("vv", numbers.quantize, ERROR),
    "random": Function("V", numbers.draw, ERROR),
    "interval": Function("v", numbers.interval, ERROR),
    "formatTime": Function("vS", numbers.format_time),
    "size": Function("v", _size),
    "sum": Function("l", numbers.total),
    "avg": Function("l", numbers.mean),
    "min": Function("l", partial(numbers.extreme, min)),
    "max": Function("l", partial(numbers.extreme, max)),
    "member": Function("vl", partial(_member, "=="), prevails=UNDEFINED, metered=True),
    "identicalMember": Function("al", partial(_member, "=?="), metered=True),
    "anyCompare": Function("sla", partial(_compare_each, True), metered=True),
    "allCompare": Function("sla", partial(_compare_each, False), metered=True),
    "strcat": Function("t*", lambda *texts: "".join(texts)),
    "join": Function("aa*", _join, metered=True),
    "substr": Function("siI", strings.substring, prevails=UNDEFINED),
    "toLower": Function("t", str.lower),
    "toUpper": Function("t", str.upper),
    "strcmp": Function("tt", strings.order),
    "stricmp": Function("tt", lambda left, right: strings.order(left.lower(), right.lower())),
    "versioncmp": Function("tt", strings.version_order),
    "versionLT": _versions(-1),
    "versionLE": _versions(-1, 0),
    "versionEQ": _versions(0),
    "versionGE": _versions(0, 1),
    "versionGT": _versions(1),
    "version_in_range": Function("ttt", _in_range),
    "split": Function("sS", strings.split, ERROR),
    "splitUserName": Function("s", strings.split_user_name, ERROR),
    "splitSlotName": Function("s", strings.split_slot_name, ERROR),
    "stringListSize": Function("sS", lambda *list_: len(strings.items_of(*list_)), ERROR),
    "stringListSum": _summary(numbers.total, 0.0),
    "stringListAvg": _summary(lambda found: BINARY["/"](numbers.total(found), len(found)), 0.0),
    "stringListMin": _summary(partial(numbers.extreme, min), UNDEFINED),
    "stringListMax": _summary(partial(numbers.extreme, max), UNDEFINED),
    "stringListMember": Function("aaA", partial(strings.contains, True, False)),
    "stringListIMember": Function("aaA", partial(strings.contains, True, True)),
    "stringListSubsetMatch": Function("aaA", partial(strings.contains, False, False)),
    "stringListISubsetMatch": Function("aaA", partial(strings.contains, False, True)),
    "stringListsIntersect": Function("ssS", strings.intersect, prevails=ERROR),
    "stringList_regexpMember": Function("ssSS", _regexp_item, ERROR, metered=True),
    "regexp": Function("ssS", patterns.search, prevails=ERROR, metered=True),
    "regexpMember": Function("slS", _regexp_member, metered=True),
    "regexps": Function("sssS", patterns.substitute, metered=True),
    "replace": Function("sssS", partial(_replace, "f"), metered=True),
    "replaceAll": Function("sssS", partial(_replace, "fg"), metered=True),
    "globMatch": Function("ss", patterns.glob_match, metered=True),
}
FUNCTIONS = {name.lower(): function for name, function in _TABLE.items()}
