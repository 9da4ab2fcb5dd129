"""Jobs that run with their caller's streams: what qrsh and qlogin share."""

import functools
import os
import stat

from msgspec.structs import replace

from spooler.dialects.attach import attend, submit_attached
from spooler.dialects.call import Call, Command
from spooler.dialects.gridengine import options, submission
from spooler.dialects.gridengine.errors import UsageError, advise, shown
from spooler.dialects.gridengine.options import Choice, Order
from spooler.dialects.gridengine.order import OptionReader, build, gather
from spooler.dialects.gridengine.payload import origin
from spooler.dialects.gridengine.qsub import announcement
from spooler.dialects.suitability import why_never
from spooler.model.events import SetHold
from spooler.model.job import Job, Placement
from spooler.model.refusal import Refusal

_IN_DIRECTORY = (b"/bin/sh", b"-c", b'cd "$0" && exec "$@"')
_WITHOUT_INPUT = (b"/bin/sh", b"-c", b'exec "$@" </dev/null', b"qrsh")
_LOGIN_NAMES = {"qrsh": "QRLOGIN", "qlogin": "QLOGIN"}


def reporting_as_error(command: Command) -> Command:
    """These commands word their failures otherwise than qsub, and always exit with 1."""

    @functools.wraps(command)
    async def run(call: Call) -> int:
        try:
            return await command(call)
        except UsageError as error:
            unknown = error.text.startswith("Unknown option -")
            text = " ".join(error.text.split()[:3]) if unknown else error.text
            call.err(shown(f"error: {text}\n"))
            advise(call, error)
        except Refusal as refusal:
            call.err(shown(f"{refusal}\n"))
            advise(call, refusal)
        return 1

    return run


async def interact(reader: OptionReader, typed: list[Choice], operands: list[str]) -> int:
    call = reader.call
    start = replace(origin(call), binary=True, immediate=True)
    if build(typed, start).help:
        call.out(options.usage(call.command, "[COMMAND...]" if call.command == "qrsh" else ""))
        return 0
    if operands and call.command == "qlogin":
        raise UsageError("Unknown option script", 1, "qlogin takes no command; use qrsh")
    order, script = await gather(reader, typed, operands, start)
    logs_in = not operands and script is None
    _choose_program(call, order, logs_in)
    spec, payload = await submission.prepare(call, order, script)
    if submission.only_checks(call, order, spec):
        return 0
    if order.request.stdout or order.request.stderr or order.request.merge:
        call.hint(
            f"{call.command} writes to your own streams; redirect them, not with -o, -e or -j"
        )
    if obstacle := why_never(call, spec, call.user, call.group):
        call.hint(f"no known node can run it: {obstacle}")
    payload = replace(payload, stdout=b"/dev/null", stderr=None)  # For prep scripts.
    placement = spec.placement or Placement.NODE
    spec = replace(spec, placement=placement, requeue_status=None, error_status=None)
    terminal = logs_in if order.terminal is None else order.terminal
    if not stat.S_ISDIR(await call.file_mode(payload.directory) or 0):
        place = os.fsdecode(payload.directory)
        raise UsageError(f"there is no directory {place} to run in; choose one with -wd or -cwd", 1)
    job = submit_attached(call, spec, payload, terminal)
    return await _attend(call, order, job, preamble(call, order, payload.directory))


def preamble(call: Call, order: Order, directory: bytes) -> list[bytes]:
    """Goes before a command that would otherwise get its client's directory and input."""
    words = [*_WITHOUT_INPUT] if order.no_input else []
    if directory not in (b".", call.directory):
        words += [*_IN_DIRECTORY, os.path.join(call.directory, directory)]
    return words


async def _attend(call: Call, order: Order, job: Job, through: list[bytes]) -> int:
    if order.held and job.id in call.state.jobs:
        call.apply(SetHold(job.id, None, call.user.name))
    if order.verbose or call.command == "qlogin":
        call.out(announcement(job, None))
        call.err("waiting for interactive job to be scheduled ...\n")
    record = await attend(call, job, through)
    if job.spec.immediate and not record.started:
        call.err(f'Your "{call.command}" request could not be scheduled, try again later.\n')
        call.hint("with -now n it waits for its turn")
        return 1
    if record.failure and record.detail:
        call.hint(f"job {job.id}: {record.detail}")
    return record.status or int(not record.succeeded)


def _choose_program(call: Call, order: Order, logs_in: bool) -> None:
    request, shell = order.request, os.fsdecode(call.shell) or "/bin/sh"
    if b"TERM" in call.environment:
        order.variables.setdefault("TERM", None)
    if logs_in:
        request.name = request.name or _LOGIN_NAMES[call.command]
        request.program, request.arguments, request.through_shell = shell, ("-l",), False
    elif request.binary:
        request.interpreter = shell
