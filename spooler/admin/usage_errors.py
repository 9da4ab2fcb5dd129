"""Says in our own words what typer found wrong with a command line.

Its errors have no public classes, so they are told apart by their names and attributes.
"""

import inspect
import re
from difflib import get_close_matches
from enum import EnumType
from typing import Any, get_args


def explain(error: Any) -> str:
    kind, text = type(error).__name__, str(getattr(error, "message", ""))
    if kind == "NoSuchOption":
        close = "".join(get_close_matches(error.option_name, error.possibilities or (), n=1))
        return f"there is no option {error.option_name}" + (close and f"; try {close}")
    if kind == "BadOptionUsage":
        fault = "takes no value" if "does not take" in text else "needs a value"
        return f"{error.option_name} {fault}"
    if kind == "MissingParameter":
        return f"{_name(error.param)} is missing"
    if kind == "BadParameter" and error.param and (wanted := _wanted(error)):
        return f"{_name(error.param)} takes {wanted}"
    if found := re.match(r"No such command '(.*?)'\.(?: Did you mean (.*)\?)?", text):
        return f"there is no command {found[1]}" + (f"; try {found[2]}" if found[2] else "")
    if found := re.match(r"Got unexpected extra argument\S* \((.*)\)", text):
        return f"it has no use for {found[1]}"
    if text == "Missing command.":
        return "the command is missing"
    return text.rstrip(".")  # That of a verb's own BadParameter.


def _name(parameter: Any) -> str:
    option = next((name for name in parameter.opts if name.startswith("--")), "")
    word = str(parameter.metavar or parameter.name).split()[0]
    return option or (word if parameter.required else word.strip("[].")).rstrip(".").upper()


def _wanted(error: Any) -> str:
    """From the verb's annotation. Empty for a value whose own parser words the refusal."""
    verb = inspect.unwrap(error.ctx.command.callback)
    annotation, declared = get_args(verb.__annotations__.get(error.param.name))[:2] or (None, None)
    kind = next(iter(get_args(annotation)), annotation)  # Without its `| None`.
    if declared is None or declared.parser:
        return ""
    if isinstance(kind, EnumType):
        return "one of " + ", ".join(map(str, kind))
    bounds = (("from", declared.min), ("up to", declared.max))
    limits = "".join(f" {word} {n:,.10g}" for word, n in bounds if n is not None)
    return {int: f"a whole number{limits}", float: f"a number{limits}"}.get(kind, "")
