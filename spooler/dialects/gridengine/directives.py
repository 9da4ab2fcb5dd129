"""Options that are written in a file: a script's `#$` lines, `.sge_request`, and `-@ FILE`."""

import re
from collections.abc import Iterator

from nodeagent.protocol.text import NotText, decode
from spooler.dialects.directives import ambiguity, scan
from spooler.dialects.gridengine.errors import SYNTAX, UsageError

MAX_OPTION_TEXT = 256 << 10

_WORD = re.compile(r"""#.*|(?:"[^"]*"|'[^']*'|\\ |[^\s#])+""", re.ASCII)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\( )|["']""")

Line = tuple[int, str]


def directive_lines(script: bytes, prefix: str) -> tuple[list[Line], list[int]]:
    """The lines that start with the prefix, wherever they stand, and those that indent it."""
    lines, indented, size = [], [], 0
    for directive in scan(script, prefix):
        size += len(prefix) + len(directive.text) + 1
        _check_size(size, f"line {directive.line}")
        if not directive.indented:
            lines.append((directive.line, directive.text))
        elif directive.has_option:
            indented.append(directive.line)
    return lines, indented


def option_lines(content: bytes, path: str) -> Iterator[Line]:
    """The lines of a file that holds nothing but options."""
    _check_size(len(content), path)
    try:
        return enumerate(decode(content).split("\n"), 1)
    except NotText as error:
        raise UsageError(f"{path}: {error}", SYNTAX) from None


def split_words(line: str) -> list[str]:
    """Quotes group as in a shell, nothing is expanded, and an unquoted # starts a remark."""
    words: list[str] = []
    for word in _WORD.findall(line):
        if word[0] == "#":
            break
        if cause := ambiguity(word):
            raise UsageError(f'invalid option argument "{word[:80]}"', SYNTAX, cause)
        # In a list of variables, the quotes after "=" still have commas to protect.
        if not (words[-1:] in (["-v"], ["-ac"], ["-sc"]) and word[0] not in "\"'"):
            word = _QUOTED.sub(_unquote, word)
        if len(words) > 1 and words[-1].endswith(",") and not word.startswith("-"):
            words[-1] += word
        else:
            words.append(word)
    return words


def _unquote(found: re.Match[str]) -> str:
    if found.lastindex is None:
        cure = "a quote is never closed; add its partner, or put the value in the other kind"
        raise UsageError(f"unmatched quote in {found.string[:80]}", SYNTAX, cure)
    return found[found.lastindex]


def _check_size(size: int, place: str) -> None:
    if size > MAX_OPTION_TEXT:
        limit = MAX_OPTION_TEXT >> 10
        raise UsageError(f"{place}: a file has {limit} kB of options at most; shorten them", SYNTAX)
