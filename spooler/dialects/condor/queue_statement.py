"""The forms of the queue statement: a count, and items `in`, `from` or `matching` something."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.protocol.text import NotText, decode
from spooler.dialects.condor import words
from spooler.dialects.condor.files import Files
from spooler.dialects.condor.macros import Macros
from spooler.model.refusal import Refusal

_FORM = re.compile(r"(?:^|(?<=[\s,]))(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_SLICE = re.compile(r"\[\s*(-?\d{1,9})?(?::(-?\d{1,9})?(?::(\d{1,9})?)?)?\s*\](?=[\s(])\s*")
_KIND = re.compile(r"(files?|dirs?|any)(?:\s+|$|(?=[(\[]))", re.IGNORECASE)
_SEPARATOR = re.compile(r"[ \t]*,[ \t]*|[ \t]+")


class Statement(NamedTuple):
    steps: int
    variables: tuple[str, ...] = ()
    items: tuple[tuple[int, str], ...] = ((0, ""),)


async def read(text: str, following: Iterator[str], macros: Macros, files: Files) -> Statement:
    """`following` gives the next lines of the file, for a list that goes on there."""
    text = macros.expand(text).strip()
    found = _FORM.search(text)
    if found is None:
        return Statement(_count(text))
    head = text[: found.start()].replace(",", " ").split()
    variables: list[str] = []
    while head and _VARIABLE.fullmatch(head[-1]):
        variables.insert(0, head.pop().lower())
    form, rest = found[1].lower(), text[found.end() :].strip()
    kind = _KIND.match(rest) if form == "matching" else None
    rest = rest[kind.end() :] if kind else rest
    cut = _SLICE.match(rest)
    rest = rest[cut.end() :] if cut else rest
    if not rest:
        raise Refusal(f'nothing follows "{form}"; name the items')
    if rest.startswith("("):
        lines = _enclosed(rest[1:], following)
    else:
        lines = await read_lines(rest, files) if form == "from" else [rest]
    items = [line.strip() for line in lines if line.strip()]
    if form != "from":
        items = [word for line in items for word in re.split(r"[\s,]+", line) if word]
    if form == "matching":
        items = await _matches(items, kind[1][0].lower() if kind else "a", files)
    start, stop, step = (int(n) if n else None for n in (cut.groups() if cut else (None,) * 3))
    chosen = tuple(enumerate(items))[start : stop : step or None]
    return Statement(_count(" ".join(head)), tuple(variables or ["item"]), chosen)


def fields(item: str, count: int) -> list[str]:
    """An item's value for each variable. The last takes all that is left."""
    if count < 2:
        return [item] * count
    parts = item.split("\x1f", count - 1) if "\x1f" in item else _SEPARATOR.split(item, count - 1)
    return parts + [""] * (count - len(parts))


async def read_lines(source: str, files: Files) -> list[str]:
    """Those of a file or, if a bar ends the source, of a command's output."""
    try:
        if not source.endswith("|"):
            content = await files.read(os.fsencode("/dev/stdin" if source == "-" else source))
            return lines_of(content, source)
        argv = words.split(source[:-1].replace('"', "'"))
        status, content = await files.output([os.fsencode(word) for word in argv or [""]])
    except OSError as error:
        raise Refusal(f"cannot read {source}: {error.strerror}; check the name") from None
    if status:
        raise Refusal(f'"{source[:-1].strip()}" ended with status {status}; try it by hand')
    return lines_of(content, source)


def lines_of(content: bytes, source: str) -> list[str]:
    try:
        return decode(content).split("\n")
    except NotText as error:
        raise Refusal(f"{source}: {error}") from None


def _count(text: str) -> int:
    count = Macros({}, {}, "").evaluate(text or "1")
    if type(count) is not int or count < 0:
        raise Refusal(f'"{text}" is not a number of jobs; write queue N, or queue NAME in (a, b)')
    return count


def _enclosed(first: str, following: Iterator[str]) -> list[str]:
    if first.endswith(")"):
        return [first[:-1]]
    lines = [first]
    for line in map(str.strip, following):
        if line.startswith(")"):
            return lines
        if not line.startswith("#"):
            lines.append(line)
    raise Refusal('the list of items is not closed; end it with ")" on a line of its own')


async def _matches(patterns: list[str], kind: str, files: Files) -> list[str]:
    found: list[bytes] = []
    for pattern in patterns:
        try:
            found += await files.matches(os.fsencode(pattern))
        except OSError as error:
            raise Refusal(f"cannot list {pattern}: {error.strerror}; narrow the pattern") from None
    kept = (path for path in found if kind == "a" or path.endswith(b"/") == (kind == "d"))
    return list(dict.fromkeys(os.fsdecode(path) for path in kept))
