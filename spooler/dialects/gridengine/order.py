"""Gathers an order from the request files, the script's directives and the command line."""

import errno
import os
from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy

from nodeagent.protocol.text import printable
from spooler.dialects.call import MAX_FILE, Call
from spooler.dialects.directives import foreign, ignored
from spooler.dialects.gridengine import directives
from spooler.dialects.gridengine.errors import (
    NO_SCRIPT,
    OUT_OF_PLACE,
    SYNTAX,
    UNREADABLE,
    Rejection,
    UsageError,
)
from spooler.dialects.gridengine.options import ANY_COMMAND, OPTIONS, Choice, Order
from spooler.dialects.gridengine.request import Request
from spooler.dialects.script_text import clean_script
from spooler.dialects.submitter import personal_rule_file

REQUEST_FILE = b".sge_request"
MAX_OPTION_FILES = 32
_CANNOT_READ = "Unable to read script file because of error: "
_THIS_QSUB = "this is Grid Engine's qsub, which"
_MAX_HINTS = 5


class OptionReader:
    """Turns words into choices for one call, following `-@` on the way."""

    def __init__(self, call: Call, command: str = "") -> None:
        self.call = call
        self.command = command or call.command  # Whose options these are.
        self.files_read = 0

    async def command_line(self, *, mixed: bool = False) -> tuple[list[Choice], list[str]]:
        """The choices and the operands. Unless `mixed`, the first operand ends the options."""
        words = deque(self.call.arguments)
        choices, operands = await self._options(words, mixed=mixed), list[str]()
        while mixed and words and words[0] != "--":
            operands.append(words.popleft())
            choices += await self._options(words, mixed=mixed)
        if words and words[0] == "--" and not mixed:
            words.popleft()
        return choices, [*operands, *words]

    async def request_files(self) -> list[Choice]:
        name, content = self.call.state.site.request_file
        choices = await self.lines(name, directives.option_lines(content, name), "")
        for path in _request_paths(self.call):
            try:
                content = await self.call.read_file(path)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                    raise _unreadable_options(os.fsdecode(path), error) from None
                continue
            name = os.fsdecode(path)
            choices += await self.lines(name, directives.option_lines(content, name), "")
        return choices

    async def lines(self, file: str, lines: Iterable[directives.Line], lead: str) -> list[Choice]:
        """`lead` goes before an error about them, in place of the command's name."""
        choices: list[Choice] = []
        for number, line in lines:
            place = f"{file}:{number}"
            try:
                words = deque(directives.split_words(line))
                found = await self._options(words, place)
                if words:
                    cure = f'"{words[0]}" is no option; quote a value that has a space in it'
                    raise UsageError("Unknown option \n", OUT_OF_PLACE, cure)
                for choice in found:
                    choice.apply(Order())
            except UsageError as error:
                if error.named and error.status != OUT_OF_PLACE:
                    error.named, error.text = False, lead + error.text
                error.hint = f"{place}: {error.hint or 'correct this line'}"
                raise
            choices += found
        return [*choices, _HARD] if choices else []

    async def _options(
        self, words: deque[str], place: str = "", *, mixed: bool = False
    ) -> list[Choice]:
        """Takes the leading options off `words`."""
        choices: list[Choice] = []
        while words and words[0].startswith("-") and words[0] != "--":
            if mixed and words[0] == "-t":
                break
            choice = self._take(words, place)
            if choice is None:
                continue
            if choice.option.name == "-@":
                choices += (await self._option_file(choice.given[0]))[:-1]
            else:
                choices.append(choice)
        return choices

    def _take(self, words: deque[str], place: str) -> Choice | None:
        name, command = words.popleft(), self.command
        option = OPTIONS[command].get(name)
        # Files are shared by qsub, qrsh and qlogin, and each takes what it has a use for.
        of_qsub = OPTIONS["qsub"].get(name) if place and command in ("qrsh", "qlogin") else None
        known = option or of_qsub or ANY_COMMAND.get(name)
        if known is None:
            cure = f"`{command} -help` lists the options"
            raise UsageError(f'invalid option argument "{name}"', SYNTAX, cure)
        count = known.count + (name == "-binding" and _has_binding_kind(words))
        given = tuple(words.popleft() for _ in range(min(count, len(words))))
        if option is None and of_qsub is None:
            problem = f"Unknown option {' '.join((name, *given))}\n"
            raise UsageError(problem, OUT_OF_PLACE, named=command == "qsub")
        if len(given) < count:
            raise UsageError(f"{name} option must have argument", SYNTAX)
        if place and name == "-help":
            raise UsageError("-help not allowed in this context", OUT_OF_PLACE)
        if option is None:
            self.call.hint(f"{command} has no use for {name}, in {printable(place)}")
            return None
        return Choice(option, (" ".join(given),) if name == "-binding" else given, place)

    async def _option_file(self, path: str) -> list[Choice]:
        self.files_read += 1
        if self.files_read > MAX_OPTION_FILES:
            problem = f"-@ {path}: more than {MAX_OPTION_FILES} files of options; is there a loop?"
            raise UsageError(problem, SYNTAX)
        try:
            content = await self.call.read_file(os.fsencode(path))
        except OSError as error:
            raise _unreadable_options(path, error) from None
        lines = directives.option_lines(content, path)
        return await self.lines(path, lines, f"{self.command}: ")


_HARD = Choice(ANY_COMMAND["-hard"], ())  # A file's -soft reaches no further than the file.


def build(choices: Iterable[Choice], start: Request) -> Order:
    order = Order(copy(start))
    for choice in choices:
        if choice.option.name == "-clear":
            order = Order(copy(start))
        choice.apply(order)
    return order


async def gather(
    reader: OptionReader, typed: list[Choice], operands: list[str], start: Request
) -> tuple[Order, bytes | None]:
    """The whole order and its script, if it has one. Later sources beat earlier ones."""
    call = reader.call
    scripts = [] if build(typed, start).request.binary else map(os.fsencode, operands[:1])
    await call.read_ahead([*_request_paths(call), personal_rule_file(call), *scripts])
    defaults = await reader.request_files()
    order = build([*defaults, *typed], start)
    script = None
    if not order.request.binary:
        path = operands[0] if operands else None
        script = await _read_script(call, path)
        lines, indented = directives.directive_lines(script, order.prefix)
        name = printable(path or "STDIN")
        for number in indented[:_MAX_HINTS]:
            call.hint(f"{name}:{number}: an indented directive is ignored; start the line with it")
        written = await reader.lines(path or "STDIN", lines, _CANNOT_READ)
        if written:
            order = build([*defaults, *_embeddable(call, written), *typed], start)
            order.request.binary = False
        elif order.prefix == "#$":
            for other in foreign(script, order.prefix):
                call.hint(f"{name}:{other.line}: {ignored(other, _THIS_QSUB)}")
    order.request.program = operands[0] if operands else "STDIN" if script else ""
    order.request.arguments = tuple(operands[1:])
    return order, script


def _request_paths(call: Call) -> list[bytes]:
    directories = dict.fromkeys((call.home, call.directory))
    return [os.path.join(directory, REQUEST_FILE) for directory in directories]


def _embeddable(call: Call, written: list[Choice]) -> Iterator[Choice]:
    for choice in written:
        too_late = choice.option.name == "-C" or choice[:2] in _BINARY
        if too_late:
            place = printable(choice.place)
            call.hint(f"{place}: {choice.option.name} works only on the command line")
        else:
            yield choice


_BINARY = [(ANY_COMMAND["-b"], (answer,)) for answer in ("y", "yes")]


async def _read_script(call: Call, path: str | None) -> bytes:
    try:
        content = await call.read_file(None if path is None else os.fsencode(path))
    except OSError as error:
        if error.errno == errno.EISDIR:
            problem = f"{_CANNOT_READ}error reading from file {path}"
            raise UsageError(problem, UNREADABLE, "it is a directory", named=False) from None
        cure = f"a script has {MAX_FILE >> 20} MB at most; run a program with -b y"
        raise UsageError(
            f"{_CANNOT_READ}error opening {path or 'STDIN'}: {os.strerror(error.errno or 0)}",
            NO_SCRIPT,
            cure if error.errno == errno.EFBIG else "",
            named=False,
        ) from None
    if not content and path is None:
        raise UsageError(f"{_CANNOT_READ}no input read from stdin", UNREADABLE, named=False)
    if not content:
        raise Rejection("job rejected: no script in your request", f"{path} is empty")
    if content.startswith(b"\x7fELF"):
        cure = f"{path} is a compiled program; submit it with -b y"
        raise Rejection("Script length does not match declared length", cure)
    return clean_script(content)


def _has_binding_kind(words: deque[str]) -> bool:
    return bool(words) and words[0] in ("env", "pe", "set")


def _unreadable_options(path: str, error: OSError) -> UsageError:
    return UsageError(f"error opening the file of options {path}: {error.strerror}", NO_SCRIPT)
