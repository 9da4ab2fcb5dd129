"""What qsub, qrsh and qlogin do between reading their options and submitting."""

import os
import re
import stat

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine import payload, spec
from spooler.dialects.gridengine.details import describe
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.options import Order
from spooler.dialects.gridengine.paths import has_variables
from spooler.dialects.gridengine.request import Request
from spooler.dialects.script_text import missing_interpreter
from spooler.dialects.submitter import requested_placement, start_of_source, user_rules
from spooler.dialects.suitability import why_never
from spooler.model.job import JobSpec, Payload


async def prepare(call: Call, order: Order, script: bytes | None) -> tuple[JobSpec, Payload]:
    """Raises a Refusal."""
    request = order.request
    request.name = request.name or spec.default_name(request)
    if request.priority > 0 and not call.is_manager:
        raise Rejection(
            "job rejected: positive submission priority requires operator privileges",
            "give your other jobs a negative -p",
        )
    for name, value in order.variables.items():
        if value is None and os.fsencode(name) not in call.environment:
            call.hint(f"-v {printable(name)}: it is not set here, so the job gets it empty")
    spec.normalise(call.state.site, request)
    payload.settle_directory(call, request, call.user.name)
    payload.settle_interpreter(call, request)
    await _check_interpreter(call, request, script)
    load = payload.payload_of(call, order, script, call.user.name)
    load = replace(load, rules=await user_rules(call))
    wanted = spec.spec_of(call, request, call.user.uid)
    return replace(wanted, placement=requested_placement(call)), load


async def _check_interpreter(call: Call, request: Request, script: bytes | None) -> None:
    if script is None:
        script = await start_of_source(call, request.program)
    elif request.interpreter:
        return
    if cause := missing_interpreter(request.program, script):
        raise Rejection(f"{request.program}: {cause}")


def only_checks(call: Call, order: Order, wanted: JobSpec) -> bool:
    """Carries out -verify and -w, and tells whether that was all that was asked for."""
    if order.verify:
        call.out(describe(wanted, order.request, call.user, call.group))
        return True
    if order.validation == "n":
        return False
    obstacle = why_never(call, wanted, call.user, call.group)
    if order.validation in "pv":
        if obstacle:
            raise Rejection(f"the job cannot run: {obstacle}\nverification: no suitable queues")
        call.out("verification: found suitable queue(s)\n")
        return True
    if obstacle and order.validation == "e":
        raise Rejection("error: no suitable queues", obstacle)
    if obstacle:
        (call.err if order.terse else call.out)("warning: no suitable queues\n")
    return False


async def missing_paths(call: Call, load: Payload) -> list[str]:
    """Advice on each directory that the job needs, and that is not there yet."""
    needed = {}
    if load.directory not in (call.directory, call.home):
        needed[load.directory] = "-wd"
    for option, path in (("-o", load.stdout), ("-e", load.stderr)):
        if path and path != b"/dev/null":
            needed.setdefault(os.path.dirname(os.path.join(load.directory, path)), option)
    advice = []
    for directory, option in needed.items():
        if directory in (call.directory, call.home) or has_variables(directory):
            continue
        if not stat.S_ISDIR(await call.file_mode(directory) or 0):
            advice.append(
                f"{option}: there is no directory {printable(os.fsdecode(directory))}; "
                "make it before the job starts, or the job will wait in the state Eqw"
            )
    return advice


async def mark_directories(call: Call, load: Payload) -> Payload:
    """Ends an output directory with a slash, so that $SGE_STDOUT_PATH can name the file in it."""

    async def marked(path: bytes) -> bytes:
        # Each look costs a round trip, which a name that is plainly a file's can do without.
        if path == b"/dev/null" or not re.fullmatch(rb"[^.$]+", os.path.basename(path)):
            return path
        mode = await call.file_mode(os.path.join(load.directory, path))
        return path + b"/" if stat.S_ISDIR(mode or 0) else path

    stdout = await marked(load.stdout)
    return replace(load, stdout=stdout, stderr=load.stderr and await marked(load.stderr))
