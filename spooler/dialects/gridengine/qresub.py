"""qresub: submits a copy of a live job, without its holds."""

from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.gridengine import options
from spooler.dialects.gridengine.errors import UNREADABLE, UsageError, reporting, shown
from spooler.dialects.gridengine.holds import read_command_line
from spooler.dialects.gridengine.qsub import announcement
from spooler.dialects.gridengine.request import decode
from spooler.dialects.gridengine.targets import ONLY_WHOLE_JOBS, targets
from spooler.model.job import Job
from spooler.model.refusal import Refusal


@reporting
async def qresub(call: Call) -> int:
    _, order, selectors, _ = await read_command_line(call)
    if order.help:
        call.out(options.usage("qresub", "JOB,..."))
        return 0
    if any(selector.tasks for selector in selectors):
        raise UsageError(ONLY_WHOLE_JOBS, UNREADABLE, named=False)
    if order.holds.strip("unU"):
        raise UsageError(f'"-h {order.holds}" is not supported: use -h u, and then qhold', 1)
    status = 0
    for selector, jobs in [(each, targets(call, each, ())) for each in selectors]:
        try:
            if not jobs:
                raise Refusal(f'job "{selector.text}" does not exist')
            for job in jobs:
                _copy(call, job, held="u" in order.holds)
        except Refusal as refusal:
            call.out(shown(f"{refusal}\n"))
            status = UNREADABLE
    return status


def _copy(call: Call, job: Job, held: bool) -> None:
    if job.owner.uid != call.user.uid:
        who, owner = f"{call.user.name}@{call.host}", job.owner.name
        raise Refusal(f"job rejected: {who} is not allowed to resubmit jobs of user {owner}")
    if job.spec.attached_to:
        raise Refusal(f"denied: job {job.id} is interactive; run its command again")
    payload, array = call.payload(job), job.spec.array
    copy = call.submit(replace(job.spec, immediate=False), payload, held=held)
    tasks = decode(job.spec.dialect, payload.request).tasks
    if held:
        call.out(f"modified hold of job {job.id}\n")  # Grid Engine names the original here.
    call.out(
        announcement(copy, tasks or ((array.first, array.last, array.step) if array else None))
    )
