"""A job's script as it was saved, made runnable."""

import codecs

from spooler.model.refusal import Refusal


def clean_script(script: bytes) -> bytes:
    """Drops a byte order mark, and turns Windows or old Mac line ends into newlines.

    The first line decides, so a Unix script keeps any carriage returns in its data.
    """
    if script.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            script = script.decode("utf-16").encode()
        except UnicodeError:
            raise Refusal("the script is damaged UTF-16; save it as UTF-8") from None
    script = script.removeprefix(codecs.BOM_UTF8)
    first, newline, _ = script.partition(b"\n")
    if newline:
        return script.replace(b"\r\n", b"\n") if first.endswith(b"\r") else script
    return script if script.startswith(b"\x7fELF") else script.replace(b"\r", b"\n")


def interpreter(script: bytes) -> tuple[bytes, ...]:
    """What the kernel would put before the script's path; /bin/sh if it has no `#!` line."""
    words = script[2:4096].partition(b"\n")[0].strip().split(None, 1)
    return tuple(words) if script.startswith(b"#!") and words else (b"/bin/sh",)
