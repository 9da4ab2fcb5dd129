"""What an admin says of a machine, so that it can be matched and claimed with no agent on it."""

import re
from collections.abc import Mapping
from math import isfinite

from nodeagent.protocol.messages import Machine
from spooler.model.refusal import Refusal

Value = bool | int | float | str | tuple[str, ...]
Description = tuple[tuple[str, Value], ...]

MOST_ATTRIBUTES = 256
LONGEST_VALUE = 4096
_NAME = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
# An agent's own figures replace these, once one has joined.
_AMOUNTS = {"cpus": range(1, 10**5 + 1), "memory": range(2**40), "gpus": range(4097)}
_HARDWARE = {*_AMOUNTS, "arch"}
_NOT_HERE = {
    **dict.fromkeys(("name", "machine", "loadavg"), "the spooler sets it, so leave it out"),
    **dict.fromkeys(("requirements", "rank", "pools"), "set it in bpspool.toml, under [policy]"),
    "slots": "give Cpus",
}


def checked(attributes: Mapping[str, Value]) -> Description:
    if len(attributes) > MOST_ATTRIBUTES:
        raise Refusal(f"a machine has at most {MOST_ATTRIBUTES} attributes; give fewer")
    seen = set()
    for name, value in attributes.items():
        key = name.lower()
        if not _NAME.fullmatch(name):
            raise Refusal(f"{name[:80]!r} cannot name an attribute; use letters, digits and _")
        if key in seen:
            raise Refusal(f"{name} is given twice, as case does not count; keep one")
        seen.add(key)
        if key in _NOT_HERE:
            raise Refusal(f"{name} cannot be described; {_NOT_HERE[key]}")
        if (span := _AMOUNTS.get(key)) and not (type(value) is int and value in span):
            raise Refusal(
                f"{name} is {value!r:.80}; write a whole number from {span[0]} to {span[-1]}"
            )
        if key == "arch" and not isinstance(value, str):
            raise Refusal(f"{name} is {value!r:.80}; write what `uname -m` prints, such as x86_64")
        if isinstance(value, int | float) and not (isfinite(value) and abs(value) < 2**63):
            raise Refusal(f"{name} is {value}; write a number below 2^63")
        text = "".join(value) if isinstance(value, str | tuple) else ""
        if len(text) > LONGEST_VALUE or not text.isprintable():
            raise Refusal(f"{name} has at most {LONGEST_VALUE} printable characters; correct it")
    return tuple(attributes.items())


def machine_of(description: Description) -> Machine:
    given = {name.lower(): value for name, value in description}
    amounts = {name: value for name, value in given.items() if isinstance(value, int)}
    cpus, memory = amounts.get("cpus", 1), amounts.get("memory", 0) << 20
    return Machine(cpus, cpus, memory, str(given.get("arch", "")).lower(), amounts.get("gpus", 0))


def traits(description: Description) -> dict[str, Value]:
    """All but what an agent would measure."""
    return {name: value for name, value in description if name.lower() not in _HARDWARE}
