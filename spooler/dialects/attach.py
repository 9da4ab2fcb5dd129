"""Jobs that the waiting client starts itself, so that they have its descriptors and terminal."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.protocol.layout import PROGRAMS
from spooler.dialects.call import Call
from spooler.dialects.waiting import final_records
from spooler.model.attempt import Attempt, Failure, Record, Stage
from spooler.model.events import Cancel
from spooler.model.job import Job, JobSpec, Payload
from spooler.model.refusal import Refusal


async def run_attached(call: Call, spec: JobSpec, payload: Payload, terminal: bool = False) -> int:
    job = submit_attached(call, spec, payload, terminal)
    return status_of(call, await attend(call, job))


def submit_attached(
    call: Call, spec: JobSpec, payload: Payload, terminal: bool = False, repeatable: bool = False
) -> Job:
    """If `repeatable`, it starts again when it has lost its pilot."""
    spec = replace(spec, attached_to=call.host, rerunnable=None if repeatable else False)
    return call.submit(spec, replace(payload, terminal=terminal))


async def attend(call: Call, job: Job, through: Sequence[bytes] = ()) -> Record:
    """Starts the job's program when its turn comes, and waits until nothing of it is left.

    `through` is a command that readies the directory or the descriptors, and execs its arguments.
    """
    while attempt := await _next_attempt(call, job):
        if attempt.resumes:
            call.aside(f"{call.command}: job {job.id} lost its pilot, and starts again\n")
        directory = agent_directory(call)
        warden = _program(call, b"warden")
        await call.run([*through, warden, b"attach", directory, str(attempt.id).encode()])
        while call.state.attempt(attempt.id):
            await call.changed(job.id)
    (record,) = [record async for record in final_records(call, job.id)]
    return record


async def _next_attempt(call: Call, job: Job) -> Attempt | None:
    try:
        while job.id in call.state.jobs and not _awaiting_client(call, job):
            await call.changed(job.id)
    except BaseException:
        if job.id in call.state.jobs and not call.will_repeat:
            call.apply(Cancel(job.id, None, "its client, which went away"))
        raise
    return _awaiting_client(call, job)


def status_of(call: Call, record: Record) -> int:
    """The status for the client to end with. Explains one that the program did not choose."""
    if record.failure not in (None, Failure.PROGRAM):
        call.err(f"{call.command}: job {record.job}: {record.detail or record.failure}\n")
    if record.ending is None or (record.failure and not record.status):
        return 1
    return -record.ending.signal if record.ending.signal and not record.failure else record.status


def ghost_command(
    call: Call, node: str, argv: Sequence[bytes], terminal: bool = False
) -> list[bytes]:
    return remote_command(agent_directory(call), node, argv, terminal)


def remote_command(
    directory: bytes, node: str, argv: Sequence[bytes], terminal: bool = False, strict: bool = False
) -> list[bytes]:
    """If `strict`, a directory of the node's own does not pass for the caller's."""
    ghost = os.path.join(directory, PROGRAMS.encode(), b"ghost")
    options = [b"--terminal"] * terminal + [b"--same-directory"] * strict
    return [ghost, b"--on", node.encode(), *options, b"--", *argv]


def _awaiting_client(call: Call, job: Job) -> Attempt | None:
    for attempt in call.state.attempts_of(job):
        if attempt.current.stage is Stage.JOB and not (attempt.sweeping or attempt.failure):
            return attempt
    return None


def _program(call: Call, name: bytes) -> bytes:
    return os.path.join(agent_directory(call), PROGRAMS.encode(), name)


def agent_directory(call: Call) -> bytes:
    node = call.state.nodes.get(call.host)
    if node is None or node.hello is None:
        raise Refusal(f"{call.host} has no agent; start it with `bpspool up`")
    return os.fsencode(node.hello.directory)
