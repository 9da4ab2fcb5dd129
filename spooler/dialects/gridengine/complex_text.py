"""The table of complex(5), read and written: a row for each resource that `-l` can name."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from spooler.dialects.gridengine import resources
from spooler.dialects.gridengine.definition_text import numbered_lines
from spooler.model.refusal import Refusal
from spooler.model.resources import Consumption, Resource, read_amount
from spooler.model.site import Site
from spooler.schedule.hosts import TEXT_KINDS

_ROW = "{:19} {:10} {:9} {:5} {:11} {:10} {:8} {}\n"
_HEADINGS = [
    "#name",
    "shortcut",
    "type",
    "relop",
    "requestable",
    "consumable",
    "default",
    "urgency",
]
_NAME = re.compile(r"\w[\w.+-]{0,511}")
_NUMBER_KINDS = ("INT", "DOUBLE", "MEMORY", "TIME", "BOOL")
_RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "EXCL")
_ANSWERS = {"Y": "YES", "N": "NO", "F": "FORCED", "J": "JOB", "H": "HOST"}
_DEFAULTS = {
    resources.ValueType.STRING: "NONE",
    resources.ValueType.HOST: "NONE",
    resources.ValueType.TIME: "0:0:0",
}


def rows(site: Site) -> dict[str, Resource]:
    """Those that are built in or follow from a node's attributes, and the admin's own."""
    return {
        each.name: site.resources.get(each.name) or implied_row(each)
        for each in resources.complexes(site)
    }


def implied_row(resource: resources.Complex) -> Resource:
    is_slots = resource.use is resources.ResourceUse.SLOTS
    ways = {
        resources.ResourceUse.GPUS: Consumption.HOST,
        resources.ResourceUse.CONSUMABLE: Consumption.TASK,
    }
    return Resource(
        *(resource.name, resource.shortcut, resource.kind.value, resource.relation),
        requestable="YES" if resource.requestable else "NO",
        consumption=ways.get(resource.use, Consumption("YES" if resource.consumable else "NO")),
        default="1" if is_slots else _DEFAULTS.get(resource.kind, "0"),
        urgency="1000" if is_slots else "0",
    )


def write(table: Iterable[Resource]) -> str:
    lines = (
        _ROW.format(
            *(each.name, each.shortcut, each.kind, each.relation, each.requestable),
            *(each.consumption.value, each.default, each.urgency),
        )
        for each in table
    )
    return (
        f"{_ROW.format(*_HEADINGS)}#{'-' * 86}\n{''.join(lines)}"
        "# >#< starts a comment but comments are not saved across edits --------\n"
    )


def read(content: bytes, source: str) -> list[Resource]:
    """Raises a Refusal that names the file and the line."""
    table, taken = [], dict[str, str]()
    for place, text in numbered_lines(content, source):
        try:
            row = _row(text.split())
            for name in {row.name, row.shortcut} & taken.keys():
                raise Refusal(f'"{name}" is taken at {taken[name]}; choose another name')
        except Refusal as refusal:
            raise Refusal(f'{place}: "{" ".join(text.split())[:100]}": {refusal}') from None
        taken |= dict.fromkeys((row.name, row.shortcut), place)
        table.append(row)
    return table


def as_built_in(row: Resource) -> Resource:
    """A built-in resource keeps its meaning. Its shortcut, requestable and default may change."""
    if not (built_in := resources.BUILT_IN.get(row.name)):
        return row
    ours = implied_row(built_in)
    default = row.default if row.is_counted and row.name != "slots" else ours.default
    return replace(ours, shortcut=row.shortcut, requestable=row.requestable, default=default)


def _row(words: list[str]) -> Resource:
    if not 8 <= len(words) <= 10:  # Later releases have added two columns.
        raise Refusal(f"a row has 8 columns; write {' '.join(_HEADINGS)[1:]}")
    name, shortcut, kind, relation, requestable, consumable, default, urgency = words[:8]
    if not (_NAME.fullmatch(name) and _NAME.fullmatch(shortcut)):
        raise Refusal("that cannot be a name; use letters, digits, dots, dashes and underscores")
    row = Resource(
        name,
        shortcut,
        _one_of("type", kind, *_NUMBER_KINDS, *TEXT_KINDS),
        _one_of("relop", relation, *_RELATIONS),
        _one_of("requestable", requestable, "YES", "NO", "FORCED"),
        Consumption(_one_of("consumable", consumable, *Consumption)),
        default,
        urgency,
    )
    if row.is_exclusive and (row.kind != "BOOL" or row.consumption is Consumption.NONE):
        raise Refusal("EXCL is for a consumable BOOL; write BOOL EXCL YES YES")
    if row.kind in TEXT_KINDS and (row.is_counted or row.relation not in ("==", "!=")):
        raise Refusal("a text is neither counted nor ordered; write == and consumable NO")
    if row.is_counted and default.upper() != "NONE" and read_amount(default) is None:
        raise Refusal("the default is not an amount; write one such as 0, 2 or 1G")
    return row


def _one_of(column: str, word: str, *choices: str) -> str:
    chosen = _ANSWERS.get(word.upper(), word.upper())
    if chosen not in choices:
        raise Refusal(f'"{word}" will not do for {column}; write one of {", ".join(choices)}')
    return chosen
