"""Splits a PBS command line, and a script's directives, into options."""

import re
import shlex
from collections.abc import Iterator
from functools import cache

from nodeagent.protocol.text import printable
from spooler.dialects.directives import ambiguity, foreign, ignored, scan, without_remark
from spooler.dialects.options import Given, of_letters, parse
from spooler.model.refusal import Refusal

MAX_DIRECTIVES = 2000
_THIS_QSUB = "this is PBS's qsub, which"
_GAP_IN_LIST = re.compile(r"""("[^"]*"|'[^']*')|,\s+(?=\w)""")
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\\,|[^,])+""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\\(,)""")
_table = cache(of_letters)


def options_of(
    words: list[str], letters: str, anywhere: bool = True
) -> tuple[list[Given], list[str]]:
    """`letters` is as for getopt(3). Gives the options and the operands."""
    table = _table(letters)
    known = " ".join(f"-{option.letter}" for option in table) or "none"
    return parse(words, table, anywhere=anywhere, cure=f"its options are {known}")


def directives(
    script: bytes, prefix: str, name: str, letters: str, warnings: list[str]
) -> Iterator[Given]:
    """Those before the first command. Later ones, and another dialect's, each get a warning."""
    name = printable(name)
    for other in foreign(script, prefix):
        warnings.append(f"{name}:{other.line}: {ignored(other, _THIS_QSUB)}")
    for count, directive in enumerate(scan(script, prefix)):
        place = f"{name}:{directive.line}: "
        if count >= MAX_DIRECTIVES:
            raise Refusal(f"{place}over {MAX_DIRECTIVES} directives; join some")
        if re.match(r"\w", directive.text, re.ASCII):  # Such as #PBS_O_WORKDIR=x.
            continue
        if directive.late:
            warnings.append(f"{place}{prefix} after the first command is ignored; move it up")
        else:
            yield from _directive(without_remark(directive.text), letters, place)


def items(text: str) -> list[tuple[str, str | None]]:
    """NAME[=VALUE],... in which quotes or a backslash protect a comma."""
    pairs = (item.partition("=") for item in _ITEM.findall(text))
    return [
        (name.strip(), _QUOTED.sub(lambda m: m[m.lastindex or 0], value) if equals else None)
        for name, equals, value in pairs
    ]


def _directive(text: str, letters: str, place: str) -> Iterator[Given]:
    if cause := ambiguity(text):
        raise Refusal(place + cause)
    try:
        # In a list of variables the quotes still have commas to protect.
        if variables := re.fullmatch(r"\s*-v\s+(\w+=.*?[\"'].*?)\s*", text):
            options, operands = [Given("v", variables[1])], list[str]()
        else:
            words = shlex.split(_GAP_IN_LIST.sub(lambda found: found[1] or ",", text))
            options, operands = options_of(words, letters)
    except ValueError:
        cure = "add its partner, or put the value in the other kind of quotes"
        raise Refusal(
            f"{place}a quote is never closed, or a backslash ends the line; {cure}"
        ) from None
    except Refusal as error:
        raise Refusal(f"{place}{error}") from None
    if operands:
        raise Refusal(f'{place}"{operands[0]}" is not an option; quote a value that has a space')
    return (option._replace(place=place) for option in options)
