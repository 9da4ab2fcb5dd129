"""Matches regular expressions and Grid Engine's patterns, in time that the budget can foresee."""

import fnmatch
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

from spooler.classad.budget import Budget, Exhausted, weigh

_MAX_PROGRAM_BYTES = 1 << 20
_MAX_GLOB_NESTING = 32
_UNSUPPORTED = {
    r"\(\?<?[=!]": "lookahead or lookbehind",
    r"\\[1-9]": "a backreference",
    r"\(\?>": "an atomic group",
}
Test = Callable[[str], object]


def unsupported_construct(pattern: str) -> str | None:
    """Names what PCRE has and RE2 leaves out because it needs backtracking."""
    bare = re.sub(r"\\[^1-9]", "_", pattern)
    found = [name for sign, name in _UNSUPPORTED.items() if re.search(sign, bare)]
    return found[0] if found and _compile_regexp(pattern, "") is None else None


@functools.lru_cache(maxsize=128)
def _compile_regexp(pattern: str, flags: str) -> Any:
    import re2  # type: ignore[import-untyped]  # Few expressions need it, and it loads slowly.

    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MAX_PROGRAM_BYTES
    if "x" in flags:
        pattern = re.sub(r"(\\.|\[[^]]{0,200}\])|\s+|#.*", r"\1", pattern)
    modes = "".join(mode for mode in "ims" if mode in flags)
    try:
        return re2.compile(_encode(f"(?{modes}){pattern}" if modes else pattern), options)
    except re2.error:
        return None


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _regexp(budget: Budget, pattern: str, flags: str, text: str) -> tuple[Any, int]:
    """The compiled pattern, and the steps that one search of `text` takes at worst."""
    budget.spend(weigh(pattern))
    program = _compile_regexp(pattern, flags.lower())
    if program is None:
        budget.spend(1000)  # Finding that a pattern is too large takes milliseconds.
        raise ValueError(pattern)
    return program, 10 + program.programsize * (8 + weigh(text)) // 16


def search(budget: Budget, pattern: str, text: str, flags: str = "") -> bool:
    program, steps = _regexp(budget, pattern, flags, text)
    budget.spend(steps)
    return program.search(_encode(text)) is not None


def substitute(budget: Budget, pattern: str, text: str, template: str, flags: str = "") -> str:
    """Flag g replaces every match; flag f keeps the text around the matches."""
    program, steps = _regexp(budget, pattern, flags, text)
    subject, pieces, end = _encode(text), [], 0
    keep = "f" in flags.lower()
    budget.spend(steps)
    for match in itertools.islice(program.finditer(subject), None if "g" in flags.lower() else 1):
        budget.spend(steps)
        pieces.append(subject[end : match.start()] if keep else b"")
        for place, piece in enumerate(re.split(rb"\\(\d)", _encode(template))):
            pieces.append(match[int(piece)] or b"" if place % 2 else piece)
            budget.spend(1 + len(pieces[-1]) // 8)
        end = match.end()
    return b"".join([*pieces, subject[end:] if keep else b""]).decode(errors="replace")


def glob_match(budget: Budget, pattern: str, text: str) -> bool:
    budget.spend(len(pattern) + weigh(pattern) * weigh(text))
    return bool(_compile_glob(pattern.lower())(text.lower()))


@functools.lru_cache(maxsize=512)
def _compile_glob(pattern: str) -> Test:
    tokens = re.findall(r"[|&!()]|(?:\[[^]]{1,200}\]|[^|&!()\s])+", pattern)[::-1]

    def accept(token: str) -> bool:
        return tokens[-1:] == [token] and bool(tokens.pop())

    def joined(sign: str, depth: int) -> Test:
        combine, tests = any if sign == "|" else all, list[Test]()
        while not tests or accept(sign):
            tests.append(joined("&", depth) if sign == "|" else operand(depth))
        return tests[0] if len(tests) == 1 else lambda text: combine(t(text) for t in tests)

    def operand(depth: int) -> Test:
        if depth > _MAX_GLOB_NESTING:
            raise Exhausted
        if accept("!"):
            negated = operand(depth + 1)
            return lambda text: not negated(text)
        if accept("("):
            inner = joined("|", depth + 1)
            if accept(")"):
                return inner
        elif tokens and tokens[-1] not in "|&)":
            return re.compile(fnmatch.translate(tokens.pop().replace("[^", "[!"))).match
        raise ValueError(pattern)

    test = joined("|", 0) if tokens else "".__eq__
    if tokens:
        raise ValueError(pattern)
    return test
