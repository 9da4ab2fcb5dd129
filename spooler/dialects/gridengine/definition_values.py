"""The kinds of value in a definition, each with its way from text to the model and back."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from spooler.dialects.durations import GRID_ENGINE, format_duration, read_duration
from spooler.model.refusal import Refusal
from spooler.model.resources import Fields
from spooler.model.script_line import ScriptLine
from spooler.model.site import ALL_HOSTS, ShellStartMode

MOST_SLOTS = 9_999_999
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


class ValueSyntax(NamedTuple):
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


def _name(text: str) -> str:
    if not _NAME.fullmatch(text) or not text.isprintable() or text.upper() == "NONE":
        raise Refusal("that cannot be a name; use letters, digits, dots, dashes and underscores")
    return text


def _group_name(text: str) -> str:
    if not text.startswith("@"):
        raise Refusal(f'a host group\'s name starts with "@"; write @{text[:40]}')
    return f"@{_name(text[1:])}"


def _shell(text: str) -> str:
    if not text.startswith("/"):
        raise Refusal('the path must start with a "/"; write one such as /bin/bash')
    return text


def _start_mode(text: str) -> ShellStartMode:
    if text.upper() == "NONE":
        return ShellStartMode.UNIX
    if text.lower() not in tuple(ShellStartMode):
        raise Refusal(f"write one of {', '.join(ShellStartMode)}")
    return ShellStartMode(text.lower())


def _values(text: str) -> Fields:
    pairs = dict(item.partition("=")[::2] for item in items(text))
    if not all(pairs) or not all(pairs.values()):
        raise Refusal("write NAME=VALUE, with commas between them")
    return tuple(pairs.items())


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
    if (seconds := read_duration(text, GRID_ENGINE)) is None or seconds >= 2**62:
        raise Refusal("that is not a time; write seconds, HOURS:MINUTES:SECONDS or INFINITY")
    return seconds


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


NAME = ValueSyntax(_name)
TEXT = ValueSyntax(str)
NUMBER = ValueSyntax(_number)
QUEUE_SLOTS = ValueSyntax(_queue_slots, lambda slots: str(MOST_SLOTS if slots is None else slots))
TRUTH = ValueSyntax(_truth, lambda truth: str(truth).upper())
ALLOCATION = ValueSyntax(_word_or_count(*_RULES))
URGENCY = ValueSyntax(_word_or_count("min", "max", "avg"))
SCRIPT = ValueSyntax(_script, lambda line: line or "NONE")
SECONDS = ValueSyntax(_seconds, lambda seconds: format_duration(seconds) if seconds else "INFINITY")
NOTICE = ValueSyntax(
    _seconds, lambda seconds: "00:00:60" if seconds == 60 else format_duration(seconds)
)
BYTES = ValueSyntax(_bytes, lambda size: str(size or "INFINITY"))
NAMES = ValueSyntax(
    lambda text: tuple(map(_name, items(text))), lambda names: " ".join(names) or "NONE", True
)
HOSTS = ValueSyntax(_hosts, _show_hosts, True)
COMMA_LIST = ValueSyntax(items, lambda entries: ",".join(entries) or "NONE", True)
GROUP_NAME = ValueSyntax(_group_name)
MEMBERS = ValueSyntax(items, lambda hosts: " ".join(hosts) or "NONE", True)
SHELL = ValueSyntax(_shell)
START_MODE = ValueSyntax(_start_mode)
VALUES = ValueSyntax(_values, lambda pairs: ",".join(map("=".join, pairs)) or "NONE", True)
