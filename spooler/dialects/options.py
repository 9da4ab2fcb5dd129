"""The row in which every dialect describes an option, and the parser for getopt's grammar.

Slurm's, PBS's and BProc's commands follow getopt, and `parse` reads them. Grid Engine's and
HTCondor's have long names after one dash, and several values for an option, so each has a parser of
its own over these same rows.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import NamedTuple

from spooler.model.refusal import Refusal


@dataclass(frozen=True)
class Option:
    name: str
    # As help shows them, a word for each. In brackets: optional. With dots: up to the next option.
    values: str = ""
    meaning: str = ""  # For one that is refused: what to do instead.
    _: KW_ONLY
    letter: str = ""  # For getopt. The name is the long one, unless it is this letter too.
    refused: bool = False
    same_as: str = ""
    shortest: int = 1  # The letters that must be typed, where a name may be cut short.
    qualified: bool = False  # It may be followed by a colon and more, as in -af:j.

    @property
    def least(self) -> int:
        return len(f" {self.values}".partition(" [")[0].split())

    @property
    def most(self) -> float:
        return float("inf") if "..." in self.values else len(self.values.split())


class Given(NamedTuple):
    """One use of an option."""

    name: str
    value: str
    place: str = ""  # "job.sh:3: " for a directive.


class Mistake(StrEnum):
    UNKNOWN = "there is no option {}"
    AMBIGUOUS = "{} starts the names of several options"
    NO_VALUE = "{} needs a value"
    UNWANTED_VALUE = "{} takes no value"


class BadOption(Refusal):
    def __init__(self, mistake: Mistake, spelling: str, cure: str) -> None:
        super().__init__(f"{mistake.format(spelling)}; {cure}")
        self.mistake, self.spelling = mistake, spelling


def by_name(*options: Option) -> dict[str, Option]:
    return {option.name: option for option in options}


def of_letters(letters: str) -> list[Option]:
    """The rows for an option string of getopt(3), such as "pt:W:"."""
    found = re.findall(r"(\w)(:?)", letters)
    return [Option(letter, "VALUE" * len(colon), letter=letter) for letter, colon in found]


def parse(
    words: Sequence[str], table: Sequence[Option], *, anywhere: bool, cure: str
) -> tuple[list[Given], list[str]]:
    """Gives the options and the operands. Unless `anywhere`, the first operand ends the options.

    An optional value must be joined to its option. `cure` tells a user who has mistyped an option
    where to find the right one.
    """
    rest, given, operands = deque(words), list[Given](), list[str]()
    while rest:
        word = rest.popleft()
        if word == "--":
            break
        if word == "-" or not word.startswith("-"):
            operands.append(word)
            if anywhere:
                continue
            break
        for option, spelling, value in _options_in(word, table, cure):
            if option.refused:
                raise Refusal(f"{spelling} is not supported; {option.meaning}")
            if value is None and option.least:
                if not rest:
                    raise BadOption(Mistake.NO_VALUE, spelling, cure)
                value = rest.popleft()
            given.append(Given(option.same_as or option.name, value or ""))
    return given, [*operands, *rest]


def _options_in(
    word: str, table: Sequence[Option], cure: str
) -> Iterator[tuple[Option, str, str | None]]:
    """Each with its spelling, and with its value if the word has that too."""
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        found = [each for each in table if each.name.startswith(name) and each.name != each.letter]
        found = [each for each in found if each.name == name] or found
        if len({each.same_as or each.name for each in found}) != 1:
            raise BadOption(Mistake.AMBIGUOUS if found else Mistake.UNKNOWN, f"--{name}", cure)
        if equals and not (found[0].values or found[0].refused):
            raise BadOption(Mistake.UNWANTED_VALUE, f"--{found[0].name}", cure)
        yield found[0], f"--{found[0].name}", value if equals else None
        return
    for end, letter in enumerate(word[1:], 2):
        if (option := next((each for each in table if each.letter == letter), None)) is None:
            raise BadOption(Mistake.UNKNOWN, f"-{letter}", cure)
        yield option, f"-{letter}", (word[end:] or None) if option.values else None
        if option.values:
            return


def usage(synopsis: str, table: Sequence[Option]) -> str:
    """Help in the style of GNU's commands."""
    rows = [(f"{', '.join(_spellings(o))} {o.values}", o.meaning) for o in table if not o.refused]
    width = max(len(left) for left, _ in rows)
    return f"Usage: {synopsis}\n" + "".join(f"  {left:{width}}  {text}\n" for left, text in rows)


def _spellings(option: Option) -> list[str]:
    short = [f"-{option.letter}"] if option.letter else []
    return short if option.name == option.letter else [*short, f"--{option.name}"]
