"""All that is known of a job, for `qstat -f`: as text, PBS's JSON or Torque's XML."""

import html
import json
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

from nodeagent.protocol.text import printable
from spooler.core.task_states import never_met
from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.pbs.entries import JobEntry
from spooler.dialects.pbs.launch import default_name
from spooler.dialects.pbs.resources import chunks_of
from spooler.model.attempt import Record

SIGNALLED = 256  # PBS adds this to the signal that ended a job.
NEVER_RAN = -1


def as_text(call: Call, entries: Iterable[JobEntry]) -> Iterator[str]:
    for entry in entries:
        lines = (f"    {name} = {value}\n" for name, value in _shown(call, entry))
        yield f"Job Id: {entry.id}\n{''.join(lines)}\n"


def as_json(call: Call, entries: Iterable[JobEntry]) -> Iterator[str]:
    server = call.state.site.pbs_server
    yield f'{{\n"timestamp":{int(call.state.now)},\n"pbs_server":{json.dumps(server)},\n"Jobs":{{'
    for count, entry in enumerate(entries):
        body = json.dumps(_tree(call, entry), indent=4, separators=(",", ":"))
        yield f"{',' if count else ''}\n{json.dumps(entry.id)}:{body}"
    yield "\n}\n}\n"


def as_xml(call: Call, entries: Iterable[JobEntry]) -> Iterator[str]:
    """On one line, where Torque's clients look for it."""
    yield "<Data>"
    for entry in entries:
        yield _element("Job", {"Job_Id": entry.id} | _tree(call, entry))
    yield "</Data>\n"


def _element(name: str, value: object) -> str:
    if isinstance(value, dict):
        return f"<{name}>{''.join(map(_element, value, value.values()))}</{name}>"
    return f"<{name}>{html.escape(str(value), quote=False)}</{name}>"


def _tree(call: Call, entry: JobEntry) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in _shown(call, entry):
        group, _, leaf = name.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[leaf] = value
    return tree


def _shown(call: Call, entry: JobEntry) -> Iterator[tuple[str, int | str]]:
    for name, value in _pairs(call, entry):
        if value != "":
            yield name, value if type(value) is int else printable(str(value))


def _pairs(call: Call, entry: JobEntry) -> Iterator[tuple[str, object]]:
    job, request, record, host = entry.job, entry.request, entry.record, call.state.site.master
    run = entry.attempt or record
    yield "Job_Name", job.spec.name
    yield "Job_Owner", f"{job.owner.name}@{host}"
    if usage := entry.usage:
        yield "resources_used.cput", format_duration(usage.cpu_seconds)
        yield "resources_used.mem", f"{usage.peak_memory >> 10}kb"
    if run and run.started:
        yield (
            "resources_used.walltime",
            format_duration((record.ended if record else call.state.now) - run.started),
        )
    yield "job_state", entry.state
    yield "queue", entry.queue
    yield "server", call.state.site.pbs_server
    yield "Account_Name", job.spec.account
    yield "ctime", time.ctime(job.submitted)
    yield "depend", request.depend
    yield from _paths(call, entry)
    yield "exec_host", entry.hosts
    yield "Execution_Time", time.ctime(job.spec.not_before) if job.spec.not_before else ""
    yield "Hold_Types", "".join(hold[0] for hold in job.holds) + "s" * bool(job.unmet) or "n"
    yield "Join_Path", request.join
    yield "Keep_Files", request.keep
    yield "Mail_Points", request.mail_points or "n"
    yield "Mail_Users", request.mail_users
    yield "Priority", job.spec.priority
    yield "qtime", time.ctime(job.submitted)
    yield "Rerunable", bool(entry.attempt.rerunnable if entry.attempt else job.spec.rerunnable)
    derived = {"ncpus": job.spec.needs.min_slots, "nodect": chunks_of(request).count}
    for name, value in sorted((request.resources | derived).items()):
        yield f"Resource_List.{name}", value
    yield "stime", time.ctime(run.started) if run and run.started else ""
    yield "array_indices_submitted", (job.spec.array if entry.task is None else None) or ""
    yield "array_index", "" if entry.task is None else entry.task
    yield "comment", comment(call, entry)
    if record:
        yield "Exit_status", _exit_status(record)
        yield "exit_status", _exit_status(record)  # Torque's spelling.
    yield "project", request.project or job.spec.needs.project


def _paths(call: Call, entry: JobEntry) -> Iterator[tuple[str, str]]:
    if entry.job.spec.dialect == "pbs" and call.may_control(entry.job):
        payload = call.payload(entry.job)
        for name, stream, path in (("Error", "e", payload.stderr), ("Output", "o", payload.stdout)):
            if path and path.endswith(b"/"):
                path += default_name(entry.job, entry.request, stream, entry.task)
            yield f"{name}_Path", f"{call.state.site.master}:{os.fsdecode(path or b'')}"


def comment(call: Call, entry: JobEntry) -> str:
    job = entry.job
    if entry.record:
        return entry.record.detail
    if errors := [text for task, text in job.errors.items() if entry.task in (None, task)]:
        return f"{errors[0]}; mend that, then run `qrls {job.id}`"
    if entry.state == "Q" and entry.task is None:
        return f"Not Running: {call.scheduler.explain(job, call.state.now).summary}"
    return never_met(call.state, job) if entry.state == "H" else ""


def _exit_status(record: Record) -> int:
    if record.ending is None:
        return NEVER_RAN
    return SIGNALLED + record.ending.signal if record.ending.signal else record.ending.status
