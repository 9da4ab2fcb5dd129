"""C's format strings, as -format and the macro functions take them."""

import math
import re

from spooler import classad
from spooler.classad import Value
from spooler.model.refusal import Refusal

_CONVERSION = re.compile(r"%%|%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(?:ll|l|h|z)?([a-zA-Z]?)")


def plain(value: Value) -> str:
    """As -autoformat prints it."""
    return value if isinstance(value, str) else classad.unparse(value, literal_backslash=True)


def formatted(form: str, value: Value) -> str | None:
    """None if the value is not of a kind that the format can print."""
    try:
        return _CONVERSION.sub(lambda match: _converted(match, value), form)
    except TypeError:
        return None


def _converted(match: re.Match[str], value: Value) -> str:
    flags, letter = match[1], match[2]
    if match[0] == "%%":
        return "%"
    if letter in ("v", "V", "r", "R"):
        text = plain(value) if letter == "v" else classad.unparse(value, literal_backslash=True)
        return f"%{flags}s" % text
    if not letter or letter not in "sdiuxXoeEfFgG":
        raise Refusal(f'"{match[0]}" is not a format; use one such as %s, %d or %.2f')
    if letter == "s" and value not in (classad.UNDEFINED, classad.ERROR):
        return f"%{flags}s" % plain(value)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError
    return f"%{flags}{letter}" % (int(value) if letter in "diuxXo" else value)
