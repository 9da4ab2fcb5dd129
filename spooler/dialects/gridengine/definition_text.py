"""The layout that all of qconf's files share: a name and a value on each line."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodeagent.protocol.text import NotText, decode, is_utf8, look_alike
from spooler.model.refusal import Refusal

MAX_BYTES = 256 << 10
_WIDTH = 78  # Leaves room for " \" in 80 columns.
_UP_TO_A_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^#]|(?<=\S)#)*""")
_PIECE = re.compile(r"\S+? |\S+")
_LIST_PIECE = re.compile(r"[^, ]*[, ]|[^, ]+")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")


class DefinitionLine(NamedTuple):
    name: str
    value: str
    place: str  # FILE:LINE, for messages.


def numbered_lines(content: bytes, source: str) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, after its place."""
    for number, text in _joined(_decoded(content, source)):
        place = f"{source}:{number}"
        if _CONTROL.search(text):
            raise Refusal(f"{place}: the line holds a control character; retype it")
        if not is_utf8(text):
            raise Refusal(f"{place}: the line is not UTF-8; save the file as UTF-8")
        if found := look_alike(text):
            raise Refusal(f"{place}: the line has {found}")
        yield place, text


def read_lines(content: bytes, source: str) -> dict[str, DefinitionLine]:
    lines: dict[str, DefinitionLine] = {}
    for place, text in numbered_lines(content, source):
        name, *words = text.split()
        name = name.lower()
        if name in lines:
            raise Refusal(f'{place}: "{name}" is set at {lines[name].place} too; keep one of them')
        lines[name] = DefinitionLine(name, " ".join(words), place)
    return lines


def write_lines(fields: Iterable[tuple[str, str]], column: int, wrap: bool = True) -> str:
    """Values start at `column`, and long ones go on after a backslash."""
    rows = []
    for name, value in fields:
        row = head = f"{name} ".ljust(column)
        # A continuation reads back as a space, which would split an argument at its comma.
        pieces = _PIECE if value.startswith(("/", "$")) or "@/" in value else _LIST_PIECE
        for piece in pieces.findall(value):
            if wrap and row != head and len(row) + len(piece.rstrip()) > _WIDTH:
                rows.append(row.rstrip() + " \\")
                row = head = " " * column
            row += piece
        rows.append(row)
    return "".join(f"{row}\n" for row in rows)


def _decoded(content: bytes, source: str) -> str:
    if len(content) > MAX_BYTES:
        raise Refusal(f"{source}: a definition has at most {MAX_BYTES >> 10} kB; check the path")
    try:
        return decode(content)
    except NotText as error:
        raise Refusal(f"{source}: {error}") from None


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Each setting without its comment, and the number of the line on which it starts."""
    first, parts = 0, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        kept = _UP_TO_A_COMMENT.match(line)
        line = kept[0].strip() if kept else ""
        first = first or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if setting := " ".join(parts).strip():
                yield first, setting
            first, parts = 0, []
