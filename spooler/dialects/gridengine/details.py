"""All that is known of one job, as `qstat -j` and `qsub -verify` print it."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId, Usage, User
from nodeagent.protocol.text import printable
from spooler.core.read_only import ReadOnlyState
from spooler.dialects.call import Call
from spooler.dialects.durations import format_duration
from spooler.dialects.gridengine import waiting_reasons
from spooler.dialects.gridengine.readings import size
from spooler.dialects.gridengine.request import Request, decode
from spooler.model.job import Job, JobSpec

COLUMN = 28
MOST_TASKS = 1000  # Of one job, that get a line of their own.
_IN_ITS_WORDS = {
    r"cannot write (.*): ": r"""can't open output file "\1": """,
    r"cannot read (.*): .*": r"can't open \1 as dummy input file",
    r"cannot enter (.*): ": r"can't chdir to \1: ",
}


def request_of(call: Call, job: Job) -> Request:
    """A job of another dialect is given the options that would have made it."""
    spec, needs = job.spec, job.spec.needs
    if spec.dialect == "gridengine" and not job.ended:
        return decode(spec.dialect, call.request(job))
    amounts = {
        "h_rt": int(needs.run_time),
        "s_rt": int(needs.warning_time),
        "mem_free": needs.memory,
        "h_vmem": needs.memory_limit,
        "gpu": needs.gpus,
        **dict(needs.consumables),
    }
    request = Request(
        hard_resources=tuple((name, str(amount)) for name, amount in amounts.items() if amount),
        hard_queues=needs.queues,
        environment=needs.environment,
        slots=(needs.min_slots, needs.max_slots),
        hold_jid=tuple(str(each.job) for each in spec.dependencies if not each.each_task),
        mail_list=spec.mail_to,
    )
    if job.ended or job.owner.uid != call.user.uid:
        return request
    payload = call.payload(job)
    words = tuple(map(os.fsdecode, payload.argv))
    return replace(
        request,
        directory=os.fsdecode(payload.directory),
        stdout=os.fsdecode(payload.stdout),
        stderr=os.fsdecode(payload.stderr or b""),
        merge=payload.stderr is None,
        binary=payload.script is None,
        program=words[0] if words and payload.script is None else "",
        arguments=words[payload.script is None :],
    )


def own_variables(call: Call, job: Job) -> dict[str, str]:
    """The job's environment if it is the caller's; not even a manager sees another's."""
    if job.owner.uid != call.user.uid:
        return {}
    pairs = (os.fsdecode(entry).partition("=") for entry in call.payload(job).environment)
    return {name: value for name, _, value in pairs}


def passed_variables(request: Request, variables: Mapping[str, str]) -> dict[str, str]:
    names = variables if request.all_variables else request.variables
    return {name: variables[name] for name in names if name in variables}


def predecessors(job: Job | None, each_task: bool) -> list[int]:
    unmet = job.unmet if job else ()
    return sorted({each.job for each in unmet if each.each_task == each_task})


def successors(state: ReadOnlyState | None, job: Job | None, each_task: bool) -> list[int]:
    if not (state and job):
        return []
    return [
        other
        for other in sorted(state.dependents.get(job.id, ()))
        if any(
            each.job == job.id and each.each_task == each_task for each in state.jobs[other].unmet
        )
    ]


def error_reasons(job: Job) -> Iterator[tuple[int, str]]:
    """By task, with Grid Engine's prefix of a time, a uid and a pid that we do not know."""
    stamp = time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(job.started or job.submitted))
    for task in sorted(job.errors)[:MOST_TASKS]:
        reason = job.errors[task]
        for ours, theirs in _IN_ITS_WORDS.items():
            reason = re.sub(f"^{ours}", theirs, reason)
        lead = "" if reason.startswith(("exit_status", "error:")) else "error: "
        yield task or 1, f"{stamp} [{job.owner.uid}:0]: {lead}{reason}"


def mail_list(request: Request, owner: User) -> tuple[str, ...]:
    return request.mail_list or (f"{owner.name}@{request.submit_host}".rstrip("@"),)


def slot_range(request: Request) -> str:
    least, most = request.slots
    return f"{least},{most}" if most == least + 1 else request.slot_range


def describe(
    spec: JobSpec,
    request: Request,
    owner: User,
    group: str,
    job: Job | None = None,
    call: Call | None = None,
    variables: Mapping[str, str] | None = None,
    used: Mapping[AttemptId, Usage] = {},
) -> str:
    """Without `job`, it has not been submitted. Pass `variables` only for their owner's eyes."""
    variables, state = variables or {}, call.state if call else None
    passed = {"TERM": "NONE"} | passed_variables(request, variables)
    array = spec.array
    fields: dict[str, object] = {
        "job_number": job.id if job else "unassigned",
        "exec_file": job and f"job_scripts/{job.id}",
        "submission_time": job and time.ctime(job.submitted),
        "owner": owner.name,
        "uid": str(owner.uid),
        "group": group,
        "gid": str(owner.gid),
        "sge_o_home": request.home,
        "sge_o_log_name": owner.name,
        "sge_o_path": variables.get("SGE_O_PATH"),
        "sge_o_shell": request.login_shell,
        "sge_o_workdir": request.submit_directory,
        "sge_o_host": request.submit_host,
        "execution_time": spec.not_before and time.ctime(spec.not_before),
        "account": spec.account or (job and "sge"),
        "cwd": request.directory,
        "stderr_path_list": _path_list(request.stderr),
        "reserve": request.reserve and "y",
        "merge": request.merge and "y",
        "hard resource_list": _pairs(request.hard_resources),
        "soft resource_list": _pairs(request.soft_resources),
        "mail_options": "".join(letter for letter in "abens" if letter in request.mail_options),
        "mail_list": ",".join(mail_list(request, owner)),
        "notify": str(spec.notify).upper(),
        "job_name": spec.name,
        "stdout_path_list": _path_list(request.stdout),
        "stdin_path_list": _path_list(request.stdin),
        "priority": spec.priority,
        "jobshare": "0",
        "hard_queue_list": ",".join(request.hard_queues),
        "soft_queue_list": ",".join(request.soft_queues),
        "restart": {True: "y", False: "n", None: ""}[spec.rerunnable],
        "shell_list": request.interpreter and f"NONE:{request.interpreter}",
        "verify": not job and "-verify",
        "env_list": _pairs(passed.items()) if job else ",".join(("TERM", *request.variables)),
        "job_args": ",".join(request.arguments),
        "script_file": request.program,
        "parallel environment": request.environment
        and f"{request.environment} range: {slot_range(request)}",
        "jid_predecessor_list (req)": ",".join(request.hold_jid),
        "jid_predecessor_list": _ids(predecessors(job, each_task=False)),
        "jid_successor_list": _ids(successors(state, job, each_task=False)),
        "ja_ad_predecessor_list": _ids(predecessors(job, each_task=True)),
        "ja_ad_successor_list": _ids(successors(state, job, each_task=True)),
        "project": spec.needs.project,
        "job-array tasks": array and f"{array.first}-{array.last}:{array.step}",
        "maximum concurrency": spec.max_running,
        "context": _pairs(request.context),
        "binding": job and "NONE",
        "job_type": _job_type(request),
    }
    lines = [_line(name, str(value)) for name, value in fields.items() if value]
    if job and call:
        lines += _progress(call, job, used)
    return "".join(lines)


def _progress(call: Call, job: Job, used: Mapping[AttemptId, Usage]) -> Iterator[str]:
    attempts = call.state.running.get(job.id, {})
    running = sorted(attempts)[:MOST_TASKS]
    for task in running:
        yield _line(f"usage      {task or 1:4}", _usage_text(used.get(attempts[task].id)))
    yield from (_line(f"binding    {task or 1:4}", "NONE") for task in running)
    for task, text in error_reasons(job):
        yield f"error reason       {task:4}:      {printable(text)}\n"
    for at, reason in enumerate(waiting_reasons.of_job(call, job)):
        yield f"{'' if at else 'scheduling info:':{COLUMN}}{printable(reason.text)}\n"


def _usage_text(usage: Usage | None) -> str:
    """`mem` and `maxvmem` are worked out as for qacct."""
    if usage is None:
        return "cpu=N/A, mem=N/A, io=N/A, vmem=N/A, maxvmem=N/A"
    cpu, peak = usage.cpu_seconds, usage.peak_memory
    spent = f"cpu={format_duration(cpu)}, mem={peak * cpu / 2**30:.5f} GB s"
    return f"{spent}, io=N/A, vmem=N/A, maxvmem={size(peak, 3) if peak else 'N/A'}"


def _line(name: str, value: str) -> str:
    label = f"{name}:  " if name == "parallel environment" else f"{name}: ".ljust(COLUMN)
    return f"{label}{printable(value)}\n"


def _job_type(request: Request) -> str:
    kinds = {"binary": request.binary, "no_shell": not request.through_shell}
    return " ".join(kind for kind, holds in kinds.items() if holds) or "NONE"


def _path_list(path: str) -> str:
    return path and f"NONE:NONE:{path}"


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{name}={value}" for name, value in pairs)


def _ids(jobs: Sequence[int]) -> str:
    return ",".join(map(str, jobs))
