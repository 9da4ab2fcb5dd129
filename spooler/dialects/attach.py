"""Jobs that the waiting client starts itself, so that they have its descriptors and terminal."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.protocol.layout import PROGRAMS
from spooler.dialects.call import Call
from spooler.dialects.remains import FREE_SPACE, met_full_disk
from spooler.dialects.waiting import final_records
from spooler.model.attempt import Attempt, Failure, Leftovers, Record, Stage
from spooler.model.events import Cancel
from spooler.model.job import Job, JobSpec, Payload
from spooler.model.refusal import Refusal


async def run_attached(call: Call, spec: JobSpec, payload: Payload, terminal: bool = False) -> int:
    job = submit_attached(call, spec, payload, terminal)
    return status_of(call, await attend(call, job))


def submit_attached(call: Call, spec: JobSpec, payload: Payload, terminal: bool = False) -> Job:
    """It never runs again: its caller has had its output, and cannot give it its input twice."""
    spec = replace(spec, attached_to=call.host, rerunnable=False)
    return call.submit(spec, replace(payload, terminal=terminal))


async def attend(call: Call, job: Job, through: Sequence[bytes] = ()) -> Record:
    """Starts the job's program when its turn comes, and waits until nothing of it is left.

    `through` is a command that readies the directory or the descriptors, and execs its arguments.
    """
    if attempt := await _next_attempt(call, job):
        await call.run([*through, *_warden_command(call, b"attach", attempt)])
    return await _final_record(call, job)


async def attend_script(call: Call, job: Job) -> Record | Leftovers:
    """The same for `bpspool run`, which returns early if the script leaves programs running."""
    if attempt := await _next_attempt(call, job):
        await call.run(_warden_command(call, b"attach-detachable", attempt))
        while call.state.attempt(attempt.id):
            if attempt.leftovers and not attempt.failure:
                return attempt.leftovers
            await call.changed(job.id)
    return await _final_record(call, job)


async def _final_record(call: Call, job: Job) -> Record:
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
        cure = ""
        if record.failure is Failure.NODE_LOST:
            cure = f"; {FREE_SPACE}" if met_full_disk(record) else "; run it again"
        call.err(f"{call.command}: job {record.job}: {record.detail or record.failure}{cure}\n")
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
        is_due = attempt.current.stage is Stage.JOB and not attempt.awaits_prologs
        if is_due and not (attempt.sweeping or attempt.failure):
            return attempt
    return None


def _warden_command(call: Call, verb: bytes, attempt: Attempt) -> list[bytes]:
    directory = agent_directory(call)
    warden = os.path.join(directory, PROGRAMS.encode(), b"warden")
    return [warden, verb, directory, str(attempt.id).encode()]


def agent_directory(call: Call) -> bytes:
    node = call.state.nodes.get(call.host)
    if node is None or node.hello is None:
        raise Refusal(f"{call.host} has no agent; start it with `bpspool up`")
    return os.fsencode(node.hello.directory)
