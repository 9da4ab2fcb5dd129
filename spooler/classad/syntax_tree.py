"""An expression's syntax tree, and the text that HTCondor prints for it."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from spooler.classad.tokens import CONSTANTS, SYNONYMS
from spooler.classad.values import UNDEFINED, Scalar, quote, write_scalar

Form = Literal[
    "literal",  # value
    "name",  # names[0]
    "group",  # (parts[0])
    "unary",  # names[0] parts[0]
    "chain",  # parts[0] names[0] parts[1] names[1] ..., all of one precedence
    "choice",  # parts[0] ? parts[1] : parts[2]
    "call",  # names[0](parts...)
    "list",  # {parts...}
    "record",  # [names[0] = parts[0]; ...]
    "select",  # parts[0].names[0]
    "index",  # parts[0][parts[1]]
]
_WORDS = {operator: word for word, operator in SYNONYMS.items()}
_RESERVED = {*CONSTANTS, *SYNONYMS}


class SyntaxTree(Struct, frozen=True):
    """A long run of `||` or `+` is one wide chain, so only real nesting adds to the depth."""

    form: Form
    parts: tuple["SyntaxTree", ...] = ()
    names: tuple[str, ...] = ()
    value: Scalar = UNDEFINED
    depth: int = 1

    def walk(self) -> Iterator["SyntaxTree"]:
        pending = [self]
        while pending:
            tree = pending.pop()
            pending += tree.parts
            yield tree


def write_name(name: str) -> str:
    plain = re.fullmatch(r"(?a)[A-Za-z_]\w*", name) and name.lower() not in _RESERVED
    return name if plain else quote(name, "'")


def write_list(items: list[str]) -> str:
    return "{ " + ",".join(items) + " }"


def write_record(names: tuple[str, ...], items: list[str]) -> str:
    pairs = zip(map(write_name, names), items, strict=True)
    return "[ " + "; ".join(f"{name} = {item}" for name, item in pairs) + " ]"


def write_tree(tree: SyntaxTree, listing: bool = False) -> str:
    parts = [write_tree(part, listing) for part in tree.parts]
    match tree.form:
        case "literal":
            return write_scalar(tree.value, listing)
        case "name":
            return write_name(tree.names[0])
        case "group":
            return f"({parts[0]})"
        case "unary":
            return f" {tree.names[0]}{parts[0]}"
        case "chain":
            operators = [name if listing else _WORDS.get(name, name) for name in tree.names]
            links = zip(operators, parts[1:], strict=True)
            return parts[0] + "".join(f" {operator} {part}" for operator, part in links)
        case "choice":
            return "{} ? {} : {}".format(*parts)
        case "call":
            return f"{write_name(tree.names[0])}({','.join(parts)})"
        case "list":
            return write_list(parts)
        case "record":
            return write_record(tree.names, parts)
        case "select":
            return f"{parts[0]}.{write_name(tree.names[0])}"
        case "index":
            return "{}[{}]".format(*parts)
