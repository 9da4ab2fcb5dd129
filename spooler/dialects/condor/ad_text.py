"""Prints ads for -long, -json, -autoformat and -format, which every listing command takes."""

import json
import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler import classad
from spooler.classad import Ad, Expression, Value
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.columns import fitted
from spooler.dialects.condor import printf
from spooler.dialects.condor.options import ParsedOptions
from spooler.dialects.options import Option
from spooler.dialects.text import printable_lines
from spooler.model.refusal import Refusal

OPTIONS = (
    Option("long", "", "Print whole ads"),
    Option("json", "", "Print whole ads in JSON", shortest=2),
    Option("attributes", "VALUE", "Print only these attributes of them", shortest=2),
    Option(
        "autoformat",
        "VALUE...",
        "Print expressions; add any of :jlhVr,tng",
        shortest=5,
        qualified=True,
    ),
    Option("af", "VALUE...", shortest=2, same_as="autoformat", qualified=True),
    Option("format", "VALUE VALUE", "Print an expression with a printf format"),
    Option("constraint", "VALUE", "Take only what meets this expression"),
    Option("wide", "", "Cut no line short (none ever is)", qualified=True),
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"'}


class Projection(NamedTuple):
    text: str
    expression: Expression
    form: str | None = None


def expression(text: str) -> Expression:
    try:
        return classad.parse(text, literal_backslash=True)
    except classad.ClassAdError as error:
        raise Refusal(f'"{text[:80]}" is not an expression: {error}') from None


def long_form(ad: Ad, names: Iterable[str] | None = None) -> str:
    ordered = sorted(ad if names is None else names, key=str.lower)
    values = ((name, ad[name]) for name in ordered)
    return "".join(
        _plain_line(name, value) if isinstance(value, str | int) else f"{name} = {_raw(value)}\n"
        for name, value in values
    )


@lru_cache(maxsize=1024, typed=True)
def _plain_line(name: str, value: str | int) -> str:
    """Every job that starts gets its ad as a file, and most lines are those of the last."""
    return f"{name} = {_raw(value)}\n"


def is_wanted(line: ParsedOptions) -> bool:
    return any(name in line for name in ("long", "json", "autoformat", "format"))


async def write(call: Call, line: ParsedOptions, ads: Iterable[Ad | None]) -> None:
    """None stands for an ad that was passed over, so that a long search also lets others run."""
    columns, style = _columns(line)
    rows: list[list[str]] = []
    count = 0
    async for part in pacing.slices(call, ads, pacing.PARAGRAPHS):
        for ad in (ad for ad in part if ad is not None):
            if not columns:
                call.out(_whole(line, ad, count))
            elif "h" in style:
                rows.append(_cells(ad, columns, style, call.state.now))
            else:
                call.out(_row(_cells(ad, columns, style, call.state.now), columns, style))
            count += 1
    if "h" in style:
        await pacing.write(call, _table(rows, columns, style), pacing.LINES)
    if count and "json" in line and not columns:
        call.out("]\n")


def _columns(line: ParsedOptions) -> tuple[list[Projection], str]:
    columns, style = [], ""
    for given in line.options:
        if given.name == "format":
            form = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), given.values[0])
            printf.formatted(form, 0)
            columns.append(Projection(given.values[1], expression(given.values[1]), form))
        elif given.name == "autoformat":
            style += given.qualifier
            columns += [Projection(text, expression(text)) for text in given.values]
    if unknown := set(style) - set("jlhVr,tng"):
        raise Refusal(f"-autoformat has no style {min(unknown)}; choose among jlhVr,tng")
    if "j" in style:
        columns.insert(0, Projection(" ID", classad.parse('strcat(ClusterId, ".", ProcId)')))
    return columns, style


def _cells(ad: Ad, columns: list[Projection], style: str, now: float) -> list[str]:
    cells = []
    for column in columns:
        value = classad.evaluate(column.expression, ad, now=now)
        if isinstance(value, str):
            value = printable_lines(value)
        if column.form is not None:
            if value is classad.ERROR and column.text in ad:
                value = _raw(ad[column.text])
            cells.append(printf.formatted(column.form, value) or "")
        elif column.text == " ID":
            cluster, _, proc = str(value).partition(".")
            label = f"{cluster:>4}.{proc:3}" if "h" in style else str(value)
            cells.append(f"ID = {value}" if "l" in style else label)
        else:
            text = _raw(value) if "V" in style else printf.plain(value)
            if "r" in style:
                absent = classad.UNDEFINED if column.text.isidentifier() else column.expression
                text = _raw(ad.get(column.text, absent))
            cells.append(f"{column.text} = {text}" if "l" in style else text)
    return cells


def _row(cells: list[str], columns: list[Projection], style: str) -> str:
    if all(column.form is not None for column in columns):
        return "".join(cells)
    gap = "\t" if "t" in style else "" if "g" in style else " "
    between = "," * ("," in style) + "\n" * ("n" in style) + gap
    return "\n" * ("g" in style) + between.join(cells) + "\n"


def _table(rows: list[list[str]], columns: list[Projection], style: str) -> Iterable[str]:
    rows = [[column.text for column in columns], *rows]
    lines = zip(fitted(rows), rows, strict=True)
    return (_row([*padded[:-1], row[-1]], columns, style) for padded, row in lines)


def _whole(line: ParsedOptions, ad: Ad, count: int) -> str:
    chosen = set(re.split(r"[\s,]+", " ".join(line.all("attributes")).lower())) - {""}
    names = sorted((name for name in ad if name.lower() in chosen or not chosen), key=str.lower)
    if "json" not in line:
        return long_form(ad, names) + "\n"
    text = json.dumps({name: _json(ad[name]) for name in names}, indent=2)
    return (
        (",\n" if count else "[\n") + re.sub(r'"/Expr\((.*)\)/"', r'"\\/Expr(\1)\\/"', text) + "\n"
    )


def _json(value: Value | Expression) -> object:
    if isinstance(value, Expression) and not classad.references(value):
        value = classad.evaluate(value, Ad())
    if isinstance(value, tuple):
        return list(map(_json, value))
    if isinstance(value, Ad):
        return {name: _json(each) for name, each in value.items()}
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None if value is classad.UNDEFINED else f"/Expr({_raw(value)})/"


def _raw(value: Value | Expression) -> str:
    return printable(classad.unparse(value, literal_backslash=True))
