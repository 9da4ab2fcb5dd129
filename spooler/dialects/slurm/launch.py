"""Gives a job what Slurm would: its variables, its output files, and word of why it was ended."""

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol import host_files
from nodeagent.protocol.attempt import Launch
from spooler.dialects import shells
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.launch import amend, variables
from spooler.dialects.script_text import interpreter
from spooler.dialects.slurm import hostlist, ids, patterns, values
from spooler.dialects.slurm.needs import tasks_per_node
from spooler.dialects.slurm.request import Request, decode
from spooler.dialects.slurm.words import CLUSTER
from spooler.model.attempt import Attempt, Failure, Record, Stage
from spooler.model.job import Job
from spooler.model.user_log import UserLogEvent

# Launchers that see SLURM_ variables would start their daemons with srun, and talk to slurmctld.
_FOR_MPIRUN = {
    b"OMPI_MCA_ras": b"^slurm",
    b"OMPI_MCA_plm": b"^slurm",
    b"OMPI_MCA_ess": b"^slurm",
    b"PRTE_MCA_ras": b"^slurm",
    b"PRTE_MCA_plm": b"^slurm",
    b"HYDRA_RMK": b"user",
}
_LOGIN_OPTION = re.compile(rb"--login|-[A-Za-z]*l[A-Za-z]*")
_LAST_WORDS = {
    Failure.CANCELLED: "*** JOB {id} ON {host} CANCELLED AT {time} ***",
    Failure.TIMEOUT: "*** JOB {id} ON {host} CANCELLED AT {time} DUE TO TIME LIMIT ***",
    Failure.MEMORY: "Detected 1 oom-kill event(s) in StepId={id}.batch: {detail}",
    Failure.NODE_LOST: "*** JOB {id} ON {host} CANCELLED AT {time} DUE TO NODE FAILURE ***",
}


class Streams(NamedTuple):
    stdin: bytes
    stdout: bytes
    stderr: bytes


def streams(request: Request, marks: patterns.Values) -> Streams:
    output = request.output or (b"slurm-%A_%a.out" if request.array else b"slurm-%j.out")
    given = (request.input or b"none", output, request.error or output)
    named = (b"/dev/null" if each.lower() == b"none" else each for each in given)
    return Streams(*(patterns.fill(each, marks, request.chdir) for each in named))


def marks_of(job: Job, task: int | None, node: str) -> patterns.Values:
    own = job.id if task is None else ids.own_id(job, task)
    index = task if job.spec.array else None
    return patterns.of_job(job.id, own, index, job.spec.name, job.owner.name, node)


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    job, attempt = context.job, context.attempt
    request = decode(context.payload.request)
    tasks = tasks_per_node(request, attempt.grant)
    texts = job_variables(job, attempt, request, tasks)
    if request.command == "sbatch":
        texts |= _of_a_script(attempt, request)
        launch = _as_script(context, request, launch)
    if host_files.OPEN_MPI in launch.files:  # mpirun starts a rank for each task, not for each CPU.
        rows = [row for row in zip(attempt.grant.nodes, tasks, strict=True) if row[1]]
        launch = replace(launch, files=launch.files | host_files.contents(rows))
    given = variables(launch)
    for_mpirun = {name: value for name, value in _FOR_MPIRUN.items() if name not in given}
    return amend(launch, for_mpirun | encoded(texts))


def encoded(texts: dict[str, object]) -> dict[bytes, bytes]:
    return {name.encode(): os.fsencode(str(value)) for name, value in texts.items()}


def job_variables(
    job: Job, attempt: Attempt, request: Request, tasks: list[int]
) -> dict[str, object]:
    grant, own = attempt.grant, ids.own_id(job, attempt.id.task)
    nodes = hostlist.fold(grant.nodes)
    texts: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER,
        **dict.fromkeys(("JOB_ID", "JOBID"), own),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), nodes),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(grant.shares)),
        "JOB_NAME": job.spec.name,
        "JOB_USER": job.owner.name,
        "JOB_UID": job.owner.uid,
        "JOB_GID": job.owner.gid,
        "JOB_PARTITION": grant.queue,
        "JOB_CPUS_PER_NODE": hostlist.counts(len(share.slots) for share in grant.shares),
        "TASKS_PER_NODE": hostlist.counts(tasks),
        "JOB_START_TIME": int(attempt.started),
    }
    counted = sum(tasks) if request.ntasks or request.ntasks_per_node else 0
    limit = attempt.time_limit(job.spec)
    if_given: dict[str, object] = {
        **dict.fromkeys(("NTASKS", "NPROCS"), counted),
        "JOB_END_TIME": limit and int(attempt.started + limit),
        "JOB_ACCOUNT": request.account,
        "JOB_QOS": request.qos or "normal",
        "JOB_DEPENDENCY": request.dependency,
        "JOB_CONSTRAINTS": request.constraint,
        "RESTART_COUNT": attempt.id.ordinal - 1,
        "CPUS_PER_TASK": request.cpus_per_task,
        "NTASKS_PER_NODE": request.ntasks_per_node,
        "MEM_PER_NODE": request.mem,
        "MEM_PER_CPU": request.mem_per_cpu,
        "MEM_PER_GPU": request.mem_per_gpu,
        "CPUS_PER_GPU": request.cpus_per_gpu,
        "GPUS": request.gpus,
        "GPUS_PER_NODE": request.gpus_per_node,
        "GPUS_PER_TASK": request.gpus_per_task,
    }
    texts |= {name: value for name, value in if_given.items() if value}
    if array := job.spec.array:
        texts |= {"ARRAY_JOB_ID": job.id, "ARRAY_TASK_ID": attempt.id.task}
        texts |= {"ARRAY_TASK_MIN": array.first, "ARRAY_TASK_MAX": array.last}
        texts |= {"ARRAY_TASK_COUNT": len(array), "ARRAY_TASK_STEP": array.step}
    return {f"SLURM_{name}": value for name, value in texts.items()}


def _of_a_script(attempt: Attempt, request: Request) -> dict[str, object]:
    first = attempt.grant.shares[0]
    texts: dict[str, object] = {
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), 0),
        "SLURM_CPUS_ON_NODE": len(first.slots),
        "SLURMD_NODENAME": first.node,
        "ENVIRONMENT": "BATCH",
        "PWD": os.fsdecode(request.chdir),
    }
    if first.gpus:
        texts["SLURM_GPUS_ON_NODE"] = len(first.gpus)
        texts["SLURM_JOB_GPUS"] = ",".join(map(str, first.gpus))
    return texts


def _as_script(context: LaunchContext, request: Request, launch: Launch) -> Launch:
    attempt = context.attempt
    stdin, stdout, stderr = streams(request, marks_of(context.job, attempt.id.task, attempt.host))
    if attempt.current.stage is Stage.JOB:
        launch = _with_login(context, request, launch)
    return replace(
        launch,
        stdin=stdin,
        stdout=stdout,
        stderr=None if stderr == stdout else stderr,
        truncate=not request.append and attempt.step == 0,
    )


def _with_login(context: LaunchContext, request: Request, launch: Launch) -> Launch:
    """A profile may set PATH anew, and the script must still find its own srun."""
    shell, *options = interpreter(context.payload.script or b"")
    is_login = bool(options and _LOGIN_OPTION.fullmatch(options[0])) and not shell.endswith(b"csh")
    if not (is_login or request.reads_login_files):
        return launch
    folders = variables(launch)[b"PATH"].split(b":")
    ours = b":".join(each for each in folders if each.startswith(context.agent_directory))
    only_ours = amend(launch, {b"PATH": ours})
    if is_login and (restore := shells.restoring_path(shell, only_ours)):
        return replace(launch, argv=(shell, *options, b"-c", restore + b'. "$0"', *launch.argv[2:]))
    if request.reads_login_files:
        return replace(shells.after_login(context.shell, only_ours), environment=launch.environment)
    return launch


def has_last_words(record: Record | None) -> bool:
    return bool(record and record.ending and record.failure in _LAST_WORDS)


def last_words(event: UserLogEvent, stored: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The line in a script's standard error that says why it was ended."""
    request, record, task = decode(stored), event.record, event.tasks.first
    assert record and record.failure
    own = (
        ids.task_id(event.job, values.array(request.array)[0], task) if request.array else event.job
    )
    index = task if request.array else None
    marks = patterns.of_job(event.job, own, index, record.name, record.owner, event.host)
    when = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(event.time))
    line = _LAST_WORDS[record.failure].format(
        id=own, host=event.host, time=when, detail=record.detail
    )
    if not (path := streams(request, marks).stderr).startswith(b"/dev/"):
        yield path, f"slurmstepd: error: {line}\n".encode(errors="replace")
