"""sbatch: submits a script."""

import os
import stat

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects import directives as shared
from spooler.dialects.call import TOO_LARGE, Call
from spooler.dialects.script_text import clean_script
from spooler.dialects.slurm import environment, launch, patterns, words
from spooler.dialects.slurm.errors import SlurmError, Unsubmittable
from spooler.dialects.slurm.options import SBATCH, SBATCH_VARIABLES
from spooler.dialects.slurm.request import Request, encode, take
from spooler.dialects.slurm.submission import directory_of, spec_of, trial_line
from spooler.dialects.submitter import personal_rule_file, requested_placement, user_rules
from spooler.dialects.waiting import final_records
from spooler.model.job import Job, Payload
from spooler.model.refusal import Refusal

MOST_HINTS = 20


async def sbatch(call: Call) -> int:
    typed, operands = words.command_line(
        call, "[OPTIONS] [SCRIPT [ARG...]]", SBATCH, anywhere=False
    )
    wrapped = [option.value for option in typed if option.name == "wrap"]
    if operands and (wrapped or operands[0] == ":"):
        cause = "Script arguments not permitted with --wrap option"
        raise SlurmError(cause if wrapped else "heterogeneous jobs are not supported")
    source, hints = operands[0] if operands else "", list[str]()
    if wrapped:
        script, written = b"#!/bin/sh\n" + os.fsencode(wrapped[-1]) + b"\n", []
    else:
        script = await _read(call, source)
        written = words.directives(call, script, source or "stdin", SBATCH, hints)
    request = Request("sbatch")
    words.refuse_variables(call, "SBATCH_", SBATCH)
    inherited = words.from_variables(call, SBATCH_VARIABLES)
    options = take(request, call.state.now, written, inherited, typed)
    if not wrapped:
        _check_directives(script, source or "stdin", bool(written), options, hints)
    unnamed = printable(os.path.basename(source)) or ("wrap" if wrapped else "sbatch")
    request.job_name = request.job_name or unnamed
    request.chdir = directory_of(call, request)
    request.script = os.path.join(call.directory, os.fsencode(source)) if source else b""
    request.reads_login_files = not environment.exports_all(options.get("export", ""))
    payload = Payload(
        argv=tuple(map(os.fsencode, operands[1:])),
        directory=request.chdir,
        environment=environment.of_new_job(call, options.get("export", "")),
        script=script,
        umask=call.umask,
        rules=await user_rules(call),
        commands="slurm",
        request=encode(request),
    )
    hints += await _missing_folders(call, request)
    spec = replace(spec_of(call, request, hints), placement=requested_placement(call))
    for hint in hints[:MOST_HINTS]:
        call.hint(printable(hint))
    if "test-only" in options:
        call.err(trial_line(call, spec))
        return 0
    try:
        job = call.submit(spec, payload, held="hold" in options)
    except Refusal as refusal:
        raise Unsubmittable(str(refusal)) from None
    if "parsable" in options or "quiet" not in options:
        call.out(f"{job.id}\n" if "parsable" in options else f"Submitted batch job {job.id}\n")
    return await _highest_status(call, job) if "wait" in options else 0


async def _read(call: Call, source: str) -> bytes:
    path = os.fsencode(source) or None
    if path:
        await call.read_ahead([path, personal_rule_file(call)])
    try:
        script = await call.read_file(path)
    except OSError as error:
        cure = error.strerror if error.strerror == TOO_LARGE else f"{source}: {error.strerror}"
        raise SlurmError(f"Unable to open file {source or 'stdin'}", cure=cure or "") from None
    if not script.strip():
        raise SlurmError("Batch script is empty!", cure="name a file, or pipe a script in")
    if not (cleaned := b"" if b"\0" in script[:80] else clean_script(script)).startswith(b"#!"):
        raise SlurmError(
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
            cure="to run a program or a line of shell, use --wrap",
        )
    if script.partition(b"\n")[0].endswith(b"\r"):
        raise SlurmError(
            r"Batch script contains DOS line breaks (\r\n)",
            r"instead of expected UNIX line breaks (\n).",
            cure="convert it with dos2unix",
        )
    return cleaned


def _check_directives(
    script: bytes, source: str, has_own: bool, options: dict[str, str], hints: list[str]
) -> None:
    """Slurm would read some #PBS lines, so a script that relies on them is not run without."""
    if "wrap" in options:
        raise SlurmError(f"{source}: --wrap is for the command line; put the command in the script")
    for directive in shared.foreign(script, words.PREFIX):
        told = f"{source}:{directive.line}: {shared.ignored(directive, 'sbatch')}"
        if directive.prefix != "#PBS" or has_own:
            hints.append(told)
        elif "ignore-pbs" not in options:
            raise SlurmError(told, cure="--ignore-pbs submits the script without them")


async def _missing_folders(call: Call, request: Request) -> list[str]:
    marks = {"x": request.job_name, "u": call.user.name}
    paths = launch.streams(request, marks)
    folders = {request.chdir, os.path.dirname(paths.stdout), os.path.dirname(paths.stderr)}
    return [
        f"there is no directory {printable(folder)}; the job fails unless it is made first"
        for folder in sorted(folders - {call.directory, b"/dev"})
        if not patterns.has_marks(folder) and not stat.S_ISDIR(await call.file_mode(folder) or 0)
    ]


async def _highest_status(call: Call, job: Job) -> int:
    highest = 0
    async for record in final_records(call, job.id):
        status = record.ending.status if record.ending and not record.ending.signal else 1
        highest = max(highest, status, not record.succeeded)
        if record.failure and record.grant and not record.ending:  # Its own files cannot say so.
            call.hint(printable(f"job {job.id}: {record.detail}"))
    await call.logs_written()
    return int(highest)
