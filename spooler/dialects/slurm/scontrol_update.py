"""scontrol update: changes a job, or drains a node."""

from math import inf

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.options import Given
from spooler.dialects.slurm import dependencies, values
from spooler.dialects.slurm.entries import request_of
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.ids import Target
from spooler.dialects.slurm.needs import needs_of
from spooler.dialects.slurm.request import Request, encode, invalid, take
from spooler.dialects.slurm.selection import hosts_in
from spooler.dialects.slurm.submission import check_possible, with_settings
from spooler.model.events import Drain, Extend
from spooler.model.job import Job

# Each key, with the option of sbatch that it stands for.
_AT_ANY_TIME = {
    "JobName": "job-name",
    "Name": "job-name",
    "TimeLimit": "time",
    "Comment": "comment",
    "Account": "account",
    "QOS": "qos",
    "WCKey": "wckey",
    "Nice": "nice",
    "Requeue": "requeue",
    "MailType": "mail-type",
    "MailUser": "mail-user",
    "ArrayTaskThrottle": "throttle",
    "Dependency": "dependency",
    "StartTime": "begin",
    "EligibleTime": "begin",
}
_WHILE_PENDING = {
    "Partition": "partition",
    "NumTasks": "ntasks",
    "CPUsPerTask": "cpus-per-task",
    "NumNodes": "nodes",
    "TasksPerNode": "ntasks-per-node",
    "MinCPUsNode": "mincpus",
    "MinMemoryNode": "mem",
    "MinMemoryCPU": "mem-per-cpu",
    "Gres": "gres",
    "Features": "constraint",
    "ReqNodeList": "nodelist",
    "ExcNodeList": "exclude",
    "Licenses": "licenses",
    "StdOut": "output",
    "StdErr": "error",
}
_OPTIONS = {key.lower(): option for key, option in (_AT_ANY_TIME | _WHILE_PENDING).items()}


def update_job(call: Call, target: Target, settings: dict[str, str]) -> None:
    job = target.job
    if unknown := sorted(settings.keys() - _OPTIONS):
        cure = f"choose among {', '.join((*_AT_ANY_TIME, *_WHILE_PENDING))}"
        raise SlurmError(f"Update of this parameter is not supported: {unknown[0]}", cure=cure)
    if job.spec.dialect != "slurm":
        raise SlurmError(f"job {job.id} is not Slurm's; change it with its own commands")
    if target.tasks is not None:
        raise SlurmError(f"one task cannot be changed alone; name the array, {job.id}")
    options = {_OPTIONS[key]: value for key, value in settings.items()}
    reshapes = not options.keys().isdisjoint(_WHILE_PENDING.values())
    if reshapes and job.id in call.state.running:
        raise SlurmError(f"Job is no longer pending execution for job {job.id}", bare=True)
    request = _changed_request(call, job, options)
    spec = with_settings(job.spec, request)
    if "throttle" in options:
        spec = replace(spec, max_running=_number("ArrayTaskThrottle", options["throttle"]))
    if "dependency" in options:
        found = dependencies.read(call, request.dependency, request.job_name, job)
        spec = replace(spec, dependencies=found)
    if reshapes:
        spec = replace(spec, needs=needs_of(call, request))
    if "time" in options:
        spec = replace(spec, needs=replace(spec.needs, run_time=60 * request.time))
    if spec.needs != job.spec.needs:
        check_possible(call, spec, [])
    extension = _extension(call, job, spec.needs.run_time) if "time" in options else None
    call.alter(job, spec, replace(call.payload(job), request=encode(request)))
    if extension:
        call.apply(extension)


def _changed_request(call: Call, job: Job, options: dict[str, str]) -> Request:
    request, given = request_of(call, job), dict(options)
    if (limit := given.get("time", "")).startswith(("+", "-")) and limit != "-1":
        try:
            change = values.minutes(limit[1:]) * int(f"{limit[0]}1")
        except ValueError as error:
            raise invalid("time", limit, str(error)) from None
        granted = (int(each.grant.run_time // 60) for each in call.state.attempts_of(job))
        minutes = request.time or max(granted, default=0)
        given["time"] = str(max(1, minutes + change)) if minutes else "0"
    if "requeue" in given and not _number("Requeue", given["requeue"]):
        given["no-requeue"] = given.pop("requeue")
    if given.keys() & {"mem", "mem-per-cpu"}:
        request.mem = request.mem_per_cpu = request.mem_per_gpu = 0
    take(request, call.state.now, [Given(name, value) for name, value in given.items()])
    return request


def _extension(call: Call, job: Job, seconds: float) -> Extend | None:
    """No limit means the longest that the site and the queues of its running tasks allow."""
    grants, site = [each.grant for each in call.state.attempts_of(job)], call.state.site
    queues = (site.queues[each.queue] for each in grants if each.queue in site.queues)
    caps = site.requests.max.run_time, *(queue.run_time for queue in queues)
    most = min(filter(None, caps), default=inf)
    if seconds > most:
        cure = f"its partition, or the site, allows {values.brief_duration(most)} at most"
        raise SlurmError(f"Requested time limit is invalid for job {job.id}", cure=cure, bare=True)
    if all((seconds or most) <= (each.run_time or inf) for each in grants):
        return None
    if not call.is_manager:
        cure = "only a manager can give more time to a job that runs; ask one"
        raise SlurmError(f"Access/permission denied for job {job.id}", cure=cure, bare=True)
    return Extend(job.id, seconds or (most if most < inf else 0))


def _number(key: str, text: str) -> int:
    try:
        return values.number(text, least=0)
    except ValueError as error:
        raise SlurmError(f"Invalid {key} value: {text}", cure=str(error)) from None


def update_nodes(call: Call, listed: str, settings: dict[str, str]) -> None:
    state, reason = settings.pop("state", "").upper(), settings.pop("reason", "")
    drains = state == "DRAIN"
    if settings or not ((drains and reason) or state in ("RESUME", "UNDRAIN", "IDLE")):
        raise SlurmError("a node takes State=DRAIN with a Reason, or State=RESUME")
    names = hosts_in(listed)
    if unknown := [name for name in names if name not in call.state.nodes]:
        raise SlurmError(f"Invalid node name specified: {unknown[0]}", cure="`sinfo -N` lists them")
    for name in names:
        call.apply(Drain(name, printable(reason) if drains else ""))
