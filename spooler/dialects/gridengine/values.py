"""The values that submit options take: ranges, dates, lists and the like."""

import re
import time
from datetime import datetime
from itertools import pairwise

from spooler.dialects.gridengine.errors import BAD_VALUE, UsageError
from spooler.dialects.gridengine.request import NO_MAXIMUM, Pairs

_NUMBER = re.compile(r"[0-9]{1,18}")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_DATE = re.compile(r"((?:[0-9]{2}){0,2})([0-9]{8})(?:\.([0-9]{2}))?")
_LIST_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'(?=,|$)|[^,])+""")
_VARIABLE = re.compile(r"[A-Za-z_][\w.%-]*(=|$)")
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


def yes_or_no(option: str, text: str) -> bool:
    if text.lower() not in _ANSWERS:
        raise bad_argument(option, text, "y or n")
    return _ANSWERS[text.lower()]


def bad_argument(option: str, text: str, expected: str) -> UsageError:
    return UsageError(
        f'invalid option argument "{option} {text}"', BAD_VALUE, f"{option} takes {expected}"
    )


def wrong_list(kind: str, option: str, text: str) -> UsageError:
    return UsageError(f'Wrong {kind} list format "{text}" specified to {option} option', BAD_VALUE)


def items(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def priority(text: str) -> int:
    if not _INTEGER.fullmatch(text) or not -1023 <= int(text) <= 1024:
        problem = f'invalid priority "{text}".  Must be an integer from -1023 to 1024'
        raise UsageError(problem, BAD_VALUE)
    return int(text)


def concurrency(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        rule = "Must be an integer greater or equal to 0."
        raise UsageError(f'invalid task concurrency number "{text}". {rule}', BAD_VALUE)
    return int(text)


def task_range(text: str) -> tuple[int, int, int]:
    """`N`, `N-M` or `N-M:STEP`; also `N:M`, which Kaldi writes, and an evenly spaced list."""
    if "," in text:
        listed = sorted({int(each) if _NUMBER.fullmatch(each) else -1 for each in items(text)})
        steps = {later - earlier for earlier, later in pairwise(listed)} or {1}
        if not listed or listed[0] < 0 or len(steps) > 1:
            cure = "submit each range as an array of its own"
            raise UsageError("-t option only allows one range specification", BAD_VALUE, cure)
        return listed[0], listed[-1], steps.pop()
    if not _NUMBER.match(text):
        raise _not_a_number(text)
    first, *rest = (_number(part) for part in re.split(r"(?<=.)[-:]", text, maxsplit=2))
    step = rest[1] if len(rest) == 2 else 1
    if step == 0:
        raise UsageError("Negative or zero step in range is not allowed", BAD_VALUE)
    low, high = sorted((first, rest[0] if rest else first))
    return low, high, step


def slot_range(text: str) -> tuple[int, int]:
    """`N`, `N-M`, `-M` or `N-`, or a list of them with no gap."""
    spans = sorted(_slot_span(part) for part in text.split(","))
    least, most = spans[0]
    for low, high in spans[1:]:
        if low > most + 1:
            cure = f"ask for a range, such as {least}-{spans[-1][1]}"
            raise UsageError(f'-pe: a slot list with gaps, "{text}", is not supported', 1, cure)
        most = max(most, high)
    return least, most


def _slot_span(text: str) -> tuple[int, int]:
    low, dash, high = text.partition("-")
    if not dash:
        return _number(low), _number(low)
    if not low.isdigit() and (low or not high):
        raise _not_a_number(text)
    ends = _number(low) if low else 1, _number(high) if high else NO_MAXIMUM
    return min(ends), max(ends)


def _number(text: str) -> int:
    found = _NUMBER.match(text)
    if not found:
        raise _not_a_number(text)
    if trailer := text[found.end() :]:
        raise UsageError(f'Range specifier "{text}" has unknown trailer "{trailer}"', BAD_VALUE)
    return int(text)


def _not_a_number(text: str) -> UsageError:
    detail = f'The initial portion of string "{text}" contains no decimal number'
    return UsageError(f"Numerical value invalid!\n{detail}", BAD_VALUE)


def date_time(text: str) -> float:
    """`[[CC]YY]MMDDhhmm[.SS]`, in the master's time zone."""
    if found := _DATE.fullmatch(text):
        year, rest, seconds = found.groups()
        if len(year) == 2:
            year = ("19" if int(year) >= 70 else "20") + year
        month, day, hour, minute = (int(rest[at : at + 2]) for at in range(0, 8, 2))
        try:
            full_year = int(year or time.localtime().tm_year)
            return datetime(full_year, month, day, hour, minute, int(seconds or 0)).timestamp()
        except (ValueError, OverflowError):
            pass
    raise UsageError(
        f'Wrong date/time format "{text}" specified to -a option',
        BAD_VALUE,
        "write the time as [[CC]YY]MMDDhhmm[.SS]",
        before="\nInvalid format of date/hour-minute field.\n",
    )


def assignments(text: str) -> list[tuple[str, str | None]]:
    """`A=1,B,C="x,y"`. A comma ends a value only outside quotes, and only if a name follows."""
    joined: list[str] = []
    for item in _LIST_ITEM.findall(text):
        if _VARIABLE.match(item.lstrip()):
            joined.append(item.lstrip())
        elif joined and "=" in joined[-1]:
            joined[-1] += "," + item
        else:
            return []
    parts = (item.partition("=") for item in joined)
    return [(name, _unquoted(value) if sign else None) for name, sign, value in parts]


def _unquoted(value: str) -> str:
    quoted = len(value) > 1 and value[0] in "\"'" and value.find(value[0], 1) == len(value) - 1
    return value[1:-1] if quoted else value


def resource_list(text: str) -> Pairs:
    """A resource with no value is asked to be true."""
    packed = re.sub(r" ?([|&=]) ?", r"\1", " ".join(text.split()))
    parts = (item.partition("=") for item in items(packed))
    return tuple((name, _unquoted(value) if sign else "TRUE") for name, sign, value in parts)
