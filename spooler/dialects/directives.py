"""Finds a scheduler's directives in a script. Each dialect decides which count, and parses them."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.protocol.text import INVISIBLES, SPACES, look_alike

# Each scheduler's prefix, with the command that reads such lines.
READERS = {
    "#$": "Grid Engine's qsub (`bpspool link DIR --dialect gridengine`)",
    "#PBS": "PBS's qsub (`bpspool link DIR --dialect pbs`)",
    "#SBATCH": "Slurm's sbatch (`bpspool link DIR --dialect slurm`)",
}

_COMMAND = re.compile(rf"\n[ \t{SPACES}{INVISIBLES}]*+[^#:\s]")
_BEFORE_REMARK = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|(?!\s#).)*""")
_STARTS_WITH_OPTION = re.compile(r"\s*-")


class Directive(NamedTuple):
    line: int
    prefix: str
    text: str  # All that follows the prefix.
    indented: bool
    late: bool  # It comes after the script's first command.

    @property
    def has_option(self) -> bool:
        """Tells it from a command that was commented out, such as `#$HOME/bin/tool`."""
        return bool(_STARTS_WITH_OPTION.match(self.text))


def scan(script: bytes, prefix: str) -> Iterator[Directive]:
    """Each line on which the prefix comes first. An empty prefix finds none."""
    if not prefix or os.fsencode(prefix) not in script:
        return
    text = "\n" + os.fsdecode(script)
    command = _COMMAND.search(text)
    header = command.start() if command else len(text)
    line = counted = 0
    for found in re.finditer(rf"\n([ \t{SPACES}{INVISIBLES}]*){re.escape(prefix)}(.*)", text):
        line += text.count("\n", counted, found.end())
        counted = found.end()
        yield Directive(line, prefix, found[2], bool(found[1]), found.start() > header)


def foreign(script: bytes, own_prefix: str = "") -> Iterator[Directive]:
    """The first directive of each other scheduler."""
    for prefix in READERS:
        found = (each for each in scan(script, prefix) if each.has_option)
        if prefix != own_prefix and (first := next(found, None)):
            yield first


def ignored(directive: Directive, command: str) -> str:
    return f"{command} ignores {directive.prefix} lines; {READERS[directive.prefix]} reads them"


def without_remark(text: str) -> str:
    found = _BEFORE_REMARK.match(text)
    return found[0] if found else text


def ambiguity(text: str) -> str:
    """Why these options cannot be taken as they were typed; empty if they can."""
    found = look_alike(text)
    return found and f"the line has {found}, or put a value that needs it in straight quotes"
