"""The plain values of the language, and how each is written."""

import enum
import math
from typing import Final


class Special(enum.Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    def __str__(self) -> str:
        return self.value


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR
Scalar = bool | int | float | str | Special

SMALLEST_INTEGER = -(2**63)
LARGEST_INTEGER = 2**63 - 1
ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))

_ESCAPED = {
    **{code: f"\\{code:03o}" for code in (*range(32), *range(127, 160))},
    **{ord(character): f"\\{letter}" for letter, character in ESCAPES.items()},
    ord("\\"): "\\\\",
}
_ESCAPED.update({code: f"\\302\\{code:03o}" for code in range(128, 160)})  # As UTF-8.


def quote(text: str, mark: str = '"') -> str:
    """The string literal that parses back to exactly `text`."""
    return mark + text.translate(_ESCAPED).replace(mark, "\\" + mark) + mark


def wrap(number: int) -> int:
    """Integers have 64 bits, and overflow as they do in C."""
    return (number - SMALLEST_INTEGER) % 2**64 + SMALLEST_INTEGER


def write_scalar(value: Scalar, listing: bool = False) -> str:
    """A listing is what `condor_q -long` prints: short reals, and a backslash as itself."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"' if listing else quote(value)
    if isinstance(value, float):
        return _write_real(value, listing)
    return str(value)


def _write_real(value: float, short: bool) -> str:
    if not math.isfinite(value):
        return 'real("NaN")' if math.isnan(value) else f'real("{value:G}")'
    if not short and value:
        return f"{value:.15E}"
    text = f"{value:.16G}"
    return text if "." in text or "E" in text else text + ".0"
