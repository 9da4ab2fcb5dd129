"""Checks the script of `bpspool run`, and finds the words that start it."""

import codecs
import os
import shlex
import shutil
import sys
from typing import NoReturn

from nodeagent.protocol.text import printable, with_look_alike
from spooler.dialects.directives import foreign, ignored
from spooler.dialects.script_text import interpreter, missing_interpreter

SEARCHED = 256 << 10  # Bytes of a script in which directives are looked for.


def starter(script: str) -> list[bytes]:
    """The words that run it in place, whether or not it is executable."""
    path = os.fsencode(script if "/" in script else f"./{script}")
    if not os.path.exists(path):
        _cannot_run(script, with_look_alike("no such file; give the script's path", script), 127)
    if not os.path.isfile(path):
        _cannot_run(script, "not a regular file; give the script's path", 126)
    executable = os.access(path, os.X_OK)
    if not os.access(path, os.R_OK):
        return [path] if executable else _cannot_run(script, "unreadable; use chmod +r", 126)
    with open(path, "rb") as file:
        head = file.read(SEARCHED)
    if head.startswith(b"\x7fELF"):
        return [path] if executable else _cannot_run(script, "not executable; use chmod +x", 126)
    _check_line_ends(script, head)
    if cause := missing_interpreter(script, head):
        _cannot_run(script, cause, 126)
    for directive in foreign(head):
        told = f"bpspool: {script}:{directive.line}: {ignored(directive, '`bpspool run`')}"
        print(printable(told), file=sys.stderr)
    if head.startswith(b"#!"):
        return [path] if executable else [*interpreter(head), path]
    return [os.fsencode(shutil.which("bash", path=os.defpath) or "/bin/sh"), path]


def _check_line_ends(script: str, head: bytes) -> None:
    """The script runs in place, so what would trip its interpreter cannot be cleaned away."""
    marked = head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    first = head.partition(b"\n")[0]
    if marked or first.endswith(b"\r") or (b"\r" in first and b"\n" not in head):
        cause = "starts with a byte order mark (BOM)" if marked else "has CRLF or CR line ends"
        cure = f"save it as plain UTF-8 with Unix line ends (dos2unix {shlex.quote(script)})"
        _cannot_run(script, f"line 1 {cause}; {cure}", 126)


def _cannot_run(script: str, why: str, status: int) -> NoReturn:
    print(printable(f"bpspool: {script}: {why}"), file=sys.stderr)
    sys.exit(status)
