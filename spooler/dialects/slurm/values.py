"""Slurm's ways to write numbers, times, sizes, signals and an array's indices.

Each reader raises a ValueError that says what to write.
"""

import os
import re
import signal
import time
from datetime import datetime, timedelta
from math import ceil

from spooler.dialects.call import Call
from spooler.dialects.durations import DAY, HOUR, MINUTE, SLURM, format_duration, read_duration
from spooler.model.task_set import TaskSet

MAX_ARRAY_SIZE = 4_000_001
MAX_RANGES = 20_000  # In an array whose indices do not follow one rule.
_SIZE = re.compile(r"(\d{1,12})(?:([KMGT])B?)?", re.ASCII | re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)
_UNITS = {"seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p", "%I%p")
_DAYS = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y")
_DAYS_THIS_YEAR = ("%m/%d", "%m.%d", "%m%d")


def number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"-?\d{1,9}", text, re.ASCII) or int(text) < least:
        raise ValueError(f"write a whole number, from {least}")
    return int(text)


def minutes(text: str) -> int:
    """0 for no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return 0
    if (seconds := read_duration(text, SLURM)) is None:
        raise ValueError("write MINUTES, M:S, H:M:S, D-H, D-H:M or D-H:M:S")
    return ceil(seconds / MINUTE)


def megabytes(text: str) -> int:
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError("write a whole number and one of K, M, G and T, such as 1500M")
    return ceil((int(found[1]) << 10 * "KMGT".index((found[2] or "M").upper())) / 1024)


def signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return signal.Signals[name]
    if not (text.isascii() and text.isdigit() and len(text) < 3 and 0 < int(text) < 60):
        raise ValueError("write a signal's name, such as USR1, or a number below 60")
    return int(text)


def ranges(text: str) -> list[range]:
    found = []
    for part in text.removeprefix("[").removesuffix("]").split(","):
        if not (match := _RANGE.fullmatch(part)) or int(match[3] or 1) == 0:
            raise ValueError("write indices and ranges, such as 0,5-9,20-40:5")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"the range {part} is empty; put its lower end first")
        found.append(range(first, last + 1, int(match[3] or 1)))
    return found


def array(text: str) -> tuple[TaskSet, int]:
    """The tasks, and the most that may run at once; 0 for any number."""
    indices, limited, limit = text.partition("%")
    parts = ranges(indices)
    if sum(map(len, parts)) > MAX_ARRAY_SIZE:
        raise ValueError(f"an array has at most {MAX_ARRAY_SIZE:,} tasks")
    if len(parts) == 1:
        tasks = TaskSet.span(parts[0].start, parts[0][-1], parts[0].step)
    elif sum(len(part) if part.step > 1 else 1 for part in parts) > MAX_RANGES:
        raise ValueError(f"a list has at most {MAX_RANGES:,} separate indices; write one range")
    else:
        runs = [(part.start, part.stop) for part in parts if part.step == 1]
        runs += [(task, task + 1) for part in parts if part.step > 1 for task in part]
        tasks = TaskSet.of_runs(runs)
    return tasks, number(limit, least=0) if limited else 0


def moment(text: str, now: float, past: bool = False) -> float:
    """A time of day alone is the next such, or with `past` today's."""
    word = text.lower().replace(" ", "")
    if found := re.fullmatch(r"now(?:([-+]\d{1,9})([a-z]*))?", word, re.ASCII):
        units = [length for name, length in _UNITS.items() if name.startswith(found[2] or "s")]
        if units:
            return now + int(found[1] or 0) * units[0]
    today = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    if word in ("today", "tomorrow"):
        return (today + timedelta(days=word == "tomorrow")).timestamp()
    if clock := _read(f"{_HOURS[word]}:00" if word in _HOURS else word, _CLOCKS):
        then = datetime.combine(today, clock.time())
        return (then + timedelta(days=not past and then.timestamp() < now)).timestamp()
    day, hour = [*re.split(r"t|-(?=\d+:)", word, maxsplit=1), ""][:2]
    date = _read(f"{today.year} {day}", [f"%Y {form}" for form in _DAYS_THIS_YEAR])
    date, clock = date or _read(day, _DAYS), _read(hour or "0", (*_CLOCKS, "%H"))
    if not (date and clock and date.year >= 1970):
        raise ValueError("write a time such as 16:00, now+2hours, tomorrow or 2030-01-20T12:34")
    return datetime.combine(date, clock.time()).timestamp()


def _read(text: str, forms: tuple[str, ...] | list[str]) -> datetime | None:
    for form in forms:
        try:
            return datetime.strptime(text, form)
        except ValueError:
            continue
    return None


def brief_duration(seconds: float) -> str:
    """As squeue and sinfo have it: 5:00, 1:30:00 or 2-03:00:00."""
    if seconds < HOUR:
        return "{}:{:02}".format(*divmod(max(int(seconds), 0), MINUTE))
    return format_duration(seconds, "{hours}") if seconds < DAY else full_duration(seconds)


def full_duration(seconds: float) -> str:
    return format_duration(seconds, "{days}-{hours:02}" if seconds >= DAY else "{hours:02}")


def size_text(size: int) -> str:
    """From megabytes."""
    for unit, length in (("T", 1 << 20), ("G", 1 << 10), ("M", 1)):
        if size and size % length == 0:
            return f"{size // length}{unit}"
    return "0"


def time_text(call: Call, when: float, unknown: str = "Unknown") -> str:
    form = call.environment.get(b"SLURM_TIME_FORMAT", b"")
    form = form if b"%" in form and form.isascii() and len(form) < 64 else b"%Y-%m-%dT%H:%M:%S"
    form = re.sub(rb"%[-_0^#]*\d+", b"%", form)  # A width could ask for any amount of memory.
    return time.strftime(os.fsdecode(form), time.localtime(when)) if when else unknown
