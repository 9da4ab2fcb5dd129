"""Command lines in HTCondor's style, where any long enough start of an option's name will do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spooler.dialects.options import Option
from spooler.model.refusal import Refusal

VERSION = "$CondorVersion: 23.9.6 2024-08-08 PackageID: bpspool $"


class QualifiedOption(NamedTuple):
    name: str
    values: tuple[str, ...]
    qualifier: str = ""


@dataclass
class ParsedOptions:
    options: list[QualifiedOption] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return any(given.name == name for given in self.options)

    def all(self, name: str) -> list[str]:
        return [value for given in self.options if given.name == name for value in given.values]

    def last(self, name: str) -> str | None:
        return next(reversed(self.all(name)), None)

    def number(self, name: str) -> int | None:
        text = self.last(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise Refusal(f'-{name} is "{text}"; give a whole number')
        return None if text is None else int(text)


class Shown(Exception):
    """The user asked for -help or, if there is no table, for -version."""

    def __init__(self, table: Sequence[Option] = ()) -> None:
        self.table = table

    def text(self, command: str) -> str:
        if not self.table:
            return f"{VERSION}\n$CondorPlatform: bpspool $\n"
        lines = [f"Usage: {command} [options] [operands]"]
        for option in self.table:
            meaning = f"The same as -{option.same_as}" if option.same_as else option.meaning
            lines.append(f"    {f'-{option.name} {option.values}':28} {meaning}".rstrip())
        return "\n".join(lines) + "\n"


_ALWAYS = (Option("help"), Option("version"))


def parse(arguments: Sequence[str], table: Sequence[Option]) -> ParsedOptions:
    """Of the options that a word could stand for, the first in the table wins."""
    line, words = ParsedOptions(), list(reversed(arguments))
    while words:
        word = words.pop()
        if not _is_option(word):
            line.operands.append(word)
            continue
        typed, _, qualifier = word.removeprefix("-").removeprefix("-").partition(":")
        option = _named(typed.lower(), (*table, *_ALWAYS))
        if option is None or (qualifier and not option.qualified):
            raise Refusal(f"the option {word} is unknown or not supported; -help lists the options")
        if option in _ALWAYS:
            raise Shown(table if option.name == "help" else ())
        values = [words.pop() for _ in range(min(option.least, len(words)))]
        while len(values) < option.most and words and not _is_option(words[-1]):
            values.append(words.pop())
        if len(values) < option.least:
            raise Refusal(f"-{option.name} lacks a value; give it after the option")
        line.options.append(
            QualifiedOption(option.same_as or option.name, tuple(values), qualifier)
        )
    return line


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _named(typed: str, table: Sequence[Option]) -> Option | None:
    fitting = [each for each in table if each.name.lower().startswith(typed)]
    exact = (each for each in fitting if each.name.lower() == typed)
    return next(exact, None) or next((o for o in fitting if len(typed) >= o.shortest), None)
