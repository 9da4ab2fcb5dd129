"""Cuts an expression's text into tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spooler.classad.values import ERROR, ESCAPES, LARGEST_INTEGER, UNDEFINED, Scalar

MAX_LENGTH = 65_536
CONSTANTS: dict[str, Scalar] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
SYNONYMS = {"is": "=?=", "isnt": "=!="}

_ESCAPING_STRING = r'"(?:[^"\\]|\\.)*+"'
# In a submit file "C:\dir\" ends at its last quote, when nothing else follows.
_LITERAL_STRING = r'"(?:\\"(?!\s*\Z)|[^"])*+"'
_TOKEN = r"""(?sxa)
    (?P<space>    [\s\ufeff\xa0]+ | /\*.*?\*/ | //[^\n]* )
  | (?P<number>   (?:\d+(?:\.\d+)?|\.\d+) (?:[eE][-+]?\d+)? (?P<unit>[\w.]*) )
  | (?P<word>     [A-Za-z_]\w* )
  | (?P<string>   %s )
  | (?P<quoted>   '(?:[^'\\]|\\.)++' )
  | (?P<operator> =\?= | =!= | >>> | << | >> | [<>=!]= | && | \|\| | \?\s*: | (?!/\*)/
                | [-+*%%<>=!~&|^?:.,;(){}\[\]] )
  | (?P<stray>    . )
"""
_STRAYS = {
    '"': 'this string has no end; close it with "',
    "'": "this quoted name is empty or has no end; a string takes double quotes",
    "/": "this comment has no end; close it with */",
    "“": 'this is a typographic quote; write "',
    "”": 'this is a typographic quote; write "',
}


class ClassAdError(ValueError):
    """An expression that cannot be read. Columns count from 1."""

    def __init__(self, problem: str, column: int) -> None:
        super().__init__(f"column {column}: {problem}")
        self.column = column


class Token(NamedTuple):
    kind: str  # "literal", "name", "end", or the operator itself.
    value: Scalar
    column: int


def tokenize(text: str, literal_backslash: bool) -> Iterator[Token]:
    if len(text) > MAX_LENGTH:
        problem = f"an expression has at most {MAX_LENGTH:,} characters; shorten it"
        raise ClassAdError(problem, MAX_LENGTH + 1)
    pattern = _TOKEN % (_LITERAL_STRING if literal_backslash else _ESCAPING_STRING)
    for match in re.finditer(pattern, text):
        word, column = match[0], match.start() + 1
        match match.lastgroup:
            case "number":
                yield Token("literal", _read_number(word, match["unit"], column), column)
            case "string" if literal_backslash:
                yield Token("literal", word[1:-1].replace('\\"', '"'), column)
            case "string":
                yield Token("literal", _unescape(word[1:-1]), column)
            case "quoted":
                yield Token("name", _unescape(word[1:-1]), column)
            case "word" if word.lower() in CONSTANTS:
                yield Token("literal", CONSTANTS[word.lower()], column)
            case "word":
                yield Token(SYNONYMS.get(word.lower(), "name"), word, column)
            case "operator":
                yield Token("".join(word.split()), word, column)
            case "stray":
                problem = f"{word!a} has no meaning here; put text in double quotes"
                raise ClassAdError(_STRAYS.get(word, problem), column)
    yield Token("end", "", len(text) + 1)


def _read_number(word: str, unit: str, column: int) -> int | float:
    if unit:
        problem = "a number has no unit or suffix; write it out, or put text in double quotes"
        raise ClassAdError(problem, column)
    if not word.isdigit():
        return float(word)
    if word.startswith("0") and word != "0":
        raise ClassAdError("an integer cannot start with 0; leave the 0 out", column)
    if len(word) > 19 or int(word) > LARGEST_INTEGER + 1:  # One more may follow a minus sign.
        raise ClassAdError("this integer does not fit 64 bits; write it as a real", column)
    return int(word)


def _unescape(body: str) -> str:
    def meaning(match: re.Match[str]) -> str:
        if match[1]:
            codes = bytes(int(code, 8) for code in match[1].split("\\")[1:])
            return codes.decode(errors="replace")
        return ESCAPES.get(match[2], match[2])

    return re.sub(r"(?s)((?:\\(?:[0-3][0-7]{0,2}|[4-7][0-7]?))+)|\\(.)", meaning, body)
