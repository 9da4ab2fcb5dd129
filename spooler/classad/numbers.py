"""The functions that convert and calculate numbers."""

import math
import random
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from spooler.classad.operators import BINARY, NUMBERS
from spooler.classad.values import ERROR, LARGEST_INTEGER, SMALLEST_INTEGER, UNDEFINED, wrap

_LEADING_NUMBER = r"(?ia)\s*([-+]?(?:(0x[\da-f]+)|inf|nan|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))"


def to_real(value: Any) -> float:
    """As strtod does, this reads the number that a string starts with."""
    if type(value) in NUMBERS:
        return float(value)
    match = re.match(_LEADING_NUMBER, value) if type(value) is str else None
    if not match:
        raise ValueError(value)
    return float.fromhex(match[1]) if match[2] else float(match[1])


def to_integer(value: Any, rounding: Callable[[float], int] = math.trunc) -> int:
    if type(value) is int:
        return value
    real = to_real(value)
    return rounding(real) if abs(real) <= LARGEST_INTEGER else SMALLEST_INTEGER


def to_boolean(value: Any) -> Any:
    if type(value) is str:
        return {"true": True, "false": False}.get(value.lower(), UNDEFINED)
    return to_real(value) != 0


def power(base: Any, exponent: Any) -> float:
    left, right = to_real(base), to_real(exponent)
    sign = math.copysign(1, left) if right % 2 == 1 else 1
    try:
        result = math.pow(left, right)
    except (OverflowError, ValueError):
        result = math.nan if left < 0 and right % 1 else sign * math.inf
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return to_integer(result)
    return result


def quantize(value: Any, step: Any) -> Any:
    """The first entry of a list that is large enough, or else a multiple of the last."""
    real = to_real(value)
    if type(step) is tuple:
        for entry in step:
            if to_real(entry) >= real:
                return entry
        return quantize(value, step[-1]) if step else value
    size = to_real(step)
    if abs(size) < 1e-8:
        return value
    if type(value) is int and type(step) is int:
        return wrap(BINARY["/"](wrap(value + step - 1), step) * step)
    return math.ceil(real / size) * size


def draw(limit: Any = 1.0) -> Any:
    if type(limit) not in (int, float) or not limit > 0:
        return ERROR
    return random.randrange(limit) if type(limit) is int else random.random() * limit


def _defined(items: Sequence[Any]) -> list[Any]:
    numbers = [item for item in items if item is not UNDEFINED]
    if any(type(number) not in NUMBERS for number in numbers):
        raise ValueError(items)
    return numbers


def total(items: Sequence[Any]) -> Any:
    result, *others = _defined(items) or [0]
    for number in others:
        result = BINARY["+"](result, number)
    return result


def mean(items: Sequence[Any]) -> Any:
    count = len(_defined(items))
    return BINARY["/"](total(items), float(count)) if count else 0


def extreme(choose: Callable[[list[Any]], Any], items: Sequence[Any]) -> Any:
    numbers = _defined(items)
    if not numbers:
        return UNDEFINED
    return float(choose(numbers)) if float in map(type, numbers) else choose(numbers)


def interval(value: Any) -> str:
    seconds = to_integer(value)
    minutes, hours, days = abs(seconds) // 60, abs(seconds) // 3600, abs(seconds) // 86400
    text = f"{days}+{hours % 24:02}:{minutes % 60:02}:{abs(seconds) % 60:02}"
    return "-" * (seconds < 0) + (text.lstrip("0+:") or "0")


def format_time(seconds: Any, layout: str = "%c") -> str:
    return datetime.fromtimestamp(to_integer(seconds)).strftime(layout)
