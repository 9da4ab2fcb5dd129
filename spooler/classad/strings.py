"""The functions that cut and compare strings, versions and delimited lists."""

import re
from typing import Any

from spooler.classad.values import UNDEFINED, wrap

DELIMITERS = ", "


def substring(text: str, offset: int, length: int | None = None) -> str:
    rest = text[offset:]
    return rest if length is None else rest[:length]


def order(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def version_order(left: str, right: str) -> int:
    """Runs of digits compare as numbers; with leading zeros they are fractions, and come first."""
    return order(_version_key(left), _version_key(right))


def _version_key(version: str) -> list[tuple[str, int, str]]:
    key = []
    for digits, other in re.findall(r"(?s)([0-9]+)|(.)", version):
        zeros = len(digits) - len(digits.lstrip("0") or "0")
        key.append(("0", -zeros or len(digits), digits) if digits else (other, 0, ""))
    return key


def split(text: str, delimiters: str = ", \t") -> tuple[str, ...]:
    """A delimiter other than a space that comes twice in a row encloses an empty item."""
    items: list[str] = []
    word, previous, separators = "", "", set(delimiters)
    for character in text:
        if character not in separators:
            word, previous = word + character, ""
        elif word:
            items.append(word)
            word, previous = "", character
        elif not character.isspace():
            items += [""] * (character == previous)
            previous = character
    return (*items, word) if word else tuple(items)


def split_user_name(name: str) -> tuple[str, str]:
    user, _, domain = name.partition("@")
    return user, domain


def split_slot_name(name: str) -> tuple[str, str]:
    return split_user_name(name) if "@" in name else ("", name)


def items_of(text: str, delimiters: str = DELIMITERS) -> list[str]:
    pieces = text.translate(dict.fromkeys(map(ord, delimiters), "\0")).split("\0")
    return [piece.strip() for piece in pieces if piece.strip()]


def numbers_of(text: str, delimiters: str = DELIMITERS) -> list[float]:
    return [
        wrap(int(item)) if item.lstrip("+-").isdigit() else float(item)
        for item in items_of(text, delimiters)
    ]


def contains(whole: bool, fold: bool, wanted: Any, text: Any, delimiters: Any = DELIMITERS) -> Any:
    """Whether the list has `wanted` as one `whole` item, or else has each of its items."""
    if wanted is UNDEFINED and text is UNDEFINED:
        return UNDEFINED
    wanted, text = ("" if part is UNDEFINED else part for part in (wanted, text))
    delimiters = DELIMITERS if delimiters is UNDEFINED else delimiters
    if {type(wanted), type(text), type(delimiters)} != {str}:
        raise ValueError(wanted)
    needed = [wanted] if whole else items_of(wanted, delimiters)
    spell = str.lower if fold else str
    return set(map(spell, needed)) <= set(map(spell, items_of(text, delimiters)))


def intersect(left: str, right: str, delimiters: str = DELIMITERS) -> bool:
    return not set(items_of(left, delimiters)).isdisjoint(items_of(right, delimiters))
