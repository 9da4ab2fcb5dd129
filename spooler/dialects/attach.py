"""Jobs that the waiting client starts itself, so that they have its descriptors and terminal."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol.layout import PROGRAMS, TRACES
from nodeagent.protocol.trace import left_input_alone
from spooler.dialects.call import Call
from spooler.dialects.waiting import final_records
from spooler.model.attempt import Attempt, Failure, Record, Stage
from spooler.model.events import Cancel
from spooler.model.job import Job, JobSpec, Payload
from spooler.model.refusal import Refusal


class Input(NamedTuple):
    """What a job that has lost its pilot needs, in order to read the same again."""

    streamed: bool = False  # Its standard input is a pipe or a socket.
    offset: int | None = None  # Or a file, which it began to read here.
    by_ghost: bool = False  # The job runs on a node, so one ghost does all its reading.


async def run_attached(call: Call, spec: JobSpec, payload: Payload, terminal: bool = False) -> int:
    job = submit_attached(call, spec, payload, terminal)
    return status_of(call, await attend(call, job))


def submit_attached(
    call: Call, spec: JobSpec, payload: Payload, terminal: bool = False, repeatable: bool = False
) -> Job:
    """If `repeatable`, it starts again when it has lost its pilot."""
    spec = replace(spec, attached_to=call.host, rerunnable=None if repeatable else False)
    return call.submit(spec, replace(payload, terminal=terminal))


async def attend(
    call: Call, job: Job, through: Sequence[bytes] = (), given: Input | None = None
) -> Record:
    """Starts the job's program when its turn comes, and waits until nothing of it is left.

    `through` is a command that readies the directory or the descriptors, and execs its arguments.
    """
    while attempt := await _next_attempt(call, job):
        rewind = []
        if attempt.resumes and given:
            if await _cancel_if_used_up(call, job, given):
                break
            rewind = [] if given.offset is None else [b"%d" % given.offset]
            call.aside(f"{call.command}: job {job.id} lost its pilot, and starts again\n")
        directory = agent_directory(call)
        warden = _program(call, b"warden")
        await call.run([*through, warden, b"attach", directory, str(attempt.id).encode(), *rewind])
        while call.state.attempt(attempt.id):
            await call.changed(job.id)
        if given and await _cancel_if_used_up(call, job, given):
            break
    (record,) = [record async for record in final_records(call, job.id)]
    return record


async def _cancel_if_used_up(call: Call, job: Job, given: Input) -> bool:
    """With only the rest of its input, another attempt would give a wrong result."""
    if not given.by_ghost or job.id not in call.state.jobs:
        return False
    try:
        path = os.path.join(agent_directory(call), TRACES.encode(), b"%d" % job.id)
        whole = left_input_alone(await call.read_part(path, 0))
    except OSError:
        whole = None
    if whole or (whole is None and not given.streamed):
        return False
    if job.id in call.state.jobs:
        why = "it lost its pilot, and has used up input from a pipe; give it a file, with <"
        call.apply(Cancel(job.id, None, call.command, reason=why))
    return True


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
    """If `strict`, a directory of the node's own does not pass for the caller's, and the trace
    tells whether input was taken."""
    ghost = os.path.join(directory, PROGRAMS.encode(), b"ghost")
    options = [b"--terminal"] * terminal + [b"--same-directory", b"--whole-job"] * strict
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
