"""Expressions, and the ads that hold them beside plain values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from spooler.classad.functions import write_value
from spooler.classad.parser import read_tree
from spooler.classad.syntax_tree import SyntaxTree, write_tree
from spooler.classad.values import UNDEFINED, Scalar, Special, wrap


class Expression:
    """Immutable; two are equal when they print the same."""

    def __init__(self, tree: SyntaxTree) -> None:
        self.tree = tree
        self.code: Callable[..., Any] | None = None  # Compiled when first evaluated.

    @functools.cached_property
    def size(self) -> int:
        return sum(1 for _ in self.tree.walk())

    @functools.cached_property
    def _text(self) -> str:
        return write_tree(self.tree)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"parse({self._text!r})"

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.tree,)


@functools.lru_cache(maxsize=1024)
def parse(text: str, *, literal_backslash: bool = False) -> Expression:
    """In submit files and on command lines a backslash is literal, except before a quote."""
    return Expression(read_tree(text, literal_backslash))


class Ad(Mapping[str, "Value | Expression"]):
    """Attributes by name, in any case. None is undefined, and a mapping is a nested ad."""

    __slots__ = ("attributes", "enclosing", "names")

    def __init__(self, attributes: Mapping[str, object] = {}, enclosing: Ad | None = None) -> None:
        self.names = {name.lower(): name for name in attributes}
        self.attributes = {key: _adopt(attributes[name]) for key, name in self.names.items()}
        self.enclosing = enclosing

    def __getitem__(self, name: str) -> Value | Expression:
        return self.attributes[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names.values())

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Ad({dict(self)!r})"

    def outermost(self) -> Ad:
        return self if self.enclosing is None else self.enclosing.outermost()


Value: TypeAlias = Scalar | tuple["Value", ...] | Ad


def _adopt(value: Any) -> Value | Expression:
    if type(value) in (str, bool, float, Special, Expression, Ad):
        return value  # type: ignore[no-any-return]
    if value is None:
        return UNDEFINED
    if isinstance(value, int):
        return wrap(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return Ad(value)
    items = tuple(map(_adopt, sorted(value) if isinstance(value, set | frozenset) else value))
    if Expression in map(type, items):
        return parse(write_value(items))
    return items  # type: ignore[return-value]
