"""The cells that the tables of jobs have in common."""

import os
import time
from collections.abc import Callable, Mapping
from functools import lru_cache

from nodeagent.protocol.text import printable
from spooler import classad
from spooler.classad import Ad
from spooler.dialects.condor import printf
from spooler.dialects.durations import format_duration


def text(ad: Ad, name: str) -> str:
    value = classad.evaluate(classad.parse(name), ad)
    return "" if value is classad.UNDEFINED else printable(printf.plain(value))


def number(ad: Ad, name: str) -> int:
    value = classad.evaluate(classad.parse(name), ad)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**40 else 0


def date(seconds: float) -> str:
    return _date(int(seconds))


@lru_cache(maxsize=16)
def _date(seconds: int) -> str:
    when = time.localtime(seconds)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


@lru_cache(maxsize=16)  # Most jobs of a long listing have not run.
def duration(seconds: float) -> str:
    return format_duration(seconds, "{days:3}+{hours:02}")


def command(ad: Ad, *, whole_path: bool = False) -> str:
    return _command(lambda name: text(ad, name), whole_path)


def plain_command(values: Mapping[str, object]) -> str:
    """The same from attributes that need no evaluation."""
    return _command(lambda name: printable(str(values.get(name, ""))), False)


def _command(text_of: Callable[[str], str], whole_path: bool) -> str:
    program = text_of("Cmd") if whole_path else os.path.basename(text_of("Cmd"))
    arguments = text_of("Args") or text_of("Arguments")
    described = text_of("JobDescription")
    return f"({described})" if described else f"{program} {arguments}".rstrip()
