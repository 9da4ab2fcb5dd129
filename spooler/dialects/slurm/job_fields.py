"""The columns that squeue can show, for jobs and for steps."""

from collections.abc import Callable
from typing import NamedTuple

from spooler.dialects.slurm import dependencies, hostlist, launch
from spooler.dialects.slurm.entries import STATES, Entry
from spooler.dialects.slurm.formats import Field, or_null
from spooler.dialects.slurm.values import brief_duration, size_text, time_text
from spooler.dialects.slurm.words import CLUSTER
from spooler.model.job_step import JobStep


def streams(entry: Entry) -> launch.Streams:
    if entry.request.command != "sbatch":
        return launch.Streams(b"", b"", b"")
    marks = launch.marks_of(entry.job, entry.task, next(iter(entry.hosts), "%N"))
    return launch.streams(entry.request, marks)


def gres(entry: Entry) -> str:
    kind, count = entry.request.gpu_type, entry.job.spec.needs.gpus
    words = [":".join(filter(None, ("gpu", kind, str(count))))] * bool(count)
    words += [f"{name}:{amount}" for name, amount in entry.request.gres.items()]
    return ",".join(f"gres:{word}" for word in words) or "N/A"


def licenses(entry: Entry) -> str:
    return or_null(",".join(f"{name}:{count}" for name, count in entry.request.licenses.items()))


def _place(entry: Entry) -> str:
    return entry.node_list if (reason := entry.reason) == "None" else f"({reason})"


def _limit(entry: Entry, used: float = 0) -> str:
    return brief_duration(entry.time_limit - used) if entry.time_limit else "UNLIMITED"


def _start(entry: Entry) -> str:
    return time_text(entry.call, entry.started or entry.job.spec.not_before, "N/A")


def _memory(entry: Entry) -> int:
    return entry.request.mem or entry.request.mem_per_cpu or entry.megabytes


JOB_FIELDS: tuple[Field[Entry], ...] = (
    Field("a", "Account", "ACCOUNT", lambda it: or_null(it.job.spec.account)),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", gres),
    Field("c", "MinCpus", "MIN_CPUS", lambda it: it.job.spec.needs.per_node or 1),
    Field("d", "MinTmpDisk", "MIN_TMP_DISK", lambda it: size_text(it.request.tmp)),
    Field("e", "EndTime", "END_TIME", lambda it: time_text(it.call, it.end, "N/A")),
    Field("f", "Feature", "FEATURES", lambda it: or_null(it.request.constraint)),
    Field("g", "GroupName", "GROUP", lambda it: it.job.group),
    Field(
        "h", "OverSubscribe", "OVER_SUBSCRIBE", lambda it: "NO" if it.request.exclusive else "OK"
    ),
    Field("i", "JobArrayID", "JOBID", lambda it: it.id),
    Field("j", "Name", "NAME", lambda it: it.job.spec.name),
    Field("k", "Comment", "COMMENT", lambda it: or_null(it.request.comment)),
    Field("l", "TimeLimit", "TIME_LIMIT", _limit),
    Field("m", "MinMemory", "MIN_MEMORY", lambda it: size_text(_memory(it))),
    Field("n", "ReqNodes", "REQ_NODES", lambda it: hostlist.fold(it.request.nodelist)),
    Field("o", "Command", "COMMAND", lambda it: or_null(it.request.script)),
    Field("p", "Priority", "PRIORITY", lambda it: f"{it.priority / 2**32:.14f}"),
    Field("q", "QOS", "QOS", lambda it: it.request.qos or "normal"),
    Field("r", "Reason", "REASON", lambda it: it.reason),
    Field("t", "StateCompact", "ST", lambda it: STATES[it.state]),
    Field("u", "UserName", "USER", lambda it: it.job.owner.name),
    Field("v", "Reservation", "RESERVATION", lambda it: "(null)"),
    Field("w", "WCKey", "WCKEY", lambda it: or_null(it.request.wckey)),
    Field("x", "ExcNodes", "EXC_NODES", lambda it: hostlist.fold(it.request.exclude)),
    Field("y", "Nice", "NICE", lambda it: -it.job.spec.priority),
    Field("z", "Sct", "S:C:T", lambda it: "*:*:*"),
    Field("A", "JobID", "JOBID", lambda it: it.own_id),
    Field("B", "BatchHost", "EXEC_HOST", lambda it: next(iter(it.hosts), "n/a")),
    Field("C", "NumCPUs", "CPUS", lambda it: it.cpus),
    Field("D", "NumNodes", "NODES", lambda it: it.node_count),
    Field("E", "Dependency", "DEPENDENCY", lambda it: dependencies.remaining(it.call, it.job)),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda it: it.job.id),
    Field("G", "GroupID", "GROUP", lambda it: it.job.owner.gid),
    Field(
        "K", "ArrayTaskID", "ARRAY_TASK_ID", lambda it: it.indices if it.job.spec.array else "N/A"
    ),
    Field("L", "TimeLeft", "TIME_LEFT", lambda it: _limit(it, it.elapsed)),
    Field("M", "TimeUsed", "TIME", lambda it: brief_duration(it.elapsed)),
    Field("N", "NodeList", "NODELIST", lambda it: it.node_list),
    Field("P", "Partition", "PARTITION", lambda it: it.partition),
    Field("Q", "PriorityLong", "PRIORITY", lambda it: it.priority),
    Field("R", "ReasonList", "NODELIST(REASON)", _place),
    Field("S", "StartTime", "START_TIME", _start),
    Field("T", "State", "STATE", lambda it: it.state),
    Field("U", "UserID", "UID", lambda it: it.job.owner.uid),
    Field("V", "SubmitTime", "SUBMIT_TIME", lambda it: time_text(it.call, it.job.submitted)),
    Field("W", "Licenses", "LICENSES", licenses),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda it: "(null)"),
    Field("Z", "WorkDir", "WORK_DIR", lambda it: or_null(it.request.chdir)),
    Field("", "Cluster", "CLUSTER", lambda it: CLUSTER),
    Field("", "NumTasks", "TASKS", lambda it: it.task_count),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda it: it.request.cpus_per_task or 1),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda it: it.resources),
    Field("", "exit_code", "EXIT_CODE", lambda it: it.exit_code),
    Field("", "Requeue", "REQUEUE", lambda it: int(bool(it.job.spec.rerunnable))),
    Field("", "RestartCnt", "RESTART_COUNT", lambda it: it.restarts),
    Field("", "StdIn", "STDIN", lambda it: or_null(streams(it).stdin)),
    Field("", "StdOut", "STDOUT", lambda it: or_null(streams(it).stdout)),
    Field("", "StdErr", "STDERR", lambda it: or_null(streams(it).stderr)),
)


class StepRow(NamedTuple):
    entry: Entry
    step: JobStep | None  # None for the script.

    @property
    def label(self) -> str:
        return str(self.step.number) if self.step else "batch"

    @property
    def hosts(self) -> list[str]:
        return [share.node for share in self.step.shares] if self.step else self.entry.hosts[:1]

    @property
    def started(self) -> float:
        return self.step.started if self.step else self.entry.started

    @property
    def task_count(self) -> int:
        return sum(share.programs for share in self.step.shares) if self.step else 1


def steps_of(entry: Entry) -> list[StepRow]:
    run = entry.attempt or entry.record
    if not (run and entry.started):
        return []
    script = [StepRow(entry, None)] * (not entry.job.spec.attached_to)
    return script + [StepRow(entry, step) for step in run.job_steps]


STEP_FIELDS: tuple[Field[StepRow], ...] = (
    Field("i", "StepID", "STEPID", lambda it: f"{it.entry.id}.{it.label}"),
    Field("j", "StepName", "NAME", lambda it: it.step.name if it.step else "batch"),
    Field("u", "UserName", "USER", lambda it: it.entry.job.owner.name),
    Field("A", "NumTasks", "TASKS", lambda it: it.task_count),
    Field("M", "TimeUsed", "TIME", lambda it: brief_duration(it.entry.call.state.now - it.started)),
    Field("N", "Nodes", "NODELIST", lambda it: hostlist.fold(it.hosts)),
    Field("P", "Partition", "PARTITION", lambda it: it.entry.partition),
    Field("S", "StartTime", "START_TIME", lambda it: time_text(it.entry.call, it.started)),
    Field("U", "UserID", "UID", lambda it: it.entry.job.owner.uid),
)
_IN_MEGABYTES: dict[str, Callable[[Entry], object]] = {
    "m": lambda it: f"{_memory(it)}M",
    "d": lambda it: f"{it.request.tmp}M",
}
UNCONVERTED = [it._replace(value=_IN_MEGABYTES.get(it.letter, it.value)) for it in JOB_FIELDS]
