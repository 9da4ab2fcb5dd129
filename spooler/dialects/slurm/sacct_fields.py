"""The columns that sacct can show, in the row of a job and in the rows of its steps."""

from collections.abc import Callable
from typing import NamedTuple

from nodeagent.protocol.attempt import Ending, Fault, Usage
from nodeagent.protocol.text import printable
from spooler.dialects.slurm import hostlist
from spooler.dialects.slurm.entries import Entry, exit_code
from spooler.dialects.slurm.job_fields import StepRow, steps_of
from spooler.dialects.slurm.values import full_duration, size_text, time_text
from spooler.dialects.slurm.words import CLUSTER


class Field(NamedTuple):
    name: str
    width: int  # Negative for one that is flush left.
    of_job: Callable[[Entry], object] = lambda entry: ""
    of_step: Callable[[StepRow], object] = lambda row: ""


def _of_both(name: str, width: int, value: Callable[[Entry], object]) -> Field:
    return Field(name, width, value, lambda row: value(row.entry))


def _ending(row: StepRow) -> Ending | None:
    if row.step:
        return row.step.ending
    return row.entry.record.ending if row.entry.record else None


def _step_end(row: StepRow) -> float:
    return (row.step and row.step.ended) or (row.entry.record.ended if row.entry.record else 0)


def step_state(row: StepRow) -> str:
    ending, state = _ending(row), row.entry.state
    if not _step_end(row):
        return "RUNNING"
    if row.step and ending and ending.fault is Fault.MEMORY:
        return "OUT_OF_MEMORY"
    if state == "OUT_OF_MEMORY" and not (row.step and ending):
        return state
    if ending is None and not row.step and state == "FAILED":
        return state
    if ending is None or ending.signal:
        return "CANCELLED"
    return "FAILED" if ending.status else "COMPLETED"


def _step_seconds(row: StepRow) -> int:
    return max(0, int(_step_end(row) or row.entry.call.state.now) - int(row.started))


def _step_cpus(row: StepRow) -> int:
    if row.step:
        return sum(len(share.slots) for share in row.step.shares)
    return len(row.entry.grant.shares[0].slots) if row.entry.grant and row.entry.hosts else 0


def _cpu_time(name: str, seconds: Callable[[Usage], float]) -> Field:
    """Usage is measured for the whole job, and the script's row repeats it."""

    def text(entry: Entry) -> str:
        if entry.usage is None:
            return ""
        used = seconds(entry.usage)
        return f"{int(used // 60):02}:{used % 60:06.3f}" if 0 < used < 3600 else full_duration(used)

    return Field(name, 10, text, lambda row: "" if row.step else text(row.entry))


def _peak(row: StepRow) -> str:
    return f"{row.entry.usage.peak_memory >> 10}K" if row.entry.usage and not row.step else ""


def _derived(entry: Entry) -> str:
    endings = [row.step.ending for row in steps_of(entry) if row.step and row.step.ending]
    return exit_code(max(endings, key=lambda it: (it.signal, it.status), default=Ending()))


def _start(entry: Entry) -> str:
    return time_text(entry.call, entry.started or (entry.end if entry.record else 0))


def _waited(entry: Entry) -> str:
    until = entry.started or (entry.record.ended if entry.record else entry.call.state.now)
    return full_duration(until - entry.job.submitted)


MEASURED = ("MaxRSS", "SystemCPU", "TotalCPU", "UserCPU")
# bpspool does not measure these, so they are empty, as on a Slurm that gathers no such figures.
_UNMEASURED = (
    "AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy "
    "ConsumedEnergyRaw MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode "
    "MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask MaxVMSize "
    "MaxVMSizeNode MaxVMSizeTask MinCPU MinCPUNode MinCPUTask TRESUsageInAve TRESUsageInMax "
    "TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutTot AdminComment SystemComment "
    "Reservation Flags Layout"
)
FIELDS = (
    _of_both("Account", 10, lambda it: printable(it.job.spec.account)),
    Field("AllocCPUS", 10, lambda it: it.cpus, _step_cpus),
    Field("AllocNodes", 10, lambda it: len(it.hosts), lambda row: len(row.hosts)),
    Field(
        "AllocTRES",
        10,
        lambda it: it.resources if it.grant else "",
        lambda row: f"cpu={_step_cpus(row)},node={len(row.hosts)}",
    ),
    _of_both("Cluster", 10, lambda it: CLUSTER),
    Field("Comment", 14, lambda it: it.request.comment),
    Field("Constraints", 19, lambda it: it.request.constraint),
    Field(
        "CPUTime",
        10,
        lambda it: full_duration(it.elapsed * it.cpus),
        lambda row: full_duration(_step_seconds(row) * _step_cpus(row)),
    ),
    Field(
        "CPUTimeRAW",
        10,
        lambda it: it.elapsed * it.cpus,
        lambda row: _step_seconds(row) * _step_cpus(row),
    ),
    Field("DerivedExitCode", 15, _derived),
    Field(
        "Elapsed",
        10,
        lambda it: full_duration(it.elapsed),
        lambda row: full_duration(_step_seconds(row)),
    ),
    Field("ElapsedRaw", 10, lambda it: it.elapsed, _step_seconds),
    _of_both(
        "Eligible", 19, lambda it: time_text(it.call, max(it.job.submitted, it.job.spec.not_before))
    ),
    Field(
        "End",
        19,
        lambda it: time_text(it.call, it.end if it.record else 0),
        lambda row: time_text(row.entry.call, _step_end(row)),
    ),
    Field("ExitCode", 8, lambda it: it.exit_code, lambda row: exit_code(_ending(row) or Ending())),
    Field("GID", 6, lambda it: it.job.owner.gid),
    Field("Group", 9, lambda it: it.job.group),
    Field("JobID", -12, lambda it: it.id, lambda row: f"{row.entry.id}.{row.label}"),
    Field("JobIDRaw", -12, lambda it: it.own_id, lambda row: f"{row.entry.own_id}.{row.label}"),
    Field(
        "JobName",
        10,
        lambda it: it.job.spec.name,
        lambda row: row.step.name if row.step else "batch",
    ),
    Field("MaxRSS", 10, of_step=_peak),
    Field("NCPUS", 10, lambda it: it.cpus, _step_cpus),
    Field("NNodes", 8, lambda it: it.node_count, lambda row: len(row.hosts)),
    Field(
        "NodeList",
        15,
        lambda it: it.node_list or "None assigned",
        lambda row: hostlist.fold(row.hosts),
    ),
    Field("NTasks", 8, of_step=lambda row: row.task_count),
    Field("Partition", 10, lambda it: it.partition),
    Field("Priority", 10, lambda it: it.priority),
    Field("QOS", 10, lambda it: it.request.qos or "normal"),
    Field("Reason", 22, lambda it: it.reason if it.state == "PENDING" else "None"),
    Field("ReqCPUS", 8, lambda it: it.job.spec.needs.min_slots, _step_cpus),
    Field("ReqMem", 10, lambda it: size_text(it.megabytes)),
    Field("ReqNodes", 8, lambda it: it.node_count, lambda row: len(row.hosts)),
    Field("ReqTRES", 10, lambda it: it.resources),
    Field("Reserved", 10, _waited),
    Field("Planned", 10, _waited),
    Field("Start", 19, _start, lambda row: time_text(row.entry.call, row.started)),
    Field("State", 10, lambda it: it.state_in_full, step_state),
    Field(
        "Submit",
        19,
        lambda it: time_text(it.call, it.job.submitted),
        lambda row: time_text(row.entry.call, row.started),
    ),
    _cpu_time("SystemCPU", lambda usage: usage.system_seconds),
    Field(
        "Timelimit", 10, lambda it: full_duration(it.time_limit) if it.time_limit else "UNLIMITED"
    ),
    Field("TimelimitRaw", 10, lambda it: int(it.time_limit // 60) or "UNLIMITED"),
    _cpu_time("TotalCPU", lambda usage: usage.cpu_seconds),
    Field("UID", 6, lambda it: it.job.owner.uid),
    Field("User", 9, lambda it: it.job.owner.name),
    _cpu_time("UserCPU", lambda usage: usage.user_seconds),
    Field("WCKey", 10, lambda it: it.request.wckey),
    Field("WorkDir", 20, lambda it: printable(it.request.chdir)),
    *(Field(name, max(10, len(name))) for name in _UNMEASURED.split()),
)
