"""Turns a request into the model's job."""

import os
import re
import shlex
from collections.abc import Iterator

from spooler.dialects.call import Call
from spooler.dialects.pbs.ids import parse_id, parse_tasks
from spooler.dialects.pbs.request import Request, encode
from spooler.dialects.pbs.resources import needs_of
from spooler.dialects.submitter import login_variables, own_variables
from spooler.model.job import Condition, Dependency, JobSpec, MailWhen, Payload
from spooler.model.refusal import Refusal

_CONDITIONS = {
    "after": Condition.STARTED,
    "afterok": Condition.SUCCEEDED,
    "afternotok": Condition.FAILED,
    "afterany": Condition.ENDED,
}
_CONDITIONS |= {f"{name}array": condition for name, condition in _CONDITIONS.items()}
_CONDITIONS["afterstartarray"] = _CONDITIONS.pop("afterarray")
_MAIL_LETTERS = {"a": MailWhen.ABORT, "f": MailWhen.ABORT, "b": MailWhen.BEGIN, "e": MailWhen.END}
_REMEMBERED = (b"HOME", b"LANG", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")


def spec_of(call: Call, request: Request) -> JobSpec:
    return JobSpec(
        name=request.name,
        dialect="pbs",
        needs=needs_of(call, request),
        array=parse_tasks(request.tasks) if request.tasks else None,
        max_running=request.max_running,
        dependencies=tuple(_dependencies(request.depend)),
        cancel_if_stuck=True,
        not_before=request.start,
        priority=request.priority,
        rerunnable=request.rerunnable,
        account=request.account,
        mail_on=tuple(
            {_MAIL_LETTERS[each] for each in request.mail_points if each in _MAIL_LETTERS}
        ),
        mail_to=tuple(filter(None, request.mail_users.split(","))),
    )


def payload_of(call: Call, request: Request, script: bytes | None, command: list[str]) -> Payload:
    try:
        words = command or shlex.split(request.arguments)
    except ValueError:
        raise Refusal('"-F": a quote is never closed; add its partner') from None
    return Payload(
        argv=tuple(map(os.fsencode, words)),
        directory=_absolute(call, request.directory or request.workdir or os.fsdecode(call.home)),
        environment=_environment(call, request),
        script=script,
        umask=call.umask if request.umask is None else request.umask,
        stdout=output_path(call, request, "o"),
        stderr=output_path(call, request, "e"),
        commands="pbs",
        request=encode(request),
    )


def output_path(call: Call, request: Request, stream: str) -> bytes:
    """One that ends in a slash is a directory, for a file with the default name."""
    given = request.stdout if stream == "o" else request.stderr
    host, colon, path = given.partition(":")
    if colon and (host in ("", "localhost") or host.partition(".")[0] in call.state.nodes):
        given = path
    if given:
        return _absolute(call, given)
    kept = stream in request.keep and "d" not in request.keep
    return os.path.join(call.home if kept else _workdir(call, request), b"")


def _workdir(call: Call, request: Request) -> bytes:
    return _absolute(call, request.workdir or request.directory or ".")


def _absolute(call: Call, path: str) -> bytes:
    home, here = os.fsdecode(call.home), os.fsdecode(call.directory)
    names = {"HOME": home, "USER": call.user.name, "PBS_O_HOME": home, "PBS_O_WORKDIR": here}
    path = re.sub(r"^~(?=/|$)", lambda _: home, path)
    path = re.sub(r"\$\{?(\w+)\}?", lambda found: names.get(found[1], found[0]), path)
    if not here and not os.path.isabs(path):
        raise Refusal("the current directory is gone; cd to one that exists")
    return os.fsencode(here if path == "." else os.path.join(here, path))


def _environment(call: Call, request: Request) -> tuple[bytes, ...]:
    theirs, variables = call.environment, login_variables(call)
    if request.all_variables:
        variables |= {k: v for k, v in own_variables(call).items() if not k.startswith(b"PBS_")}
    for text, value in request.variables.items():
        name = os.fsencode(text)
        variables[name] = theirs.get(name, b"") if value is None else os.fsencode(value)
    variables |= {b"PBS_O_" + name: theirs[name] for name in _REMEMBERED if name in theirs}
    variables |= {b"PBS_O_HOST": call.host.encode(), b"PBS_O_WORKDIR": _workdir(call, request)}
    if request.directory:
        variables[b"PBS_O_INITDIR"] = _absolute(call, request.directory)
    return tuple(map(b"=".join, variables.items()))


def _dependencies(text: str) -> Iterator[Dependency]:
    for part in filter(None, text.split(",")):
        kind, *jobs = part.split(":")
        if kind not in _CONDITIONS or not any(jobs):
            raise Refusal(f'"depend={part}": write KIND:JOB, with one of {", ".join(_CONDITIONS)}')
        for job in filter(None, jobs):
            if re.search(r"\[[^]]", job):
                raise Refusal(f'"depend={part}": name the whole array, as 12[], with no count')
            yield Dependency(parse_id(job).job, _CONDITIONS[kind])
