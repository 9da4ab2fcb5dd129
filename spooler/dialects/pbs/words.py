"""Splits a PBS command line, and a script's directives, into options."""

import getopt
import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from spooler.dialects.text import printable
from spooler.model.refusal import Refusal

MAX_DIRECTIVES = 2000
_TYPESET = str.maketrans("\u201c\u201d\u2018\u2019\u2013\u2014\u00a0", "\"\"''-- ")
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\\,|[^,])+""")
_BEFORE_REMARK = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|(?!\s#).)*""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\(,)""")


class Option(NamedTuple):
    letter: str
    value: str
    place: str = ""  # "job.sh:3: " for a directive.


def options_of(
    words: list[str], letters: str, anywhere: bool = True
) -> tuple[list[Option], list[str]]:
    """`letters` is as for getopt(3). Gives the options and the operands."""
    try:
        pairs, operands = (getopt.gnu_getopt if anywhere else getopt.getopt)(words, letters)
    except getopt.GetoptError as error:
        known = " ".join(f"-{letter}" for letter in letters.replace(":", ""))
        raise Refusal(f"{error.msg}; its options are {known or 'none'}") from None
    return [Option(flag[1], value) for flag, value in pairs], operands


def directives(
    script: bytes, prefix: str, name: str, letters: str, warnings: list[str]
) -> Iterator[Option]:
    """Those before the first command. Later ones, and another dialect's, each get a warning."""
    first_command = re.search(rb"(?m)^[ \t]*[^#:\s]", script)
    end = first_command.start() if first_command else len(script)
    other = re.search(rb"(?m)^(#\$|#SBATCH)[ \t]*-", script)
    if other and other[1].decode() != prefix:
        warnings.append(
            f"{_place(script, other, name)}{other[1].decode()} lines are another scheduler's, "
            "and are ignored; for #$, run `bpspool link DIR --dialect gridengine`"
        )
    lines = re.finditer(rb"(?m)^[ \t]*%s(?!\w)(.*)" % re.escape(os.fsencode(prefix)), script)
    for count, line in enumerate(lines if prefix else ()):
        place = _place(script, line, name)
        if count >= MAX_DIRECTIVES:
            raise Refusal(f"{place}over {MAX_DIRECTIVES} directives; join some")
        if line.start() > end:
            warnings.append(f"{place}{prefix} after the first command is ignored; move it up")
        else:
            yield from _directive(os.fsdecode(line[1]), letters, place)


def items(text: str) -> list[tuple[str, str | None]]:
    """NAME[=VALUE],... in which quotes or a backslash protect a comma."""
    pairs = (item.partition("=") for item in _ITEM.findall(text))
    return [
        (name.strip(), _QUOTED.sub(lambda m: m[m.lastindex or 0], value) if equals else None)
        for name, equals, value in pairs
    ]


def _directive(text: str, letters: str, place: str) -> Iterator[Option]:
    text = _BEFORE_REMARK.findall(text.translate(_TYPESET))[0]
    try:
        # In a list of variables the quotes still have commas to protect.
        if variables := re.fullmatch(r"\s*-v\s+(\w+=.*?[\"'].*?)\s*", text):
            options, operands = [Option("v", variables[1])], list[str]()
        else:
            words = shlex.split(re.sub(r",\s+(?=\w)", ",", text))
            options, operands = options_of(words, letters)
    except (ValueError, Refusal) as error:
        raise Refusal(f"{place}{error}") from None
    if operands:
        raise Refusal(f'{place}"{operands[0]}" is not an option; quote a value that has a space')
    return (option._replace(place=place) for option in options)


def _place(script: bytes, found: re.Match[bytes], name: str) -> str:
    line = script.count(b"\n", 0, found.start()) + 1
    return f"{printable(name)}:{line}: "
