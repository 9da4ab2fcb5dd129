"""What each operator makes of its operands, undefined and error included."""

import math
import operator
from collections.abc import Callable
from typing import Any

from spooler.classad.values import ERROR, LARGEST_INTEGER, SMALLEST_INTEGER, UNDEFINED, wrap

# Operands are checked by exact type, since to isinstance a bool is an int.
Binary = Callable[[Any, Any], Any]
NUMBERS = frozenset({bool, int, float})
_SCALARS = NUMBERS | {str, type(ERROR)}


def truth(value: Any) -> Any:
    """True, false, undefined or error: a number counts as whether it is not zero."""
    if type(value) in NUMBERS:
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def _mismatch(left: Any, right: Any) -> Any:
    undefined = left is UNDEFINED or right is UNDEFINED
    return UNDEFINED if undefined and left is not ERROR and right is not ERROR else ERROR


def _comparison(compare: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        kind, other = type(left), type(right)
        if kind in NUMBERS and other in NUMBERS:
            return compare(left, right) if kind is other else compare(*_alike(left, right))
        if kind is str and other is str:
            return compare(left.lower(), right.lower())
        return _mismatch(left, right)

    return apply


def _alike(left: float, right: float) -> tuple[float, float]:
    real = type(left) is float or type(right) is float
    return (float(left), float(right)) if real else (left, right)


def _identical(left: Any, right: Any) -> Any:
    if type(left) is not type(right):
        return False
    return left == right if type(left) in _SCALARS else ERROR


def _different(left: Any, right: Any) -> Any:
    same = _identical(left, right)
    return ERROR if same is ERROR else not same


def _arithmetic(calculate: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if type(left) not in NUMBERS or type(right) not in NUMBERS:
            return _mismatch(left, right)
        result = calculate(left, right)
        if type(result) is int:
            return result if SMALLEST_INTEGER <= result <= LARGEST_INTEGER else wrap(result)
        return ERROR if result == math.inf else result  # HTCondor lets only -inf through.

    return apply


def _divide(left: float, right: float) -> Any:
    if type(left) is float or type(right) is float:
        return left / right if right else left * math.copysign(math.inf, right)
    if not right:
        return ERROR
    quotient = abs(left) // abs(right)
    return min(quotient, LARGEST_INTEGER) if (left < 0) == (right < 0) else -quotient


def _remainder(left: float, right: float) -> Any:
    if type(left) is float or type(right) is float or not right:
        return ERROR
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def _bitwise(calculate: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return wrap(calculate(left, right))
        return _mismatch(left, right)

    return apply


def _unary(calculate: Callable[[Any], Any], *kinds: type) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        if type(value) not in kinds:
            return _mismatch(value, value)
        result = calculate(value)
        return wrap(result) if type(result) is int else result

    return apply


UNARY = {
    "-": _unary(operator.neg, int, float),
    "+": _unary(operator.pos, int, float),
    "~": _unary(operator.invert, int),
    "!": _unary(operator.not_, *NUMBERS),
}
BINARY: dict[str, Binary] = {
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "=?=": _identical,
    "=!=": _different,
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_divide),
    "%": _arithmetic(_remainder),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda left, right: left << right % 64),
    ">>": _bitwise(lambda left, right: left >> right % 64),
    ">>>": _bitwise(lambda left, right: left % 2**64 >> right % 64),
}
