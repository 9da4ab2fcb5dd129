"""Lists of hosts in Slurm's short form, such as gpu[08-10,12],login, and lists of counts."""

import re
from collections.abc import Iterable
from itertools import groupby

MAX_HOSTS = 65_536
MAX_NAME = 255
_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})", re.ASCII | re.DOTALL)
_CURE = f"write up to {MAX_HOSTS:,} hosts, such as node[1-3,7],login"


def expand(text: str) -> list[str]:
    """Raises a ValueError that says what to write."""
    if _NAME.sub("", text).strip(", \t\n"):
        raise ValueError(_CURE)
    hosts: list[str] = []
    for name in _NAME.findall(text):
        found = [""]
        for at, piece in enumerate(re.split(r"[\[\]]", name)):
            choices = _numbers(piece) if at % 2 else [piece]
            if len(hosts) + len(found) * len(choices) > MAX_HOSTS:
                raise ValueError(_CURE)
            if len(found[0]) + len(choices[0]) > MAX_NAME:
                raise ValueError(f"a host's name has at most {MAX_NAME} characters")
            found = [start + choice for start in found for choice in choices]
        hosts += found
    return hosts


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not (found and span) or len(numbers) + len(span) > MAX_HOSTS:
            raise ValueError(_CURE)
        numbers += [str(number).zfill(len(found[1])) for number in span]
    return numbers


def fold(hosts: Iterable[str]) -> str:
    """It keeps their order."""
    names = []
    for (stem, numbered), group in groupby(map(_split, hosts), lambda it: (it[0], bool(it[1]))):
        numbers = [digits for _, digits in group]
        if numbered and len(numbers) > 1:
            names.append(f"{stem}[{_runs(numbers)}]")
        else:
            names += [stem + digits for digits in numbers]
    return ",".join(names)


def in_order(hosts: Iterable[str]) -> list[str]:
    return sorted(hosts, key=lambda host: (_split(host)[0], int(_split(host)[1] or -1)))


def counts(numbers: Iterable[int]) -> str:
    """Such as 4(x2),1."""
    runs = ((number, len(list(same))) for number, same in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def _split(host: str) -> tuple[str, str]:
    found = _NUMBERED.fullmatch(host)
    return (found[1], found[2]) if found else (host, "")


def _runs(numbers: list[str]) -> str:
    runs = [[numbers[0], numbers[0]]]
    for digits in numbers[1:]:
        first, last = runs[-1]
        if digits == str(int(last) + 1).zfill(len(first)):
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
