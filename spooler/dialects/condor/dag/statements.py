"""Reads a DAG file, however it was saved, as a list of statements."""

import codecs
import os
import re
import stat
from collections.abc import Iterator

from msgspec import Struct

from spooler.dialects.condor.dag.graph import Place
from spooler.dialects.text import printable
from spooler.model.refusal import Refusal

MAX_BYTES = 256 << 20
_TAKE_A_BLOCK = ("JOB", "NODE", "FINAL", "SUBMIT-DESCRIPTION")
_INTEGER = re.compile(r"[+-]?[0-9]{1,9}")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Statement(Struct):
    place: Place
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
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
            raise ValueError(f"it is not a plain file of at most {MAX_BYTES >> 20} MB")
        with open(path, "rb") as file:
            return decode(file.read())
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise Refusal(printable(f"cannot read {path[:200]}: {why}")) from None


def decode(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    text = content.decode(encoding, "surrogateescape")
    if "\0" in text:
        raise ValueError("it has NUL bytes; save it as UTF-8 text")
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def statements(text: str, file: str) -> list[Statement]:
    found = []
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        line = line.strip()
        if not line or line[0] == "#":
            continue
        if line[-1] == "\\" and not (line := _continued(line, lines)):
            continue
        keyword, *words = line.split()
        statement = Statement(Place(file, number), keyword.upper(), words, line)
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


def _take_block(statement: Statement, lines: Iterator[tuple[int, str]]) -> None:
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
