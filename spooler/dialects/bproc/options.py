"""Reads a BProc command's options from its table, and answers -h and -v from the same table."""

import getopt
import re
from dataclasses import dataclass
from importlib.metadata import version

from spooler.dialects.call import Call
from spooler.model.refusal import Refusal

_STARTS_WITH_MASTER = re.compile(r"-1($|[,:])")


@dataclass(frozen=True)
class Option:
    letter: str  # Empty if it has only a long name.
    name: str
    meaning: str  # For one that is refused: what to do instead.
    value: str = ""  # What its argument is called, if it takes one.
    refused: bool = False

    @property
    def spellings(self) -> list[str]:
        return [*([f"-{self.letter}"] if self.letter else []), f"--{self.name}"]


@dataclass(frozen=True)
class CommandLine:
    options: dict[str, str]  # By long name, in the order given.
    operands: list[str]


_EVERYWHERE = (
    Option("h", "help", "print this text"),
    Option("v", "version", "print the version"),
)
_VERSION = f"(bpspool) {version('bpspool')}"


def read(call: Call, synopsis: str, table: tuple[Option, ...]) -> CommandLine | None:
    """None if all that was asked for, the help or the version, has been printed."""
    table += _EVERYWHERE
    line = _parse(call, table)
    if "help" in line.options:
        call.out(_usage(f"{call.command} {synopsis}", table))
    elif "version" in line.options:
        call.out(f"{call.command} {_VERSION}\n")
    else:
        return line
    return None


def _parse(call: Call, table: tuple[Option, ...]) -> CommandLine:
    letters = "".join(each.letter + ":" * bool(each.value) for each in table if each.letter)
    names = [each.name + "=" * bool(each.value) for each in table]
    words = [
        _STARTS_WITH_MASTER.sub(r"master\1", w, 1) if w[:2] == "-1" else w for w in call.arguments
    ]
    try:
        pairs, rest = getopt.getopt(words, letters, names)
    except getopt.GetoptError as error:
        raise Refusal(f"{error.msg}; `{call.command} -h` lists the options") from None
    by_spelling = {spelling: each for each in table for spelling in each.spellings}
    options: dict[str, str] = {}
    for spelling, value in pairs:
        option = by_spelling[spelling]
        if option.refused:
            raise Refusal(f"{spelling} is not supported; {option.meaning}")
        options.pop(option.name, None)
        options[option.name] = value
    return CommandLine(options, call.arguments[len(words) - len(rest) :])


def _usage(synopsis: str, table: tuple[Option, ...]) -> str:
    rows = [(f"{', '.join(o.spellings)} {o.value}", o.meaning) for o in table if not o.refused]
    width = max(len(left) for left, _ in rows)
    return f"Usage: {synopsis}\n" + "".join(f"  {left:{width}}  {text}\n" for left, text in rows)
