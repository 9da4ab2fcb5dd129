"""`qsub -sync y`: reports each task as it ends, and exits as the first that failed."""

import signal

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.model.attempt import Disposition, Failure, Record
from spooler.model.job import Job

MAX_LINES = 1000  # For the tasks that one qdel took before they started.


async def follow(call: Call, job: Job, *, terse: bool) -> int:
    status, position = 0, 0
    while (records := call.history.records(job.id, after=position)) or job.id in call.state.jobs:
        if not records:
            await call.changed(job.id)
            continue
        position = records[-1][0]
        for _, record in records:
            if record.disposition is Disposition.END:
                outcome = _report(call, job, record, terse)
                status = status or outcome
            elif record.disposition is Disposition.AWAIT_REPAIR:
                label = job.label(record.tasks.first)
                cure = f"repair it and run `qmod -cj {label}`, or qdel it"
                call.hint(f"job {label} waits in the state Eqw: {printable(record.detail)}; {cure}")
    return status


def _report(call: Call, job: Job, record: Record, terse: bool) -> int:
    label, ending = job.label(record.tasks.first), record.ending
    if ending is None or record.failure is Failure.CANCELLED:
        few = len(record.tasks) <= MAX_LINES
        labels = map(job.label, record.tasks) if few else [f"{job.id}.{record.tasks}"]
        call.err("".join(f"Unable to run job {each}\n" for each in labels))
        status = 1
    elif ending.signal:
        call.err(f"Job {label} exited because of signal {_signal_name(ending.signal)}\n")
        status = 1
    else:
        status = ending.status
        if status or not terse:
            (call.err if status else call.out)(f"Job {label} exited with exit code {status}.\n")
    if record.detail and record.failure not in (None, Failure.CANCELLED):
        call.hint(f"job {label}: {printable(record.detail)}")
    return status


def _signal_name(number: int) -> str:
    known = number in list(signal.Signals)
    return signal.Signals(number).name if known else f"SIG{number}"
