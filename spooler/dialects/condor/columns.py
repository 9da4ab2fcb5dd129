"""The cells that the tables of jobs have in common."""

import os
import time

from spooler import classad
from spooler.classad import Ad
from spooler.dialects.condor import printf
from spooler.dialects.text import printable


def text(ad: Ad, name: str) -> str:
    value = classad.evaluate(classad.parse(name), ad)
    return "" if value is classad.UNDEFINED else printable(printf.plain(value))


def number(ad: Ad, name: str) -> int:
    value = classad.evaluate(classad.parse(name), ad)
    return int(value) if isinstance(value, int | float) and abs(value) < 2**40 else 0


def date(seconds: float) -> str:
    when = time.localtime(seconds)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


def duration(seconds: float) -> str:
    days, rest = divmod(max(int(seconds), 0), 86_400)
    return f"{days:3}+{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def command(ad: Ad, *, whole_path: bool = False) -> str:
    program = text(ad, "Cmd") if whole_path else os.path.basename(text(ad, "Cmd"))
    arguments = text(ad, "Args") or text(ad, "Arguments")
    described = text(ad, "JobDescription")
    return f"({described})" if described else f"{program} {arguments}".rstrip()
