"""qsub: submits a job."""

import os
import stat

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.attach import run_attached
from spooler.dialects.call import MAX_FILE, Call, Interrupted
from spooler.dialects.options import Given
from spooler.dialects.pbs import request as requests
from spooler.dialects.pbs.ids import full_id
from spooler.dialects.pbs.request import LETTERS, Request
from spooler.dialects.pbs.spec import output_path, payload_of, spec_of
from spooler.dialects.pbs.words import directives, options_of
from spooler.dialects.script_text import clean_script, missing_interpreter
from spooler.dialects.submitter import requested_placement, start_of_source, user_rules
from spooler.dialects.suitability import why_never
from spooler.dialects.waiting import final_records
from spooler.model.attempt import Failure
from spooler.model.events import Cancel
from spooler.model.job import Job, Payload, Placement
from spooler.model.refusal import NoSuchJob, Refusal

DELETED = 3  # The status of `-W block=true` for a job that was deleted.


async def qsub(call: Call) -> int:
    words, command = _split_at_dashes(call.arguments)
    typed, operands = options_of(words, LETTERS)
    if len(operands) + bool(command) > 1:
        raise Refusal('there is more than one script; pass its arguments as -F "A B"')
    interactive = any(option.name == "I" for option in typed)
    source = operands[0] if operands and operands != ["-"] else None
    script = None if command or (interactive and not source) else await _read(call, source)
    request, warnings = _request(call, typed, script, source or (command or ["STDIN"])[0])
    if command and (
        cause := missing_interpreter(command[0], await start_of_source(call, command[0]))
    ):
        raise Refusal(f"{command[0]}: {cause}")
    if request.interactive:
        script, command = None, [request.shell or os.fsdecode(call.shell), "-i"]
    if request.stdout and not request.stderr:
        request.append = await _is_empty_file(call, output_path(call, request, "o"))
    spec = replace(spec_of(call, request), placement=requested_placement(call))
    payload = replace(payload_of(call, request, script, command), rules=await user_rules(call))
    warnings += await _missing_folders(call, payload)
    if obstacle := why_never(call, spec, call.user, call.group):
        warnings.append(f"the job will wait, since no known node can run it: {obstacle}")
    if request.interactive:
        if spec.array or request.held:
            raise Refusal("an interactive job cannot be an array, or held; leave out -I")
        _warn(call, warnings)
        return await run_attached(call, replace(spec, placement=Placement.NODE), payload, True)
    try:
        job = call.submit(spec, payload, held=request.held)
    except NoSuchJob as error:
        raise Refusal(f"Unknown Job Id {error.job} in -W depend; name a known job") from None
    if not request.quiet:
        call.out(f"{full_id(job, call.state.site.pbs_server)}\n")
    _warn(call, warnings)
    return await _block(call, job) if request.block else 0


def _split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at + 1 :]


async def _read(call: Call, source: str | None) -> bytes:
    try:
        script = clean_script(await call.read_file(None if source is None else os.fsencode(source)))
    except OSError as error:
        cure = f"give the path of a script of up to {MAX_FILE >> 20} MB"
        raise Refusal(f"script file {source or 'STDIN'}: {error.strerror}; {cure}") from None
    if script.startswith(b"\x7fELF"):
        raise Refusal(f"{source} is a program, not a script; submit it as `qsub -- {source}`")
    if not script.strip():
        raise Refusal("the script is empty; name a file, or pipe commands in")
    return script


def _request(
    call: Call, typed: list[Given], script: bytes | None, source: str
) -> tuple[Request, list[str]]:
    prefixes = [option.value for option in typed if option.name == "C"]
    prefix = (
        prefixes[-1] if prefixes else os.fsdecode(call.environment.get(b"PBS_DPREFIX", b"#PBS"))
    )
    request, warnings = Request(name=printable(os.path.basename(source))), list[str]()
    written = directives(script or b"", prefix, source, LETTERS, warnings)
    requests.take(request, written, call.state.now)
    if any(option.name == "W" and "depend=" in option.value for option in typed):
        request.depend = ""
    requests.take(request, typed, call.state.now)
    if script is not None and not script.startswith(b"#!") and not request.shell:
        if cause := missing_interpreter(source, script):
            raise Refusal(f"{source}: {cause}")
        usable = os.path.basename(call.shell) not in (b"nologin", b"false")
        request.shell = os.fsdecode(call.shell) if usable else ""
    return request, warnings


async def _is_empty_file(call: Call, path: bytes) -> bool:
    """As in `qsub -o LOG >>LOG`, whose caller looks for the id there after the job has begun."""
    try:
        return stat.S_ISREG(await call.file_mode(path) or 0) and not await call.read_part(path, 0)
    except OSError:
        return False


async def _missing_folders(call: Call, payload: Payload) -> list[str]:
    folders = {payload.directory, *map(os.path.dirname, (payload.stdout, payload.stderr or b"/"))}
    return [
        f"there is no directory {printable(folder)}; make it before the job "
        + ("starts" if folder == payload.directory else "ends")
        for folder in sorted(folders - {call.directory, call.home, b"/dev"})
        if b"$" not in folder and not stat.S_ISDIR(await call.file_mode(folder) or 0)
    ]


def _warn(call: Call, warnings: list[str]) -> None:
    for warning in warnings[:20]:
        call.hint(warning)


async def _block(call: Call, job: Job) -> int:
    call.catch_interrupts()
    status, name = 0, full_id(job, call.state.site.pbs_server)
    try:
        async for record in final_records(call, job.id):
            if record.failure and not status:
                call.err(f"qsub: job {name}: {printable(record.detail or record.failure)}\n")
            deleted = record.failure is Failure.CANCELLED
            status = status or (DELETED if deleted else record.status or bool(record.failure))
    except Interrupted as interruption:
        if job.id in call.state.jobs:
            call.apply(Cancel(job.id, None, call.user.name))
        return -interruption.signal
    return int(status)
