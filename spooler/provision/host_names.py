"""Expands the ranges in host names: n[01-03,07] is n01, n02, n03 and n07."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, product

from spooler.model.refusal import Refusal

MAX_HOSTS = 10_000
_BRACKETS = re.compile(r"\[([^][]*)\]")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_SEPARATOR = re.compile(r"[,\s]+(?![^][]*\])")
_HOST = re.compile(r"(\w[\w.-]*@)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def expand(words: Iterable[str]) -> list[str]:
    """Each host once, in the order given."""
    patterns = (pattern for word in words for pattern in _SEPARATOR.split(word) if pattern)
    hosts = list(islice((host for each in patterns for host in _hosts(each)), MAX_HOSTS + 1))
    if not 0 < len(hosts) <= MAX_HOSTS:
        raise Refusal(f"name between 1 and {MAX_HOSTS:,} hosts at once")
    return list(dict.fromkeys(hosts))


def node_name(host: str) -> str:
    return host.rpartition("@")[2]


def _hosts(pattern: str) -> Iterator[str]:
    parts = _BRACKETS.split(pattern)
    choices = (
        islice(_numbers(part, pattern), MAX_HOSTS + 1) if index % 2 else [part]
        for index, part in enumerate(parts)
    )
    for host in map("".join, product(*choices)):
        if not _HOST.fullmatch(host):
            raise Refusal(f"{pattern[:80]!r} names no host; write NAME, USER@NAME or n[01-32]")
        yield host


def _numbers(ranges: str, pattern: str) -> Iterator[str]:
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise Refusal(f"{pattern[:80]!r} has a bad range; write it low to high, as n[01-32,40]")
        for number in range(int(match[1]), int(match[2] or match[1]) + 1):
            yield str(number).zfill(len(match[1]))
