"""Reads a DAG file, however it was saved, as a list of statements."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from msgspec import Struct

from nodeagent.protocol.text import decode, printable
from spooler.dagman.graph import SourceLine
from spooler.model.refusal import Refusal

MAX_BYTES = 256 << 20
PART_BYTES = 1 << 18
_TAKE_A_BLOCK = ("JOB", "NODE", "FINAL", "SUBMIT-DESCRIPTION")
_INTEGER = re.compile(r"[+-]?[0-9]{1,9}")


class DagStatement(Struct):
    place: SourceLine
    keyword: str  # In capitals.
    words: list[str]  # Those after it.
    text: str  # The whole line.
    block: str | None = None  # The submit description that follows it.

    def after(self, words: int) -> str:
        """The text that follows so many of its words."""
        return "".join(self.text.split(None, words + 1)[words + 1 :])

    def integer(self, word: str, least: int = -(10**9), most: int = 10**9) -> int:
        if not _INTEGER.fullmatch(word):
            raise self.place.refusal(f'"{word[:40]}" is not a whole number of up to 9 digits')
        if not least <= int(word) <= most:
            raise self.place.refusal(f"{word} is out of range; write from {least} to {most:,}")
        return int(word)


def read_text(path: str) -> str:
    """With plain newlines. Raises a Refusal that names the file."""
    return "\n".join(read_lines(path))


def read_lines(path: str) -> Iterator[str]:
    """The same without their ends, and with only a part of the file in memory at a time."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
            raise ValueError(f"it is not a plain file of at most {MAX_BYTES >> 20} MB")
        with open(path, "rb") as file:
            yield from _lines(file)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise Refusal(printable(f"cannot read {path[:200]}: {why}")) from None


def _lines(file: BinaryIO) -> Iterator[str]:
    rest = b""
    while part := file.read(max(PART_BYTES, len(rest))):
        rest += part
        # A carriage return in the last two bytes may be the start of a longer line end.
        if end := rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -2) + 1:
            yield from decode(rest[:end]).split("\n")[:-1]
            rest = rest[end:]
        elif len(rest) > PART_BYTES and decode(rest).lstrip().startswith("#"):
            rest = b"#" + rest[-3:]
    yield from decode(rest).split("\n")


def statements(text: Iterable[str], file: str) -> list[DagStatement]:
    found = []
    lines = enumerate(text, 1)
    for number, line in lines:
        line = line.strip()
        if not line or line[0] == "#":
            continue
        if line[-1] == "\\" and not (line := _continued(line, lines)):
            continue
        keyword, *words = line.split()
        statement = DagStatement(SourceLine(file, number), keyword.upper(), words, line)
        if len(words) > 1 and words[1].startswith(("{", "@=")):
            _take_block(statement, lines)
        found.append(statement)
    return found


def _continued(line: str, lines: Iterator[tuple[int, str]]) -> str:
    parts = []
    while line.endswith("\\"):
        parts.append(line[:-1])
        line = next((each.strip() for _, each in lines if each.lstrip()[:1] != "#"), "")
    return "".join([*parts, line]).strip()


def _take_block(statement: DagStatement, lines: Iterator[tuple[int, str]]) -> None:
    opener = statement.words[1]
    if statement.keyword not in _TAKE_A_BLOCK or (opener[0] == "{" and opener != "{"):
        return
    closer = "}" if opener == "{" else "@" + opener[2:]
    block: list[str] = []
    for _, line in lines:
        if line.split()[:1] == [closer]:
            statement.words += line.split()[1:]
            if not any(each.lower().split()[:1] == ["queue"] for each in block):
                block.append("queue")
            statement.block = "\n".join(block) + "\n"
            return
        block.append(line)
    raise statement.place.refusal(f'the submit description has no end; close it with "{closer}"')
