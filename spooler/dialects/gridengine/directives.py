"""Options that are written in a file: a script's `#$` lines, `.sge_request`, and `-@ FILE`."""

import os
import re
from collections.abc import Iterator

from spooler.dialects.gridengine.complaint import SYNTAX, Complaint

MAX_OPTION_TEXT = 256 << 10

_WORD = re.compile(r"""#.*|(?:"[^"]*"|'[^']*'|\\ |[^\s#])+""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\( )|["']""")
# What word processors and web pages make of the characters that options are written with.
_TYPESET = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_DASHES = "\u2010\u2011\u2013\u2014\u2212"

Line = tuple[int, list[str]]


def directive_lines(script: bytes, prefix: str) -> Iterator[Line]:
    """Each line that starts with the prefix, wherever it stands: its number and its words."""
    if not prefix:
        return
    number, counted, size = 1, 0, 0
    for found in re.finditer(b"\n" + re.escape(os.fsencode(prefix)) + b"(.*)", b"\n" + script):
        number += script.count(b"\n", counted, found.start())
        counted, size = found.start(), size + len(found[0])
        _check_size(size)
        yield number, split_words(os.fsdecode(found[1]))


def option_lines(content: bytes) -> Iterator[Line]:
    """The lines of a file that holds nothing but options."""
    _check_size(len(content))
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
        text = content.decode("utf-16", "replace")
    else:
        text = os.fsdecode(content).removeprefix("\ufeff")
    if "\0" in text:
        raise Complaint("a file of options has a NUL byte in it; save it as UTF-8 text", SYNTAX)
    for number, line in enumerate(text.removesuffix("\x1a").splitlines(), 1):
        if words := split_words(line):
            yield number, words


def split_words(line: str) -> list[str]:
    """Quotes group as in a shell, nothing is expanded, and an unquoted # starts a remark."""
    words: list[str] = []
    for word in _WORD.findall(line.translate(_TYPESET)):
        if word[0] == "#":
            break
        if word[0] in _DASHES:
            word = "-" + word[1:]
        # In a list of variables, the quotes after "=" still have commas to protect.
        if not (words[-1:] in (["-v"], ["-ac"], ["-sc"]) and word[0] not in "\"'"):
            word = _QUOTED.sub(lambda found: "".join(filter(None, found.groups())), word)
        if len(words) > 1 and words[-1].endswith(",") and not word.startswith("-"):
            words[-1] += word
        else:
            words.append(word)
    return words


def _check_size(size: int) -> None:
    if size > MAX_OPTION_TEXT:
        limit = MAX_OPTION_TEXT >> 10
        raise Complaint(f"a file has over {limit} kB of options; put data in another", SYNTAX)
