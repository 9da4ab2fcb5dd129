"""A job, or one task of it, as qstat and qselect see it."""

from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.protocol.attempt import Usage
from spooler.core.task_states import attempt_state, having, waiting_states
from spooler.dialects.call import Call
from spooler.dialects.pbs.ids import full_id
from spooler.dialects.pbs.launch import queue_name
from spooler.dialects.pbs.request import Request, decode
from spooler.model.attempt import Attempt, Disposition, Record
from spooler.model.job import Job
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.task_state import TaskState


class JobEntry(NamedTuple):
    id: str
    job: Job
    request: Request
    state: str  # Never E, which some clients take for a failure.
    task: int | None
    attempt: Attempt | None
    record: Record | None
    measured: Usage | None = None

    @property
    def queue(self) -> str:
        run = self.attempt or self.record
        granted = run.grant.queue if run and run.grant else ""
        return queue_name(self.request, granted or next(iter(self.job.spec.needs.queues), ""))

    @property
    def hosts(self) -> str:
        run = self.attempt or self.record
        shares = run.grant.shares if run and run.grant else ()
        return "+".join(f"{share.node}/{slot}" for share in shares for slot in share.slots)

    @property
    def usage(self) -> Usage | None:
        return self.record.usage if self.record else self.measured


def entry_of(call: Call, job: Job) -> JobEntry:
    attempt = next(iter(call.state.running.get(job.id, {}).values()), None)
    record = None
    if job.ended:
        record = call.history.first_failure(job) or call.history.last_record(job.id)
    state = _ended_state(call, job) if job.ended else _live_state(call, job, attempt)
    request = decode(job.spec.dialect, call.request(job))
    return JobEntry(
        full_id(job, call.state.site.pbs_server), job, request, state, None, attempt, record
    )


def task_entries(call: Call, whole: JobEntry, tasks: TaskSet, ended: bool) -> Iterator[JobEntry]:
    job, records = whole.job, dict[int, Record]()
    running, position = dict(call.state.running.get(job.id, {})), 0
    while ended and (some := call.history.records(job.id, position)):
        position = some[-1][0]
        records |= {
            t: r for _, r in some if r.disposition is Disposition.END for t in r.tasks & tasks
        }
    waiting = job.waiting
    startable = waiting_states(call.state, job).get(TaskState.WAITING, NO_TASKS)
    for task in tasks:
        if task in running:
            state = _running_state(job, running[task])
        elif task in waiting:
            state = "Q" if task in startable else "W" if whole.state == "W" else "H"
        elif ended:
            state = _ended_state(call, job)
        else:
            continue
        name = full_id(job, call.state.site.pbs_server, task)
        yield JobEntry(name, job, whole.request, state, task, running.get(task), records.get(task))


def _ended_state(call: Call, job: Job) -> str:
    return "C" if call.state.site.pbs.torque else "F" if job.ended else "X"


def _live_state(call: Call, job: Job, attempt: Attempt | None) -> str:
    if attempt:
        return _running_state(job, attempt)
    found = waiting_states(call.state, job)
    if TaskState.WAITING in found:
        return "Q"
    return "W" if having(found, TaskState.DEFERRED) and not having(found, TaskState.HELD) else "H"


def _running_state(job: Job, attempt: Attempt) -> str:
    return "S" if TaskState.SUSPENDED in attempt_state(job, attempt) else "R"
