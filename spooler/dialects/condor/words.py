"""The old and the new syntax of `arguments` and `environment`."""

import re

from spooler.model.refusal import Refusal

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"\s*', re.DOTALL)
_WORD = re.compile(r"(?:[^ \t\n']|'(?:[^']|'')*+')++|(')")
_SINGLE_QUOTED = re.compile(r"'((?:[^']|'')*+)'")


def is_new(text: str) -> bool:
    return text.startswith('"')


def arguments(text: str) -> list[str]:
    if is_new(text):
        return split(unwrap(text))
    if re.search(r'(?<!\\)"', text):
        raise Refusal('it has a bare double quote; write \\", or put the whole value in quotes')
    return [word.replace('\\"', '"') for word in re.split(r"[ \t\n]+", text) if word]


def environment(text: str, delimiter: str = ";") -> dict[str, str]:
    entries = split(unwrap(text)) if is_new(text) else [e.lstrip() for e in text.split(delimiter)]
    variables = {}
    for entry in filter(None, entries):
        name, equals, value = entry.partition("=")
        if not (name and equals):
            raise Refusal(f'"{entry}" sets no variable; write NAME=VALUE')
        variables[name] = value
    return variables


def unwrap(text: str) -> str:
    """The new syntax without its double quotes, as a job's ad holds it."""
    if match := _QUOTED.fullmatch(text):
        return match[1].replace('""', '"')
    raise Refusal('its double quotes do not pair up; close the value, and write "" for one inside')


def split(text: str) -> list[str]:
    words = []
    for match in _WORD.finditer(text):
        if match[1]:
            raise Refusal("a single quote is not closed; write '' for one inside a quoted word")
        words.append(_SINGLE_QUOTED.sub(lambda part: part[1].replace("''", "'"), match[0]))
    return words


def join(words: list[str]) -> str:
    """The reverse of `split`."""
    return " ".join(
        word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'"
        for word in words
    )


def listed(text: str) -> list[str]:
    """A list with commas, such as transfer_input_files."""
    return [item.strip() for item in text.strip('"').split(",") if item.strip()]
