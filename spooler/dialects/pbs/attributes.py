"""The body of `qstat -f`."""

import os
import time
from collections.abc import Iterator

from spooler.core.dependency import never_met
from spooler.dialects.call import Call
from spooler.dialects.pbs.dress import default_name
from spooler.dialects.pbs.entries import Entry
from spooler.dialects.text import printable
from spooler.model.attempt import Record

SIGNALLED = 256  # PBS adds this to the signal that ended a job.
NEVER_RAN = -1


def clock(seconds: float) -> str:
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"


def describe(call: Call, entry: Entry) -> str:
    pairs = (
        f"    {name} = {printable(str(value))}\n"
        for name, value in _pairs(call, entry)
        if value != ""
    )
    return f"Job Id: {entry.id}\n{''.join(pairs)}\n"


def _pairs(call: Call, entry: Entry) -> Iterator[tuple[str, object]]:
    job, request, record, server = entry.job, entry.request, entry.record, call.state.site.master
    run = entry.attempt or record
    yield "Job_Name", job.spec.name
    yield "Job_Owner", f"{job.owner.name}@{server}"
    if record:
        yield "resources_used.cput", clock(entry.cpu_seconds)
        yield "resources_used.mem", f"{record.usage.peak_memory >> 10}kb"
    if run and run.started:
        yield (
            "resources_used.walltime",
            clock((record.ended if record else call.state.now) - run.started),
        )
    yield "job_state", entry.state
    yield "queue", entry.queue
    yield "server", server
    yield "Account_Name", job.spec.account
    yield "ctime", time.ctime(job.submitted)
    yield "depend", request.depend
    yield from _paths(call, entry)
    if run and run.grant:
        yield (
            "exec_host",
            "+".join(f"{s.node}/{slot}" for s in run.grant.shares for slot in s.slots),
        )
    yield "Execution_Time", time.ctime(job.spec.not_before) if job.spec.not_before else ""
    yield "Hold_Types", "".join(hold[0] for hold in job.holds) + "s" * bool(job.unmet) or "n"
    yield "Join_Path", request.join
    yield "Keep_Files", request.keep
    yield "Mail_Points", request.mail_points or "n"
    yield "Mail_Users", request.mail_users
    yield "Priority", job.spec.priority
    yield "qtime", time.ctime(job.submitted)
    yield "Rerunable", bool(entry.attempt.rerunnable if entry.attempt else job.spec.rerunnable)
    for name, value in sorted({"ncpus": job.spec.needs.min_slots, **request.resources}.items()):
        yield f"Resource_List.{name}", value
    yield "stime", time.ctime(run.started) if run and run.started else ""
    yield "array_indices_submitted", (job.spec.array if entry.task is None else None) or ""
    yield "array_index", "" if entry.task is None else entry.task
    yield "comment", record.detail if record else _comment(call, entry)
    if record:
        yield "Exit_status", _exit_status(record)
        yield "exit_status", _exit_status(record)  # Torque's spelling.
    yield "project", job.spec.needs.project


def _paths(call: Call, entry: Entry) -> Iterator[tuple[str, str]]:
    if entry.job.spec.dialect == "pbs" and call.may_control(entry.job):
        payload = call.payload(entry.job)
        for name, stream, path in (("Error", "e", payload.stderr), ("Output", "o", payload.stdout)):
            if path and path.endswith(b"/"):
                path += default_name(entry.job, entry.request, stream, entry.task)
            yield f"{name}_Path", f"{call.state.site.master}:{os.fsdecode(path or b'')}"


def _comment(call: Call, entry: Entry) -> str:
    job = entry.job
    if errors := [text for task, text in job.errors.items() if entry.task in (None, task)]:
        return f"{errors[0]}; mend that, then run `qrls {job.id}`"
    if entry.state == "Q" and entry.task is None:
        return f"Not Running: {call.state.scheduler.explain(job, call.state.now).summary}"
    return never_met(call.state, job) if entry.state == "H" else ""


def _exit_status(record: Record) -> int:
    if record.ending is None:
        return NEVER_RAN
    return SIGNALLED + record.ending.signal if record.ending.signal else record.ending.status
