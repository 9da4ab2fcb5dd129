"""Expands $(NAME), $(NAME:DEFAULT) and the functions such as $INT() and $Fn()."""

import os
import random
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from spooler import classad
from spooler.dialects.condor import printf
from spooler.model.refusal import Refusal

MAX_DEPTH = 40
MAX_STEPS = 20_000
MAX_TEXT = 1 << 20
NAME = re.compile(r"[A-Za-z0-9_.]+")
_MARKS = re.compile(r"(\$\$?[A-Za-z_]*\(|[()])")
_PATH_PARTS = re.compile(r"F[fpdnxbqawu]*")


class MacroUse(NamedTuple):
    function: str  # Empty for a plain $(NAME).
    body: tuple["str | MacroUse", ...]


class Macros:
    """`defined` and `own` have names in lower case. `own` holds what differs from proc to proc."""

    def __init__(
        self,
        defined: Mapping[str, str],
        environment: Mapping[str, str],
        directory: str,
        own: Mapping[str, str] = {},
        seed: str = "",
    ) -> None:
        self.defined, self.environment, self.directory = defined, environment, directory
        self.own, self._seed = own, seed
        self.used: set[str] = set()  # The names that were looked up, and "$random".
        self._steps = 0
        self._open: list[str] = []

    @property
    def individual(self) -> bool:
        """Whether anything so far could have expanded otherwise in the statement's next proc."""
        return bool(self.used & {*self.own, "$random"} - {"cluster", "clusterid"})

    def value(self, name: str) -> str | None:
        """None if it is not defined."""
        name = name.lower()
        self.used.add(name)
        text = self.own.get(name, self.defined.get(name))
        if text is None or "$" not in text:
            return "$" if name == "dollar" else text
        if name in self._open or len(self._open) >= MAX_DEPTH:
            raise Refusal(
                f"$({name}) leads back to itself, or over {MAX_DEPTH} deep; break the loop"
            )
        self._open.append(name)
        try:
            return self._joined(_parsed(text))
        finally:
            self._open.pop()
            self._steps *= bool(self._open)

    def expand(self, text: str) -> str:
        self._steps = 0
        return self._joined(_parsed(text)) if "$" in text else text

    def named_or_itself(self, word: str) -> str:
        value = self.value(word) if NAME.fullmatch(word) else None
        return word if value is None else value

    def evaluate(self, word: str) -> classad.Value:
        text = self.named_or_itself(word)
        try:
            return classad.evaluate(classad.parse(text, literal_backslash=True), classad.Ad())
        except classad.ClassAdError:
            return text

    def integer(self, word: str) -> int:
        value = self.evaluate(word)
        if not isinstance(value, int | float) or not abs(value) < 2**63:
            raise Refusal(f'"{self.named_or_itself(word)}" is not a number; define it as one')
        return int(value)

    def chance(self) -> random.Random:
        """A proc gets the same numbers whenever it is expanded."""
        self.used.add("$random")
        return random.Random(
            f"{self._seed} {self._open[-1:]} {self._steps}".encode(errors="ignore")
        )

    def _joined(self, parts: tuple[str | MacroUse, ...]) -> str:
        texts, size = [], 0
        for part in parts:
            texts.append(part if isinstance(part, str) else self._used(part))
            size += len(texts[-1])
            if size > MAX_TEXT or self._steps > MAX_STEPS:
                raise Refusal(f"it expands to over 1 MB or {MAX_STEPS:,} macros; shorten it")
        return "".join(texts)

    def _used(self, use: MacroUse) -> str:
        self._steps += 1
        body = self._joined(use.body)
        name, _, default = body.partition(":")
        if not use.function and NAME.fullmatch(name):
            return self.value(name) or default
        if use.function == "ENV":
            return self.environment.get(name.strip(), default if ":" in body else "UNDEFINED")
        if _PATH_PARTS.fullmatch(use.function):
            return _path_parts(self, use.function[1:], self.named_or_itself(body.strip()))
        if use.function not in _FUNCTIONS:
            return f"${use.function}({body})"
        try:
            return _FUNCTIONS[use.function](self, [word.strip() for word in body.split(",")])
        except (ValueError, IndexError):
            raise Refusal(f"${use.function}({body}) has a missing or wrong argument") from None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[str | MacroUse, ...]:
    """A bare parenthesis inside a use is opened like one, so that it takes its own partner."""
    levels: list[list[str | MacroUse]] = [[]]
    openers: list[str] = []
    for index, piece in enumerate(_MARKS.split(text)):
        if index % 2 and piece != ")" and (openers or piece != "("):
            if len(openers) >= MAX_DEPTH:
                raise Refusal(f"its macros nest over {MAX_DEPTH} deep; flatten them")
            openers.append(piece)
            levels.append([])
        elif index % 2 and openers:
            opener, body = openers.pop(), levels.pop()
            literal = opener == "(" or opener.startswith("$$")
            levels[-1] += [opener, *body, ")"] if literal else [MacroUse(opener[1:-1], tuple(body))]
        elif piece:
            levels[-1].append(piece)
    while openers:
        body = levels.pop()
        levels[-1] += [openers.pop(), *body]
    return tuple(levels[0])


def _path_parts(macros: Macros, letters: str, path: str) -> str:
    path = path.strip('"')
    if "f" in letters:
        path = os.path.join(macros.directory, path)
    folder, slash, file = path.rpartition("/")
    stem, extension = os.path.splitext(file)
    if set(letters) & set("pdnx"):
        kept = folder.split("/") if "p" in letters else folder.split("/")[-letters.count("d") :]
        path = "/".join(kept) + slash if set(letters) & set("pd") else ""
        if "b" in letters and "n" not in letters:
            path, extension = path.removesuffix("/"), extension.removeprefix(".")
        path += stem * ("n" in letters) + extension * ("x" in letters)
    if "w" in letters or "u" in letters:
        path = path.replace("/", "\\") if "w" in letters else path.replace("\\", "/")
    mark = ("'" if "a" in letters else '"') if "q" in letters else ""
    return mark + path + mark


def _printed(default: str) -> Callable[[Macros, list[str]], str]:
    def function(macros: Macros, words: list[str]) -> str:
        has_form = len(words) > 1 and "%" in words[-1] and ")" not in words[-1]
        word = ",".join(words[:-1] if has_form else words)
        value = macros.integer(word) if default == "%d" else macros.evaluate(word)
        if default == "%s" and value in (classad.UNDEFINED, classad.ERROR):
            value = macros.named_or_itself(word)
        text = printf.formatted(words[-1] if has_form else default, value)
        if text is None:
            raise ValueError
        return text

    return function


def _choices(macros: Macros, words: list[str]) -> list[str]:
    listed = macros.named_or_itself(words[0]).split(",") if len(words) == 1 else words
    return [word.strip() for word in listed]


def _choice(macros: Macros, words: list[str]) -> str:
    index, choices = macros.integer(words[0]), _choices(macros, words[1:])
    if not 0 <= index < len(choices):
        raise Refusal(f"$CHOICE() has {len(choices)} choices, so none is number {index}; add more")
    return choices[index]


def _random_integer(macros: Macros, words: list[str]) -> str:
    least, most, *step = map(macros.integer, words)
    return str(macros.chance().randrange(least, most + 1, step[0] if step else 1))


def _substring(macros: Macros, words: list[str]) -> str:
    rest = (macros.value(words[0]) or "")[macros.integer(words[1]) :]
    return rest[: macros.integer(words[2])] if len(words) > 2 else rest


def _base_name(macros: Macros, words: list[str]) -> str:
    name = _path_parts(macros, "nx", macros.named_or_itself(words[0]))
    return name.removesuffix(words[1]) if len(words) > 1 else name


_FUNCTIONS: dict[str, Callable[[Macros, list[str]], str]] = {
    "BASENAME": _base_name,
    "CHOICE": _choice,
    "DIRNAME": lambda macros, words: _path_parts(macros, "p", macros.named_or_itself(words[0])),
    "EVAL": _printed("%v"),
    "INT": _printed("%d"),
    "RANDOM_CHOICE": lambda macros, words: macros.chance().choice(_choices(macros, words)),
    "RANDOM_INTEGER": _random_integer,
    "REAL": _printed("%.16G"),
    "STRING": _printed("%s"),
    "SUBSTR": _substring,
}
