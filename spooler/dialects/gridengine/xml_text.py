"""Writes XML in Grid Engine's layout, which clients read with line tools as well as parsers."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

# A tag with any attributes, and its text or its children. None leaves the element out.
Element: TypeAlias = tuple[str, "str | int | float | Sequence[Element] | None"]

DECLARATION = "<?xml version='1.0'?>\n"
_SCHEMAS = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas"
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})
_NOT_IN_XML = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def schema(path: str) -> str:
    return f'xmlns:xsd="{_SCHEMAS}/{path}.xsd"'


def escaped(text: str) -> str:
    return text if text.isalnum() else _NOT_IN_XML.sub("?", text).translate(_ENTITIES)


def tag(element: str, /, **attributes: str) -> str:
    return element + "".join(f' {key}="{escaped(text)}"' for key, text in attributes.items())


def render(elements: Iterable[Element], depth: int) -> str:
    indent, lines = "  " * depth, []
    for opening, content in elements:
        if content is None:
            continue
        if isinstance(content, str):
            inner = escaped(content)
        elif isinstance(content, bool):
            inner = str(content).lower()
        elif isinstance(content, int):
            inner = str(content)
        elif isinstance(content, float):
            inner = f"{content:.5f}"
        else:
            inner = f"\n{render(content, depth + 1)}{indent}"
        lines.append(f"{indent}<{opening}>{inner}</{opening.partition(' ')[0]}>\n")
    return "".join(lines)
