"""Reads and writes lengths of time. Schedulers differ only in what each field counts."""

import re
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler.model.refusal import Refusal

MINUTE, HOUR, DAY = 60, 3600, 86_400

_WHOLE = r"\d{1,12}"
_DECIMAL = r"\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}"


class Grammar(NamedTuple):
    number: str  # A pattern for a field.
    forms: dict[str, tuple[int, ...]]  # By what is left without the numbers: each field's seconds.


_CLOCK = {"": (1,), "::": (HOUR, MINUTE, 1)}
PLAIN = Grammar(_DECIMAL, {**_CLOCK, ":": (MINUTE, 1)})
GRID_ENGINE = Grammar(f"{_DECIMAL}|", _CLOCK)  # A field may be empty, as in "1::".
PBS = Grammar(_DECIMAL, {**PLAIN.forms, ":::": (DAY, HOUR, MINUTE, 1)})
SLURM = Grammar(
    _WHOLE,
    {
        **PLAIN.forms,
        "": (MINUTE,),
        "-": (DAY, HOUR),
        "-:": (DAY, HOUR, MINUTE),
        "-::": (DAY, HOUR, MINUTE, 1),
    },
)

_WITH_UNIT = re.compile(rf"({_DECIMAL})\s?([smhd])", re.IGNORECASE | re.ASCII)
_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}
_LONGEST = 10**13


def read_duration(text: str, grammar: Grammar) -> float | None:
    """Seconds, or None if the text is not in that grammar."""
    pieces = re.split(r"([-:])", text)
    fields, units = pieces[::2], grammar.forms.get("".join(pieces[1::2]))
    if not (text and units and all(re.fullmatch(grammar.number, f, re.ASCII) for f in fields)):
        return None
    return sum(float(field or 0) * unit for field, unit in zip(fields, units, strict=True))


def parse_duration(text: str, grammar: Grammar = PLAIN) -> float:
    """Also takes a number with a unit, such as "2h". Raises a Refusal."""
    if found := _WITH_UNIT.fullmatch(text.strip()):
        seconds: float | None = float(found[1]) * _UNITS[found[2].lower()]
    else:
        seconds = read_duration(text.strip(), grammar)
    if seconds is None:
        raise Refusal(f'"{printable(text)}" is not a time; write one such as 90, 1:30:00 or 2h')
    if seconds > _LONGEST:
        raise Refusal(f'"{text}" is over the limit of {_LONGEST:,} seconds; shorten it')
    return seconds


def format_duration(seconds: float, start: str = "{hours:02}") -> str:
    """`start` and then ":MM:SS". If it names `days`, the hours stay under 24."""
    minutes, second = divmod(max(int(seconds), 0), MINUTE)
    hours, minute = divmod(minutes, 60)
    days, hours = divmod(hours, 24) if "{days" in start else (0, hours)
    return f"{start.format(days=days, hours=hours)}:{minute:02}:{second:02}"
