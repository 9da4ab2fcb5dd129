"""Failures in Grid Engine's words, with the stream and exit status that its clients expect."""

import functools

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call, Command
from spooler.model.refusal import Refusal

# Grid Engine's exit statuses, by what went wrong.
SYNTAX, UNREADABLE, OUT_OF_PLACE, BAD_VALUE, NO_SCRIPT = 2, 4, 5, 7, 14


class UsageError(Exception):
    """Ends a command before it has done anything. `before` is printed ahead of its name."""

    def __init__(
        self, text: str, status: int, hint: str = "", *, named: bool = True, before: str = ""
    ) -> None:
        super().__init__(text)
        self.text, self.status, self.hint = text, status, hint
        self.named, self.before = named, before


class Rejection(Refusal):
    """A well-formed request that this cluster cannot take."""

    def __init__(self, text: str, hint: str = "") -> None:
        super().__init__(text)
        self.hint = hint


def shown(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))


def advise(call: Call, trouble: Exception) -> None:
    if isinstance(trouble, UsageError | Rejection) and trouble.hint:
        call.hint(printable(trouble.hint))


def reporting(command: Command) -> Command:
    """Prints a UsageError that escapes the command."""

    @functools.wraps(command)
    async def run(call: Call) -> int:
        try:
            return await command(call)
        except UsageError as error:
            name = f"{call.command}: " if error.named else ""
            call.err(shown(f"{error.before}{name}{error.text}\n"))
            advise(call, error)
            return error.status

    return run
