"""Jobs as listings see them: a row for a running task, and for waiting tasks in one state."""

import time
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.protocol.attempt import Usage
from spooler.core.read_only import ReadOnlyState
from spooler.core.task_states import TaskStates, attempt_state, having, waiting_states
from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.gridengine.instances import Instance
from spooler.model.attempt import Attempt
from spooler.model.job import Hold, Job
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.task_state import TaskState

HOLDS = {"hu": Hold.USER, "ho": Hold.OPERATOR, "hs": Hold.SYSTEM}
ALL_HOLDS = (*HOLDS, "hd", "hj", "ha")
_ON_HOLD = TaskState.HELD | TaskState.BLOCKED  # Grid Engine calls a dependency a hold.
LIVE = frozenset("prs")
DEPARTMENT = "defaultdepartment"
_BASE_PRIORITY = 0.055  # What Grid Engine's urgency and tickets give to jobs that are all alike.


class Row(Struct, gc=False):
    job: Job
    state: str
    priority: float
    time: str
    slots: int
    tasks: TaskSet
    task_list: str = ""  # Empty unless the job is an array.
    attempt: Attempt | None = None
    queue: str = ""  # QUEUE@HOST
    role: str = ""  # MASTER or SLAVE, where a row stands for one slot.
    used: Usage | None = None  # So far, if it was measured.

    @property
    def moment(self) -> float:
        return self.attempt.started if self.attempt else self.job.submitted

    @property
    def project(self) -> str:
        return self.job.spec.needs.project or "NA"

    @property
    def user_priority(self) -> float:
        return _normalised(self.job)

    @property
    def usage(self) -> str:
        if self.used is None:
            return "NA         NA      NA" if self.attempt else ""
        cpu, gigabytes = self.used.cpu_seconds, self.used.peak_memory / 2**30
        return format_duration(cpu, "{days}:{hours:02}") + f" {gigabytes * cpu:7.5f} NA"


class Listing(NamedTuple):
    queues: list[tuple[Instance, list[Row]]]  # For a listing by queue.
    running: list[Row]  # Those that stand under no queue.
    waiting: Iterable[Row]
    ended: list[Row]


def running_rows(state: ReadOnlyState, job: Job, states: Collection[str]) -> Iterator[Row]:
    """`states` are the words of qstat -s."""
    for attempt in state.attempts_of(job):
        task, queue = attempt.id.task, attempt.grant.queue
        flags = attempt_state(job, attempt)
        suspended = TaskState.SUSPENDED in flags
        if ("s" if suspended else "r") not in states and not any(
            word in states and task in job.holds.get(hold, NO_TASKS) for word, hold in HOLDS.items()
        ):
            continue
        node = state.nodes.get(attempt.host)
        stopped = "S" if node and queue in node.suspended else "s"
        letters = (
            "d" * (TaskState.CANCELLED in flags)
            + "h" * (TaskState.HELD in flags)
            + "R" * (attempt.id.ordinal > 1 and _was_requeued(job))
            + (stopped if suspended else "r")
        )
        yield Row(
            job,
            letters,
            _priority(job),
            _stamp(int(attempt.started)),
            attempt.grant.slots,
            job.spec.tasks.one(task),
            str(task) if job.spec.array else "",
            attempt,
            f"{queue}@{attempt.host}" if queue else "",
        )


def waiting_rows(call: Call, job: Job, states: Collection[str]) -> list[Row]:
    spec, found = job.spec, waiting_states(call.state, job)
    tasks = job.waiting if "p" in states else _held_for(job, found, states)
    if not tasks:
        return []
    stamp = _stamp(int(job.submitted))
    slots = call.scheduler.pending_slots(job) if spec.needs.environment else spec.needs.min_slots
    if not (spec.array or job.errors or job.attempts_made):  # Most jobs, so it is worth the speed.
        (only,) = found
        if only is TaskState.WAITING:
            return [Row(job, "qw", _priority(job), stamp, slots, tasks)]
        return [Row(job, "hqw" if only & _ON_HOLD else "qw", 0, stamp, slots, tasks)]
    marks = {
        "E": having(found, TaskState.ERROR),
        "h": having(found, _ON_HOLD),
        "R": TaskSet.of(job.attempts_made.keys() - job.errors.keys(), tasks.step),
    }
    groups = {"": tasks}
    for letter, marked in marks.items():
        if marked and (letter != "R" or _was_requeued(job)):
            groups = {
                letters + more: part
                for letters, group in groups.items()
                for more, part in (("", group - marked), (letter, group & marked))
                if part
            }
    priority = 0 if all("h" in letters for letters in groups) else _priority(job)
    return [
        Row(job, _waiting_state(letters), priority, stamp, slots, group, _listed(job, group))
        for letters, group in groups.items()
    ]


def ended_row(job: Job) -> Row:
    tasks, stamp = job.spec.tasks, _stamp(int(job.submitted))
    return Row(job, "z", 0, stamp, job.spec.needs.min_slots, tasks, _listed(job, tasks))


def by_task(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if row.task_list:
            yield from (replace(row, task_list=str(task)) for task in row.tasks)
        else:
            yield row


def by_node(row: Row) -> Iterator[Row]:
    """A running task's part on each of its nodes."""
    assert row.attempt
    grant = row.attempt.grant
    for share in grant.shares:
        yield replace(row, queue=f"{grant.queue}@{share.node}", slots=len(share.slots))


def by_slot(state: ReadOnlyState, row: Row) -> Iterator[Row]:
    """Takes apart a row of `by_node`. A script that is not the first task has a row of its own."""
    assert row.attempt
    first = row.queue.partition("@")[2] in ("", row.attempt.host)
    environment = state.site.environments.get(row.attempt.grant.environment)
    apart = first and environment is not None and not environment.job_is_first_task
    for slot in range((row.slots or 1) + apart):
        yield replace(row, slots=1, role="MASTER" if first and slot == 0 else "SLAVE")


def range_list(tasks: TaskSet) -> str:
    """As Grid Engine writes it: `1,2,7-11:2,13-16:1`."""
    ranges: list[range] = []
    for start, stop in tasks.runs:
        run = range(start, stop, tasks.step)
        last = ranges[-1] if ranges else None
        if last and len(run) == 1 and (len(last) == 1 or start - last[-1] == last.step):
            ranges[-1] = range(last.start, start + 1, start - last[-1])
        else:
            ranges.append(run)
    return ",".join(
        f"{run.start}-{run[-1]}:{run.step}" if len(run) > 2 else ",".join(map(str, run))
        for run in ranges
    )


def _held_for(job: Job, found: TaskStates, states: Collection[str]) -> TaskSet:
    """The waiting tasks that have one of these kinds of hold."""
    if ("ha" in states and having(found, TaskState.DEFERRED)) or (
        "hj" in states and any(not each.each_task for each in job.unmet)
    ):
        return job.waiting
    tasks = having(found, TaskState.STUCK) if "hj" in states else NO_TASKS
    if "hd" in states and any(each.each_task for each in job.unmet):
        tasks |= having(found, TaskState.BLOCKED)
    for word, hold in HOLDS.items():
        if word in states and hold in job.holds:
            tasks |= job.holds[hold]
    return job.waiting & tasks if tasks else NO_TASKS


def _was_requeued(job: Job) -> bool:
    """Grid Engine does not call it a restart when a job runs again after a repair."""
    return not job.closed_a_queue and not any("error cleared" in text for _, text in job.timeline)


def _waiting_state(letters: str) -> str:
    return letters + ("q" if "R" in letters else "qw")


def _listed(job: Job, tasks: TaskSet) -> str:
    return range_list(tasks) if job.spec.array else ""


def _normalised(job: Job) -> float:
    return min(1, max(0, (job.spec.priority + 1024) / 2048))


def _priority(job: Job) -> float:
    return _BASE_PRIORITY + (_normalised(job) if job.spec.priority else 0.5)


@lru_cache(maxsize=4096)
def _stamp(second: int) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(second))
