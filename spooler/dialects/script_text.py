"""A job's script as it was saved, made runnable. It stays bytes, since it may carry data."""

import codecs
import os
import shlex

from nodeagent.protocol.text import NotText
from spooler.model.refusal import Refusal

_LANGUAGES = {".py": "python3", ".r": "Rscript", ".pl": "perl", ".rb": "ruby", ".jl": "julia"}


def clean_script(script: bytes) -> bytes:
    """Drops a byte order mark, and turns Windows or old Mac line ends into newlines.

    The first line decides, so a Unix script keeps any carriage returns in its data.
    """
    if script.startswith(b"\x7fELF"):
        return script
    script = script.removeprefix(codecs.BOM_UTF8)
    first, newline, _ = script.partition(b"\n")
    if b"\0" in first:
        raise Refusal(f"the script is not text: {NotText()}")
    if newline:
        return script.replace(b"\r\n", b"\n") if first.endswith(b"\r") else script
    return script.replace(b"\r", b"\n")


def interpreter(script: bytes) -> tuple[bytes, ...]:
    """What the kernel would put before the script's path; /bin/sh if it has no `#!` line."""
    words = script[2:4096].partition(b"\n")[0].strip().split(None, 1)
    return tuple(words) if script.startswith(b"#!") and words else (b"/bin/sh",)


def language_of(path: str) -> str:
    """The interpreter that a file's name calls for; empty if a shell may be meant."""
    return _LANGUAGES.get(os.path.splitext(path)[1].lower(), "")


def missing_interpreter(path: str, start: bytes) -> str:
    """The cause and the cure, if a file in another language has no `#!` line. Else empty."""
    language = language_of(path)
    if not language or not start or start.startswith((b"#!", b"\x7fELF")):
        return ""
    return (
        f"it has no #! line, and is no shell script; make `#!/usr/bin/env {language}` its "
        f"first line, or have the job run `{language} {shlex.quote(path)}`"
    )
