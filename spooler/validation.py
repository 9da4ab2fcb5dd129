"""Checks a value against a type, and says in a user's words what is wrong and where.

msgspec does the checking. Only when it refuses is the value taken apart, to find the one at fault.
"""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import inspect

from spooler.model.refusal import Refusal

T = TypeVar("T")


def convert(value: object, kind: type[T] | Any, name: str = "") -> T:
    """`name` is what the user calls the value; the keys inside it are added to that."""
    try:
        converted: T = msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        for part, part_kind, part_name in _parts(value, kind, name):
            convert(part, part_kind, part_name)
        if isinstance(error.__cause__, ValueError):  # From a struct's own `__post_init__`.
            raise Refusal(f"{name}: {error.__cause__}".removeprefix(": ")) from None
        wanted = _wanted(inspect.type_info(kind))
        raise Refusal(f"{name or 'it'} is {_shown(value)}; write {wanted}") from None
    return converted


def _parts(value: object, kind: Any, name: str) -> Iterator[tuple[object, Any, str]]:
    info, inner = inspect.type_info(kind), get_args(kind)
    if isinstance(info, inspect.UnionType) and type(None) in inner and len(inner) == 2:
        yield value, next(each for each in inner if each is not type(None)), name
    elif isinstance(info, inspect.StructType) and isinstance(value, Mapping):
        yield from _fields(value, info, f"{name}." if name else "")
    elif isinstance(info, inspect.DictType) and isinstance(value, Mapping) and inner:
        yield from ((each, inner[1], f"{name}.{key}") for key, each in value.items())
    elif isinstance(info, inspect.CollectionType) and isinstance(value, list | tuple) and inner:
        yield from ((each, inner[0], f"an item of {name}") for each in value)


def _fields(
    value: Mapping[str, object], info: inspect.StructType, prefix: str
) -> Iterator[tuple[object, Any, str]]:
    fields = {field.encode_name: field for field in msgspec.structs.fields(info.cls)}
    for key, each in value.items():
        if key in fields:
            yield each, fields[key].type, prefix + key
        elif info.forbid_unknown_fields:
            close = difflib.get_close_matches(key.lower(), fields, 1)
            cure = f"did you mean `{close[0]}`?" if close else f"choose among {', '.join(fields)}"
            raise Refusal(f"there is no key `{prefix}{key[:60]}`; {cure}")
    for key, field in fields.items():
        if field.required and key not in value:
            raise Refusal(f"`{prefix}{key}` is missing; add it")


def _wanted(info: inspect.Type) -> str:
    match info:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.Metadata():
            return _wanted(info.type)
        case inspect.UnionType():
            others = (each for each in info.types if not isinstance(each, inspect.NoneType))
            return " or ".join(map(_wanted, others))
        case inspect.IntType():
            return "a whole number" + _range(info)
        case inspect.FloatType():
            return "a number" + _range(info)
        case inspect.BoolType():
            return "true or false, with no quotes"
        case inspect.EnumType():
            return "one of " + ", ".join(str(each.value) for each in info.cls)
        case inspect.LiteralType():
            return "one of " + ", ".join(map(str, info.values))
        case inspect.CollectionType():
            return f"a list in [ ], each item {_wanted(info.item_type)}"
        case inspect.DictType() | inspect.StructType():
            return "a table of keys and values"
        case inspect.StrType(pattern=str(pattern)):
            return f"text that matches {pattern}"
    return "text in quotes"


def _range(info: inspect.IntType | inspect.FloatType) -> str:
    bounds = (("from", info.ge), ("above", info.gt), ("up to", info.le), ("below", info.lt))
    return "".join(
        f" {word} {bound if bound % 1 else int(bound):,}"
        for word, bound in bounds
        if bound is not None
    )


def _shown(value: object) -> str:
    text = f'"{value}"' if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."
