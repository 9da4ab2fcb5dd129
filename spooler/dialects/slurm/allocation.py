"""salloc, and srun outside a job: both hold a job for as long as their own command runs."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.attach import attend, status_of, submit_attached
from spooler.dialects.call import Call
from spooler.dialects.slurm import environment, words
from spooler.dialects.slurm.errors import SlurmError, Unsubmittable
from spooler.dialects.slurm.options import SALLOC, SALLOC_VARIABLES
from spooler.dialects.slurm.request import Request, encode, take
from spooler.dialects.slurm.submission import directory_of, spec_of, trial_line
from spooler.dialects.submitter import requested_placement, user_rules
from spooler.model.events import Cancel
from spooler.model.job import Job, Payload, Placement


async def salloc(call: Call) -> int:
    typed, command = words.command_line(
        call, "[OPTIONS] [COMMAND [ARG...]]", SALLOC, anywhere=False
    )
    request = Request("salloc")
    words.refuse_variables(call, "SALLOC_", SALLOC)
    options = take(request, call.state.now, words.from_variables(call, SALLOC_VARIABLES), typed)
    argv = list(map(os.fsencode, command)) or [call.environment.get(b"SHELL") or call.shell]
    request.job_name = request.job_name or "interactive"
    # The command stays here whatever the placement, and only under auto do its programs move.
    moves = (requested_placement(call) or call.state.site.placement) is Placement.AUTO
    through = (
        [b"/bin/sh", b"-c", b'cd -- "$0" && exec "$@"', request.chdir] if request.chdir else []
    )
    job = await allocate(call, request, options, argv, argv[0], moves)
    assert job
    if "quiet" not in options:
        call.err(f"salloc: Granted job allocation {job.id}\n")
    record = await attend(call, job, through)
    if "quiet" not in options:
        call.err(f"salloc: Relinquishing job allocation {job.id}\n")
    status = status_of(call, record)
    return 128 - status if status < 0 else status


async def allocate(
    call: Call,
    request: Request,
    options: dict[str, str],
    argv: Sequence[bytes],
    program: bytes,
    moves: bool,
) -> Job | None:
    """Submits a job that will run `argv` here, and waits for its grant. None for --test-only."""
    if program == b":":
        raise SlurmError("heterogeneous jobs are not supported; start the parts as separate jobs")
    request.job_name = request.job_name or printable(os.path.basename(program))
    request.script, request.chdir = program, directory_of(call, request)
    payload = Payload(
        argv=tuple(argv),
        directory=request.chdir,
        environment=environment.of_new_job(call),
        umask=call.umask,
        rules=await user_rules(call) if moves else (),
        commands="slurm",
        request=encode(request),
    )
    hints: list[str] = []
    spec = replace(
        spec_of(call, request, hints),
        placement=Placement.AUTO if moves else Placement.MASTER,
        immediate="immediate" in options,
    )
    for hint in hints:
        call.hint(hint)
    if "test-only" in options:
        call.err(trial_line(call, spec))
        return None
    job = submit_attached(
        call, replace(spec, held=spec.tasks) if "hold" in options else spec, payload
    )
    await _await_grant(call, job, "quiet" in options)
    if not job.started:
        record = call.history.last_record(job.id)
        cause = "Requested nodes are busy" if spec.immediate else "Job allocation has been revoked"
        raise Unsubmittable(cause, cure=record.detail if record else "")
    return job


async def _await_grant(call: Call, job: Job, quiet: bool) -> None:
    try:
        await call.flush()
        if job.started or job.ended:
            return
        if not quiet:
            call.notice(f"{call.command}: job {job.id} queued and waiting for resources\n")
        while not (job.started or job.ended):
            await call.changed(job.id)
        if job.started and not quiet:
            call.notice(f"{call.command}: job {job.id} has been allocated resources\n")
    except BaseException:
        if job.id in call.state.jobs and not call.will_repeat:
            call.apply(Cancel(job.id, None, "its client, which went away"))
        raise
