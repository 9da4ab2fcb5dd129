"""The kinds of value in a definition, each with its way from text to the model and back."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from spooler.model.refusal import Refusal
from spooler.model.script_line import ScriptLine

MOST_SLOTS = 9_999_999
ALL_HOSTS = "@allhosts"
_RULES = ("$pe_slots", "$fill_up", "$round_robin")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NAME = re.compile(r"[^\s/:@\\*?,\[\]{}|()'\"=.][^\s/:@\\*?,\[\]{}|()'\"=]{0,511}")
_OVERRIDE = re.compile(r"\s*,\s*\[([^\[\]=\s]+)=([^\[\]]*)\]")
_PART = r"(\d{1,12}(?:\.\d+)?)"
_SIZE_UNITS = {
    "": 1,
    **{unit: 1000**power for power, unit in enumerate("kmgt", 1)},
    **{unit: 1024**power for power, unit in enumerate("KMGT", 1)},
}


class Kind(NamedTuple):
    read: Callable[[str], Any]  # Raises a Refusal.
    show: Callable[[Any], str] = str
    is_list: bool = False


def items(text: str) -> tuple[str, ...]:
    words = text.replace(",", " ").split()
    return tuple(dict.fromkeys(word for word in words if word.upper() != "NONE"))


def split_overrides(text: str) -> tuple[str, dict[str, str]]:
    """Takes `4,[node1=8]` apart into the default and the value for each host."""
    start = _OVERRIDE.search(text)
    default, rest = (text[: start.start()], text[start.start() :]) if start else (text, "")
    if default.startswith("[") or _OVERRIDE.sub("", rest):
        raise Refusal("write the default first and the hosts after it, as in 4,[node1=8]")
    return default, {host: value.strip() for host, value in _OVERRIDE.findall(rest)}


def join_overrides(default: str, overrides: dict[str, str]) -> str:
    return default + "".join(f",[{host}={value}]" for host, value in overrides.items())


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def _name(text: str) -> str:
    if not _NAME.fullmatch(text) or not text.isprintable() or text.upper() == "NONE":
        raise Refusal("that cannot be a name; use letters, digits, dots, dashes and underscores")
    return text


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise Refusal("that is not a whole number; write one such as 16")
    return int(text)


def _queue_slots(text: str) -> int | None:
    return slots if (slots := _number(text)) < MOST_SLOTS else None


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise Refusal("write TRUE or FALSE")
    return _TRUTHS[text.lower()]


def _word_or_count(*words: str) -> Callable[[str], str | int]:
    def read(text: str) -> str | int:
        if text.lower() in words:
            return text.lower()
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
            raise Refusal(f"write {', '.join(words)} or a number above 0")
        return int(text)

    return read


def _script(text: str) -> str:
    if text.upper() == "NONE":
        return ""
    ScriptLine.parse(text)
    return text


def _seconds(text: str) -> float:
    if text.upper() == "INFINITY":
        return 0
    if re.fullmatch(_PART, text):
        return float(text)
    if not (parts := re.fullmatch(f"{_PART}?:{_PART}?:{_PART}?", text)):
        raise Refusal("that is not a time; write seconds, HOURS:MINUTES:SECONDS or INFINITY")
    hours, minutes, seconds = map(float, parts.groups("0"))
    return hours * 3600 + minutes * 60 + seconds


def _bytes(text: str) -> int:
    if text.upper() == "INFINITY":
        return 0
    parts = re.fullmatch(f"{_PART}([kmgtKMGT]?)", text)
    size = int(float(parts[1]) * _SIZE_UNITS[parts[2]]) if parts else -1
    if not 0 <= size < 2**63:
        raise Refusal("that is not a size; write one such as 512M or 4G, or INFINITY")
    return size


def _hosts(text: str) -> tuple[str, ...]:
    return tuple("*" if host == ALL_HOSTS else host for host in items(text))


def _show_hosts(hosts: tuple[str, ...]) -> str:
    return " ".join(ALL_HOSTS if host == "*" else host for host in hosts) or "NONE"


NAME = Kind(_name)
TEXT = Kind(str)
NUMBER = Kind(_number)
QUEUE_SLOTS = Kind(_queue_slots, lambda slots: str(MOST_SLOTS if slots is None else slots))
TRUTH = Kind(_truth, lambda truth: str(truth).upper())
ALLOCATION = Kind(_word_or_count(*_RULES))
URGENCY = Kind(_word_or_count("min", "max", "avg"))
SCRIPT = Kind(_script, lambda line: line or "NONE")
SECONDS = Kind(_seconds, lambda seconds: clock(seconds) if seconds else "INFINITY")
NOTICE = Kind(_seconds, lambda seconds: "00:00:60" if seconds == 60 else clock(seconds))
BYTES = Kind(_bytes, lambda size: str(size or "INFINITY"))
NAMES = Kind(
    lambda text: tuple(map(_name, items(text))), lambda names: " ".join(names) or "NONE", True
)
HOSTS = Kind(_hosts, _show_hosts, True)
COMMA_LIST = Kind(items, lambda entries: ",".join(entries) or "NONE", True)
