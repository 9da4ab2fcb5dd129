"""`bpspool run`: checks the script, and then becomes the small C client, which does the waiting."""

import codecs
import os
import select
import shlex
import shutil
import stat
import sys
from typing import Annotated, NoReturn

import msgspec
import typer

from nodeagent.protocol.rule_file import RuleError, make_rule
from spooler.admin.session import undo_python
from spooler.connection import Connection
from spooler.dialects.script_text import interpreter
from spooler.dialects.text import printable
from spooler.home import CLIENT, Home
from spooler.model.job import Placement
from spooler.model.refusal import Refusal
from spooler.model.requests import RunOptions

Patterns = list[str] | None


def run(
    command: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...")],
    slots: Annotated[int, typer.Option(min=1, max=10**6, help="CPUs, on any nodes.")] = 1,
    placement: Annotated[Placement | None, typer.Option(help="Where the script runs.")] = None,
    stay: Annotated[Patterns, typer.Option(metavar="PATTERN", help="Keep it here.")] = None,
    move: Annotated[Patterns, typer.Option(metavar="PATTERN", help="Send it to a node.")] = None,
) -> None:
    """Run a script here, with its heavy programs on compute nodes."""
    try:
        rules = [make_rule(pattern, True, "--move") for pattern in move or ()]
        rules += [make_rule(pattern, False, "--stay") for pattern in stay or ()]
    except RuleError as error:
        raise Refusal(str(error)) from None
    script, *arguments = command
    argv = [*_starter(script), *map(os.fsencode, arguments)]
    options = RunOptions(slots, placement, tuple(rules), Home.find().private, *_input())
    Connection().start_if_private()
    prefix = [b"bpspool-run", msgspec.json.encode(options), os.fsencode(os.path.basename(script))]
    os.execve(CLIENT, prefix + argv, undo_python())


def _input() -> tuple[bool, int | None]:
    """Whether an attempt can use it up, and else where a second one must start in it."""
    try:
        mode = os.fstat(0).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            return False, os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
    except OSError:
        return False, None
    watch = select.poll()
    watch.register(0, select.POLLIN)
    return watch.poll(0) != [(0, select.POLLHUP)], None  # That is a pipe that has ended, empty.


def _starter(script: str) -> list[bytes]:
    """The words that run it in place, whether or not it is executable."""
    if "/" not in script and not os.path.isfile(script) and shutil.which(script):
        return [os.fsencode(script)]
    path = os.fsencode(script if "/" in script else f"./{script}")
    if not os.path.exists(path):
        _cannot_run(script, "no such file; give the script's path", 127)
    if not os.path.isfile(path):
        _cannot_run(script, "not a regular file; give the script's path", 126)
    executable = os.access(path, os.X_OK)
    if not os.access(path, os.R_OK):
        return [path] if executable else _cannot_run(script, "unreadable; use chmod +r", 126)
    with open(path, "rb") as file:
        head = file.read(4096)
    if head.startswith(b"\x7fELF"):
        return [path] if executable else _cannot_run(script, "not executable; use chmod +x", 126)
    _check_encoding(script, head)
    if head.startswith(b"#!"):
        return [path] if executable else [*interpreter(head), path]
    return [os.fsencode(shutil.which("bash", path=os.defpath) or "/bin/sh"), path]


def _check_encoding(script: str, head: bytes) -> None:
    marked = head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    first = head.partition(b"\n")[0]
    if marked or first.endswith(b"\r") or (b"\r" in first and b"\n" not in head):
        cause = "starts with a byte order mark (BOM)" if marked else "has CRLF or CR line ends"
        cure = f"save it as plain UTF-8 with Unix line ends (dos2unix {shlex.quote(script)})"
        _cannot_run(script, f"line 1 {cause}; {cure}", 126)


def _cannot_run(script: str, why: str, status: int) -> NoReturn:
    print(printable(f"bpspool: {script}: {why}"), file=sys.stderr)
    raise typer.Exit(status)
