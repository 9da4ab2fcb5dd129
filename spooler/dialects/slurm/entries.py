"""A row of squeue, sacct or scontrol: a job, a task that has begun, or tasks that wait alike."""

import pwd
from collections.abc import Iterator
from functools import cached_property

from nodeagent.protocol.attempt import Ending, Fault, Usage
from spooler.core.task_states import attempt_state, waiting_states
from spooler.dialects.call import Call
from spooler.dialects.slurm import hostlist, ids
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.needs import MEGABYTE, tasks_per_node
from spooler.dialects.slurm.partitions import default_partition
from spooler.dialects.slurm.request import Request, decode
from spooler.dialects.slurm.words import items
from spooler.model.attempt import Attempt, Disposition, Failure, Grant, Record
from spooler.model.job import Hold, Job
from spooler.model.task_set import TaskSet
from spooler.model.task_state import TaskState

STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "OUT_OF_MEMORY": "OOM",
    "REQUEUED": "RQ",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "STOPPED": "ST",
    "SPECIAL_EXIT": "SE",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "REQUEUE_HOLD": "RH",
    "REQUEUE_FED": "RF",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
    "RESV_DEL_HOLD": "RD",
}
LIVE = frozenset({"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"})
_BY_FAILURE = {
    Failure.CANCELLED: "CANCELLED",
    Failure.TIMEOUT: "TIMEOUT",
    Failure.MEMORY: "OUT_OF_MEMORY",
    Failure.NODE_LOST: "NODE_FAIL",
    Failure.PREEMPTED: "PREEMPTED",
    Failure.REQUEUED: "REQUEUED",
    Failure.HELD: "REQUEUED",
}
_REASONS = {"TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}
_OUT_OF_MEMORY, _NOT_LAUNCHED = "0:125", "0:53"  # Slurm's own codes stand in a signal's place.
_MOST_LISTED = 1000


class Entry:
    """It is made from live objects, so print it before the next `await`."""

    def __init__(
        self,
        call: Call,
        job: Job,
        tasks: TaskSet,
        flags: TaskState = TaskState.WAITING,
        attempt: Attempt | None = None,
        record: Record | None = None,
    ) -> None:
        self.call, self.job, self.tasks, self.flags = call, job, tasks, flags
        self.attempt, self.record = attempt, record
        run = attempt or record
        self.grant: Grant | None = run.grant if run else None
        self.started = run.started if run else 0
        self.usage = record.usage if record else None if attempt else Usage()  # None is unknown.
        self.state = _state(flags, attempt, record)

    @cached_property
    def request(self) -> Request:
        return request_of(self.call, self.job)

    @property
    def task(self) -> int | None:
        """None for a row of several."""
        return self.tasks.first if self.tasks.first == self.tasks.last else None

    @property
    def indices(self) -> str:
        """Some clients read no step in a range, so Slurm writes one only for a long one."""
        tasks, limit = self.tasks, self.job.spec.max_running
        is_listed = tasks.step > 1 and len(tasks) <= (10 if len(tasks.runs) == 1 else _MOST_LISTED)
        text = ",".join(map(str, tasks)) if is_listed else str(tasks)
        return f"{text}%{limit}" if limit and self.task is None else text

    @property
    def id(self) -> str:
        if not self.job.spec.array:
            return str(self.job.id)
        return f"{self.job.id}_" + (f"[{self.indices}]" if self.task is None else self.indices)

    @property
    def own_id(self) -> int:
        return self.job.id if self.task is None else ids.own_id(self.job, self.task)

    @property
    def partition(self) -> str:
        if self.grant:
            return self.grant.queue
        return ",".join(self.job.spec.needs.queues) or default_partition(self.call)

    @property
    def hosts(self) -> list[str]:
        return self.grant.nodes if self.grant else []

    @property
    def node_list(self) -> str:
        return hostlist.fold(self.hosts)

    @property
    def node_count(self) -> int:
        needs = self.job.spec.needs
        wanted = needs.whole_nodes or needs.min_slots // (needs.per_node or needs.min_slots or 1)
        return len(self.hosts) or wanted

    @property
    def cpus(self) -> int:
        return self.grant.slots if self.grant else self.job.spec.needs.min_slots

    @property
    def task_count(self) -> int:
        if self.grant and self.grant.shares and not self.request.exclusive:
            return sum(tasks_per_node(self.request, self.grant))
        return self.request.ntasks or (self.request.ntasks_per_node or 1) * self.node_count

    @property
    def megabytes(self) -> int:
        """For the whole job; 0 if it asked for none."""
        if self.request.mem:
            return self.request.mem * self.node_count
        return self.job.spec.needs.memory * self.cpus // MEGABYTE

    @property
    def resources(self) -> str:
        gpus = self.job.spec.needs.gpus * self.node_count
        counts = {"billing": self.cpus, "cpu": self.cpus, "gres/gpu": gpus}
        words = [f"{name}={count}" for name, count in counts.items() if count]
        words += [f"mem={self.megabytes}M"] * bool(self.megabytes)
        return ",".join([*words, f"node={self.node_count}"])

    @property
    def time_limit(self) -> float:
        """0 for none."""
        limits = [self.job.spec.needs.run_time, self.grant.run_time if self.grant else 0]
        if not self.grant and (queue := self.call.state.site.queues.get(self.partition)):
            limits.append(queue.run_time)
        return min(filter(None, limits), default=0)

    @property
    def elapsed(self) -> float:
        end = self.record.ended if self.record else self.call.state.now
        return max(0, int(end) - int(self.started)) if self.started else 0

    @property
    def end(self) -> float:
        """When it has ended, or else must; 0 if that is not known."""
        if self.record:
            return self.record.ended
        return self.started + self.time_limit if self.started and self.time_limit else 0

    @property
    def restarts(self) -> int:
        if self.attempt:
            return self.attempt.id.ordinal - 1
        if self.record:
            return max(0, self.record.attempt - 1)
        return self.job.attempts_made.get(self.tasks.first, 0)

    @property
    def priority(self) -> int:
        return 0 if TaskState.HELD in self.flags else max(1, 10_000 + self.job.spec.priority)

    @property
    def exit_code(self) -> str:
        if self.state == "OUT_OF_MEMORY":
            return _OUT_OF_MEMORY
        if not self.record or self.state not in ("COMPLETED", "FAILED"):
            return "0:0"
        if (ending := self.record.ending) is None:
            return "0:0" if self.record.succeeded else _NOT_LAUNCHED
        return exit_code(ending) if self.record.succeeded or self.record.status else "1:0"

    @property
    def state_in_full(self) -> str:
        """For sacct, which names who cancelled a job, and knows no COMPLETING."""
        detail = self.record.detail if self.record else ""
        if self.state == "CANCELLED" and (name := detail.partition("cancelled by ")[2]):
            uid = self.job.owner.uid if name == self.job.owner.name else _uid_of(name)
            return self.state if uid is None else f"CANCELLED by {uid}"
        return "RUNNING" if self.state == "COMPLETING" else self.state

    @property
    def reason(self) -> str:
        if self.state == "FAILED" and self.record:
            return "JobLaunchFailure" if self.record.failure else "NonZeroExitCode"
        return self._why_pending() if self.state == "PENDING" else _REASONS.get(self.state, "None")

    def _why_pending(self) -> str:
        job, flags = self.job, self.flags
        if flags is TaskState.WAITING:
            if 0 < job.spec.max_running <= len(self.call.state.running.get(job.id, ())):
                return "JobArrayTaskLimit"
            possible = self.call.scheduler.could_ever_run(job.owner, job.group, job.spec.needs)
            return "Resources" if possible else "PartitionConfig"
        if TaskState.HELD in flags:
            return "JobHeldUser" if job.holds.keys() == {Hold.USER} else "JobHeldAdmin"
        if TaskState.STUCK in flags:
            return "DependencyNeverSatisfied"
        if TaskState.ERROR in flags:
            return "JobLaunchFailure"
        return "Dependency" if TaskState.BLOCKED in flags else "BeginTime"


def request_of(call: Call, job: Job) -> Request:
    return decode(call.request(job)) if job.spec.dialect == "slurm" else Request()


def exit_code(ending: Ending) -> str:
    if ending.fault is Fault.MEMORY:
        return _OUT_OF_MEMORY
    return f"{0 if ending.signal else ending.status}:{ending.signal}"


def live_entries(call: Call, job: Job, chosen: TaskSet | None = None) -> Iterator[Entry]:
    for flags, tasks in waiting_states(call.state, job).items():
        if tasks := tasks if chosen is None else tasks & chosen:
            yield Entry(call, job, tasks, flags)
    for attempt in call.state.attempts_of(job, chosen) if job.id in call.state.running else ():
        tasks = job.spec.tasks.one(attempt.id.task)
        yield Entry(call, job, tasks, attempt_state(job, attempt), attempt)


def ended_entries(
    call: Call, job: Job, chosen: TaskSet | None = None, reruns: bool = False
) -> Iterator[Entry]:
    """With `reruns`, also the attempts after which a task ran again."""
    position = 0
    while (job.started or job.failed) and (page := call.history.records(job.id, position, 500)):
        position = page[-1][0]
        for _, record in page:
            tasks = record.tasks if chosen is None else record.tasks & chosen
            if tasks and (reruns or record.disposition is Disposition.END):
                yield Entry(call, job, tasks, record=record)


def one_by_one(entry: Entry) -> Iterator[Entry]:
    if entry.task is not None:
        yield entry
        return
    for task in entry.tasks:
        yield Entry(entry.call, entry.job, entry.tasks.one(task), entry.flags, None, entry.record)


def states_named(text: str) -> frozenset[str]:
    by_letters = {letters: name for name, letters in STATES.items()}
    names = {by_letters.get(word, word) for word in items(text.upper())}
    if unknown := sorted(names - {"ALL", *STATES}):
        cure = f"choose among all, {', '.join(STATES)}"
        raise SlurmError(f"Invalid job state specified: {unknown[0]}", cure=cure)
    return frozenset(STATES if "ALL" in names else names)


def _state(flags: TaskState, attempt: Attempt | None, record: Record | None) -> str:
    if record:
        if record.failure in _BY_FAILURE:
            return _BY_FAILURE[record.failure]
        return "COMPLETED" if record.succeeded else "FAILED"
    if attempt is None:
        return "PENDING"
    if attempt.failure or attempt.cancelled or attempt.ending:
        return "COMPLETING"
    return "SUSPENDED" if TaskState.SUSPENDED in flags else "RUNNING"


def _uid_of(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None
