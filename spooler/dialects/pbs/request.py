"""A job's options, gathered from the directives and then the command line."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.options import Given
from spooler.dialects.pbs.ids import parse_tasks
from spooler.dialects.pbs.words import items
from spooler.model.refusal import Refusal

LETTERS = "a:A:b:c:C:d:D:e:fF:hIj:J:k:l:L:m:M:nN:o:p:P:q:r:R:S:t:T:u:v:Vw:W:xXz"


class Request(Struct, omit_defaults=True):
    """It is kept with the job, where anyone may see it, but without `variables`."""

    name: str = ""
    queue: str = ""
    resources: dict[str, str] = {}
    depend: str = ""
    tasks: str = ""
    max_running: int = 0
    torque_array: bool = False  # It came by -t, not -J, which shows in its files' names.
    start: float = 0
    account: str = ""
    project: str = ""
    priority: int = 0
    rerunnable: bool | None = None
    mail_points: str = ""
    mail_users: str = ""
    join: str = "n"
    keep: str = "n"
    stdout: str = ""
    stderr: str = ""
    append: bool = False
    directory: str = ""
    workdir: str = ""
    shell: str = ""
    arguments: str = ""
    umask: int | None = None
    held: bool = False
    block: bool = False
    interactive: bool = False
    quiet: bool = False
    exclusive: bool = False
    all_variables: bool = False
    variables: dict[str, str | None] = {}


def encode(request: Request) -> bytes:
    """Its texts may hold bytes that are not UTF-8, so they are stored escaped."""
    fields = {name: getattr(request, name) for name in Request.__struct_fields__}
    del fields["variables"]
    return msgpack.encode(
        {k: printable(v) if isinstance(v, str) else v for k, v in fields.items() if v != ""}
    )


def decode(dialect: str, stored: bytes) -> Request:
    return msgpack.decode(stored, type=Request) if dialect == "pbs" and stored else Request()


def take(request: Request, options: Iterable[Given], now: float) -> None:
    for letter, value, place in options:
        try:
            if letter in _REFUSED:
                raise Refusal(f"{_REFUSED[letter]} is not supported; leave the option out")
            if letter in _FIELDS:
                field, convert = _FIELDS[letter]
                setattr(request, field, convert(value))
            elif letter == "a":
                request.start = _start_time(value, datetime.fromtimestamp(now))
            else:
                _COMPOUND[letter](request, value)
        except Refusal as error:
            typed = f"-{letter} {value}".strip()[:200]
            raise Refusal(f'{place}"{typed}": {error}') from None


def _matching(pattern: str, cure: str, convert: Callable[[str], Any] = str) -> Callable[[str], Any]:
    def check(value: str) -> Any:
        if not re.fullmatch(pattern, value.lower(), re.ASCII):
            raise Refusal(f"write {cure}")
        return convert(value.lower())

    return check


def _priority(value: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,4}", value, re.ASCII) or not -1024 <= int(value) <= 1023:
        raise Refusal("a priority is a number from -1024 to 1023")
    return int(value)


def _start_time(value: str, now: datetime) -> float:
    """[[[[CC]YY]MM]DD]hhmm[.SS]; a bare time of day that has passed means tomorrow."""
    cure = Refusal("write a time as [[[[CC]YY]MM]DD]hhmm[.SS]")
    if not (found := re.fullmatch(r"((?:\d\d){2,6})(?:\.(\d\d))?", value, re.ASCII)):
        raise cure
    digits = now.strftime("%Y%m%d%H%M")[: 12 - len(found[1])] + found[1] + (found[2] or "00")
    try:
        when = datetime.strptime(digits, "%Y%m%d%H%M%S")
        return (when + timedelta(days=len(found[1]) == 4 and when < now)).timestamp()
    except (ValueError, OverflowError):
        raise cure from None


def _resources(request: Request, value: str) -> None:
    for name, amount in items(value):
        if not amount:
            raise Refusal(f"{name} has no value; write {name}=VALUE")
        if name.lower() in _LAYOUTS:  # The command line's replaces a directive's.
            for other in _LAYOUTS:
                request.resources.pop(other, None)
        request.resources[printable(name.lower())] = printable(amount)


def _array(request: Request, value: str, torque: bool) -> None:
    tasks, percent, limit = value.partition("%")
    parse_tasks(tasks)
    request.tasks, request.torque_array = tasks, torque
    request.max_running = _count(limit) if percent else request.max_running


def _attributes(request: Request, value: str) -> None:
    """A dependency's own commas do not end it."""
    for item in re.split(r",(?=\w+=)", value):
        name, _, given = item.partition("=")
        if name not in _ATTRIBUTES:
            raise Refusal(f"{name} is not supported; -W takes {', '.join(_ATTRIBUTES)}")
        field, convert = _ATTRIBUTES[name]
        if name == "depend" and request.depend and given:
            given = f"{request.depend},{given}"
        setattr(request, field, convert(given.strip("\"'")))


def _flag(_: str) -> bool:
    return True


_count = _matching(r"\d{1,9}", "a whole number", int)
_yes = _matching("y|n|yes|no|true|false|t|f|1|0", "y or n", lambda word: word[0] in "yt1")
_no_checkpoint = _matching("n|none|u", "n, since checkpointing is not supported")
_LAYOUTS = ("nodes", "select", "procs")
_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "A": ("account", printable),
    "d": ("directory", str),
    "e": ("stderr", str),
    "F": ("arguments", str),
    "h": ("held", _flag),
    "I": ("interactive", _flag),
    "j": ("join", _matching("oe|eo|n", "oe, eo or n")),
    "k": ("keep", _matching("n|[oed]{1,3}", "n, or some of o, e and d")),
    "m": ("mail_points", _matching("n|[abefj]{1,5}", "n, or some of a, b and e")),
    "M": ("mail_users", printable),
    "n": ("exclusive", _flag),
    "N": ("name", printable),
    "o": ("stdout", str),
    "p": ("priority", _priority),
    "P": ("project", printable),
    "q": ("queue", printable),
    "r": ("rerunnable", _yes),
    "S": ("shell", str),
    "V": ("all_variables", _flag),
    "w": ("workdir", str),
    "z": ("quiet", _flag),
}
_ATTRIBUTES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "block": ("block", _yes),
    "depend": ("depend", printable),
    "max_run_subjobs": ("max_running", _count),
    "umask": ("umask", _matching("[0-7]{1,4}", "an octal mask", lambda v: int(v, 8) & 0o777)),
}
_COMPOUND: dict[str, Callable[[Request, str], object]] = {
    "c": lambda request, value: _no_checkpoint(value),
    "C": lambda request, value: None,  # qsub has used it to find the directives.
    "J": lambda request, value: _array(request, value, torque=False),
    "l": _resources,
    "t": lambda request, value: _array(request, value, torque=True),
    "v": lambda request, value: request.variables.update(items(value)),
    "W": _attributes,
}
_REFUSED = {
    "b": "a time limit on qsub itself (set BPSPOOL_TIMEOUT)",
    "D": "changing the root directory",
    "f": "fault tolerance of this kind",
    "L": "NUMA-aware syntax",
    "R": "removing output files",
    "T": "a job's own prologue",
    "u": "running as another user",
    "x": "an interactive command",
    "X": "X11 forwarding",
}


def lasting(stored: bytes) -> bytes:
    """Without when and where it was submitted."""
    return encode(replace(decode("pbs", stored), start=0, priority=0))
