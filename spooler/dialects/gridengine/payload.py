"""Turns an order into what its job will run: command, directory, files and environment."""

import os
import re

from spooler.dialects.call import Call
from spooler.dialects.gridengine.options import Order
from spooler.dialects.gridengine.request import Request, encode
from spooler.dialects.submitter import DEFAULT_PATH, login_variables, own_variables
from spooler.model.job import Payload
from spooler.model.refusal import Refusal

DEFAULT_SHELL = "/bin/sh"
ORIGIN = b"SGE_O_"

_REMEMBERED = (b"HOME", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")
_ORIGINS = tuple(ORIGIN + name for name in (*_REMEMBERED, b"HOST", b"WORKDIR"))
_OWNERS = re.compile(r"^~(?=/|$)|\$(HOME|USER)|\$\{(HOME|USER)\}")


def origin(call: Call) -> Request:
    """A request with no options yet."""
    return Request(
        submit_host=call.host,
        submit_directory=os.fsdecode(call.directory),
        home=os.fsdecode(call.home),
        login_shell=os.fsdecode(call.environment.get(b"SHELL", call.shell)),
    )


def settle_directory(call: Call, request: Request, owner: str) -> None:
    """Makes -cwd or -wd absolute."""
    if not request.directory:
        return
    wanted = _expand(request.directory, request.home, owner)
    if not call.directory and not os.path.isabs(wanted):
        raise Refusal("the current directory is gone; cd to one that exists")
    whole = os.path.join(os.fsdecode(call.directory), wanted)
    request.directory = whole if ".." in whole else os.path.normpath(whole)  # ".." follows links.


def payload_of(call: Call, order: Order, script: bytes | None, owner: str) -> Payload:
    """The paths keep the variables that only a running task can fill in."""
    request = order.request

    def path(text: str) -> bytes:
        return os.fsencode(_expand(_for_this_cluster(call, text), request.home, owner))

    return Payload(
        argv=tuple(map(os.fsencode, _argv(request))),
        directory=os.fsencode(request.directory or request.home),
        environment=_environment(call, order),
        script=script,
        umask=call.umask,
        stdin=path(request.stdin) or b"/dev/null",
        stdout=path(request.stdout),
        stderr=None if request.merge else path(request.stderr),
        request=encode(request),
    )


def settle_interpreter(call: Call, request: Request) -> None:
    request.interpreter = _for_this_cluster(call, request.interpreter).strip()


def interpreter_words(request: Request) -> list[str]:
    """-S may carry options, as in `-S "/bin/bash -l"`."""
    return re.split(r"\s+(?=-)", request.interpreter or DEFAULT_SHELL)


def _argv(request: Request) -> tuple[str, ...]:
    if not request.binary:
        return request.arguments
    words = (request.program, *request.arguments)
    if not request.through_shell:
        return words
    shell = interpreter_words(request)
    return (*shell, "-c", " ".join(words))


def _for_this_cluster(call: Call, text: str) -> str:
    """Picks from `[HOST:]PATH,...`. Any other colon or comma is part of the path."""
    if ":" not in text:
        return text
    by_host: dict[str, str] = {}
    for entry in text.split(","):
        host, colon, path = entry.partition(":")
        if not colon or not (host in ("", "localhost") or host in call.state.nodes):
            host, path = "", entry
        if host in by_host:
            return text.removeprefix(":")
        by_host[host] = path
    return by_host.get(call.state.site.master) or by_host.get("") or next(iter(by_host.values()))


def _expand(path: str, home: str, owner: str) -> str:
    return _OWNERS.sub(lambda found: owner if "USER" in found[0] else home, path)


def _environment(call: Call, order: Order) -> tuple[bytes, ...]:
    theirs, user = call.environment, call.user.name.encode()
    variables = login_variables(call) | _passed_on(call, order)
    variables |= {ORIGIN + b"HOME": call.home, ORIGIN + b"LOGNAME": user}
    variables |= {ORIGIN + name: theirs[name] for name in _REMEMBERED if name in theirs}
    variables |= {ORIGIN + b"HOST": call.host.encode(), ORIGIN + b"WORKDIR": call.directory}
    return tuple(map(b"=".join, variables.items()))


def exchange_variables(load: Payload, call: Call, order: Order) -> tuple[bytes, ...]:
    """A job's environment, with an order's variables in place of those that it was given."""
    earlier = (entry.partition(b"=") for entry in load.environment)
    variables = {b"PATH": DEFAULT_PATH}
    variables |= {name: value for name, _, value in earlier if _is_own(name)}
    return tuple(map(b"=".join, (variables | _passed_on(call, order)).items()))


def _is_own(name: bytes) -> bool:
    return name.startswith(ORIGIN) or name in (b"HOME", b"USER", b"LOGNAME", b"SHELL")


def _passed_on(call: Call, order: Order) -> dict[bytes, bytes]:
    variables = {}
    if order.request.all_variables:
        variables = own_variables(call)
        for name in _ORIGINS:
            variables.pop(name, None)
    for text, value in order.variables.items():
        name = os.fsencode(text)
        variables[name] = call.environment.get(name, b"") if value is None else os.fsencode(value)
    return variables
