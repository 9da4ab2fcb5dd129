"""The command lines of the status and admin commands: a table of flags, and its usage text."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call, Command
from spooler.dialects.gridengine.errors import Rejection, UsageError, reporting
from spooler.dialects.options import Option, by_name

Flags = Mapping[str, Option]
HELP = by_name(Option("-help", "", "print this help"))


def failure(text: str, hint: str = "") -> UsageError:
    return UsageError(text, 1, hint, named=False)


def usage(command: str, flags: Flags) -> str:
    rows = (
        f"        {f'[{name} {flag.values}'.rstrip() + ']':<33} {flag.meaning}\n"
        for name, flag in {**flags, **HELP}.items()
    )
    return f"SGE 8.1.9\nusage: {command} [options]\n{''.join(rows)}"


def misuse(command: str, flags: Flags, text: str) -> UsageError:
    return UsageError(text, 1, named=False, before=usage(command, flags))


def parse(command: str, flags: Flags, words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag in order, with its arguments."""
    at = 0
    while at < len(words):
        name, at = words[at], at + 1
        if name not in flags:
            raise misuse(command, flags, f'invalid option argument "{name}"')
        flag, start = flags[name], at
        while at < min(len(words), start + flag.most) and not words[at].startswith("-"):
            at += 1
        if at - start < flag.least:
            cure = f"write {command} {name} {flag.values}"
            raise failure(f"{name} option must have argument", cure)
        yield name, list(words[start:at])


def gather(command: str, flags: Flags, words: Sequence[str]) -> dict[str, list[str]]:
    """The arguments of each flag, where the order of flags does not matter."""
    given: dict[str, list[str]] = {}
    for name, arguments in parse(command, flags, words):
        given.setdefault(name, []).extend(arguments)
    return given


def listed(arguments: Sequence[str]) -> list[str]:
    return [item for argument in arguments for item in argument.replace(",", " ").split()]


def with_help(flags: Flags) -> Callable[[Command], Command]:
    """Makes a command answer -help, and print its failures."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        async def run(call: Call) -> int:
            if "-help" in call.arguments or "--help" in call.arguments:
                call.out(usage(call.command, flags))
                return 0
            try:
                return await command(call)
            except Rejection as rejection:  # Grid Engine takes it for a request that nothing meets.
                call.hint(printable(f"{rejection}; {rejection.hint}".removesuffix("; ")))
                return 1

        return reporting(run)

    return decorate
