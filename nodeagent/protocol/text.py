"""Text that people typed: how a file of it is read, and the look-alikes that spoil it.

Word processors and web pages turn quotes, dashes and spaces into characters that look the same
and mean nothing to a parser. They are never turned back, since "Ann's" with a curly apostrophe
may be the true name of a folder. Where one may have been meant as syntax, the message names it.
"""

import re

QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb"
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u3000"  # For a character class, like the next.
INVISIBLES = "\u00ad\u200b\u200e\u200f\u2060\ufeff"

# Editors on Windows leave a byte order mark where files were joined, and a Ctrl-Z at the end.
_LINE_END = re.compile(r"(?:\r\r\n|\r\n?|\n)\ufeff?")
_NAMES = (
    (QUOTES, "a curly quote", "retype it as a straight one"),
    (DASHES, "a typeset dash", "retype it as a hyphen"),
    ("\u00a0\u2007\u202f", "a no-break space", "retype it as a plain one"),
    (SPACES, "a typeset space", "retype it as a plain one"),
    (INVISIBLES, "an invisible character", "delete it"),
)
# Inside a word, a quote is an apostrophe and a dash is a dash.
_LOOK_ALIKE = rf"[{SPACES}{INVISIBLES}]|(?<![^\s=,(\[{{])[{QUOTES}]|(?<!\S)[{DASHES}](?=\S)"
_ANYWHERE = re.compile(_LOOK_ALIKE)
_UNQUOTED = re.compile(rf""""[^"]*"|'[^']*'|({_LOOK_ALIKE})""")
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")


class NotText(ValueError):
    def __init__(self) -> None:
        super().__init__("it has NUL bytes, as UTF-16 and programs do; save it as UTF-8 text")


def decode(content: bytes) -> str:
    """A UTF-8 file's text, with plain newlines.

    `os.fsencode` gives back every byte, also one that is not UTF-8. That holds in any locale, since
    the spooler, the agent and a DAG's program are started with -Xutf8.
    """
    text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise NotText
    if "\r" in text or "\ufeff" in text:
        text = _LINE_END.sub("\n", text)
    return text.removesuffix("\x1a")


def printable(text: str | bytes, *, escaped: bool = False) -> str:
    """Control characters and bytes that are not UTF-8 each become a question mark.

    `escaped` writes them as Python does, for a command line, in which a newline is worth seeing.
    """
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() else ascii(each)[1:-1] if escaped else "?" for each in text
    )


def is_utf8(text: str) -> bool:
    return not _NOT_UTF8.search(text)


def look_alike(text: str) -> str:
    """The first look-alike outside straight quotes, as "a curly quote, U+201C; retype it ..."."""
    if text.isascii():
        return ""
    return next((_described(found[1]) for found in _UNQUOTED.finditer(text) if found[1]), "")


def with_look_alike(message: str, text: str) -> str:
    """Adds to a message that refuses `text` what may be its hidden cause."""
    found = _ANYWHERE.search(text)
    return f"{message} (it has {_described(found[0])})" if found else message


def _described(character: str) -> str:
    name, cure = next(row for members, *row in _NAMES if re.match(f"[{members}]", character))
    return f"{name}, U+{ord(character):04X}; {cure}"
