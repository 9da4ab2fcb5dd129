"""The formats of squeue and sinfo: -o "%.18i %j" by letter, and -O "JobID:.18,Name" by name."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from nodeagent.protocol.text import printable
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.words import items

Row = TypeVar("Row")
WIDEST = 4096
_BY_LETTER = re.compile(r"%(\.?)(\d{0,9})(.?)((?:[^%]|%%)*)", re.DOTALL)
_BY_NAME = re.compile(r"([^:]*)(?::(\.?)(\d{0,9})(.*))?", re.DOTALL)


class Field(NamedTuple, Generic[Row]):
    letter: str
    names: str  # For -O, with spaces between them.
    heading: str
    value: Callable[[Row], object]


class Format(Generic[Row]):
    def __init__(self, start: str = "") -> None:
        self.fields: list[Field[Row]] = []
        self._layout = start.replace("%", "%%")

    @classmethod
    def by_letters(cls, text: str, table: Sequence[Field[Row]], kind: str) -> "Format[Row]":
        known = {field.letter: field for field in table if field.letter}
        text = "|".join(f"%{letter}" for letter in known) if text == "%all" else text
        made = cls(text.partition("%")[0])
        for right, width, letter, after in _BY_LETTER.findall(text):
            if letter not in known:
                cure = f"choose among {' '.join(f'%{each}' for each in known)}"
                raise SlurmError(f"Invalid {kind} format specification: {letter}", cure=cure)
            made._add(known[letter], right, int(width or 0), after.replace("%%", "%"))
        return made

    @classmethod
    def by_names(cls, text: str, table: Sequence[Field[Row]], kind: str) -> "Format[Row]":
        known = {name.lower(): field for field in table for name in field.names.split()}
        made = cls()
        for found in filter(None, map(_BY_NAME.fullmatch, filter(None, text.split(",")))):
            name, right, width, after = found.groups()
            if name.strip().lower() not in known:
                cure = f"choose among {', '.join(known)}"
                raise SlurmError(f"Invalid {kind} format specification: {name}", cure=cure)
            places = 20 if width is None else int(width or 0)
            made._add(known[name.strip().lower()], right, places, after or "")
        return made

    @property
    def heading(self) -> str:
        return self._layout % tuple(field.heading for field in self.fields) + "\n"

    def line(self, row: Row) -> str:
        return self._layout % tuple([field.value(row) for field in self.fields]) + "\n"

    def _add(self, field: Field[Row], right: str, width: int, after: str) -> None:
        width = min(width, WIDEST)
        self.fields.append(field)
        self._layout += f"%{'' if right else '-'}{width}.{width}s" if width else "%s"
        self._layout += after.replace("%", "%%")


def sort(rows: Iterable[Row], keys: str, table: Sequence[Field[Row]]) -> list[Row]:
    """By letters, each with an optional sign. Numbers inside a value count as numbers."""
    known, ordered = {field.letter: field for field in table}, list(rows)
    for key in reversed(items(keys)):
        if not (field := known.get(key.lstrip("+-#") or "?")):
            raise SlurmError(f"Invalid sort specification: {key}", cure="use the letters of -o")
        values = [_natural(str(field.value(row))) for row in ordered]
        places = sorted(range(len(values)), key=values.__getitem__, reverse=key.startswith("-"))
        ordered = [ordered[at] for at in places]
    return ordered


def or_null(text: str | bytes) -> str:
    return printable(text) or "(null)"


def _natural(text: str) -> tuple[int, list[str]]:
    pieces = re.split(r"(\d+)", text)
    is_duration = bool(re.fullmatch(r"[\d:-]+", text))  # Then more fields mean a longer time.
    return len(pieces) * is_duration, [
        each.zfill(20) if each.isdigit() else each for each in pieces
    ]
