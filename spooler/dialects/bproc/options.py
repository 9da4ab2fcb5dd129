"""Reads a BProc command's options from its table, and answers -h and -v from the same table."""

import re
from dataclasses import dataclass

from nodeagent.protocol.release import VERSION
from spooler.dialects.call import Call
from spooler.dialects.options import Option, parse, usage

_STARTS_WITH_MASTER = re.compile(r"-1($|[,:])")


@dataclass(frozen=True)
class CommandLine:
    options: dict[str, str]  # By long name, in the order given.
    operands: list[str]


_EVERYWHERE = (
    Option("help", "", "print this text", letter="h"),
    Option("version", "", "print the version", letter="v"),
)
_VERSION = f"(bpspool) {VERSION}"


def read(call: Call, synopsis: str, table: tuple[Option, ...]) -> CommandLine | None:
    """None if all that was asked for, the help or the version, has been printed."""
    table += _EVERYWHERE
    line = _parse(call, table)
    if "help" in line.options:
        call.out(usage(f"{call.command} {synopsis}", table))
    elif "version" in line.options:
        call.out(f"{call.command} {_VERSION}\n")
    else:
        return line
    return None


def _parse(call: Call, table: tuple[Option, ...]) -> CommandLine:
    words = [
        _STARTS_WITH_MASTER.sub(r"master\1", w, 1) if w[:2] == "-1" else w for w in call.arguments
    ]
    given, rest = parse(words, table, anywhere=False, cure=f"`{call.command} -h` lists the options")
    options: dict[str, str] = {}
    for name, value, _ in given:
        options.pop(name, None)
        options[name] = value
    return CommandLine(options, call.arguments[len(words) - len(rest) :])
