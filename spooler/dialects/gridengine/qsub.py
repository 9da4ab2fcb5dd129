"""qsub: submits a job."""

from spooler.dialects.call import Call, Interrupted
from spooler.dialects.gridengine import options, submission, sync
from spooler.dialects.gridengine.errors import SYNTAX, UsageError, advise, reporting, shown
from spooler.dialects.gridengine.order import OptionReader, build, gather
from spooler.dialects.gridengine.payload import origin
from spooler.dialects.gridengine.request import Request
from spooler.dialects.suitability import why_never
from spooler.model.events import Cancel
from spooler.model.job import Job
from spooler.model.refusal import Refusal


@reporting
async def qsub(call: Call) -> int:
    reader = OptionReader(call)
    try:
        typed, operands = await reader.command_line()
        if build(typed, Request()).help:
            call.out(options.usage("qsub", "[SCRIPT [ARGUMENT...]]"))
            return 0
        order, script = await gather(reader, typed, operands, origin(call))
        if order.request.binary and not order.request.program:
            raise UsageError("command required for a binary job", SYNTAX)
        spec, payload = await submission.prepare(call, order, script)
        if submission.only_checks(call, order, spec):
            return 0
        advice = await submission.missing_paths(call, payload)
        payload = await submission.mark_directories(call, payload)
        job = call.submit(spec, payload, held=order.held)
    except Refusal as refusal:
        call.err(shown(f"Unable to run job: {refusal}\nExiting.\n"))
        advise(call, refusal)
        return 1

    if order.sync:
        call.catch_interrupts()
    call.out(announcement(job, order.request.tasks, terse=order.terse))
    if obstacle := why_never(call, spec, call.user, call.group):
        advice.append(f"job {job.id} waits, since no known node can run it: {obstacle}")
    for line in advice:
        call.hint(line)
    try:
        if spec.immediate and not await _is_scheduled(call, job):
            return 1
        return await sync.follow(call, job, terse=order.terse) if order.sync else 0
    except Interrupted:
        call.err("\nInterrupted!\nPlease wait while qsub shuts down.\n")
        if job.id in call.state.jobs:
            call.apply(Cancel(job.id, None, call.user.name))
        return 1


def announcement(job: Job, tasks: tuple[int, int, int] | None, *, terse: bool = False) -> str:
    label = "{}.{}-{}:{}".format(job.id, *tasks) if tasks else str(job.id)
    if terse:
        return f"{label}\n"
    return f'Your job{"-array" if tasks else ""} {label} ("{job.spec.name}") has been submitted\n'


async def _is_scheduled(call: Call, job: Job) -> bool:
    call.err("Waiting for immediate job to be scheduled.\n\n")
    while job.id in call.state.jobs and not job.started:
        await call.changed(job.id)
    if job.started:
        call.err(f"Your immediate job {job.id} has been successfully scheduled.\n")
    else:
        call.err("Your qsub request could not be scheduled; try again later.\n")
    return bool(job.started)
