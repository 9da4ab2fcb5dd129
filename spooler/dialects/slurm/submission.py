"""What sbatch, salloc and srun share: a request becomes the model's job, or is refused."""

import os

from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.slurm import dependencies, values
from spooler.dialects.slurm.errors import SlurmError, Unsubmittable
from spooler.dialects.slurm.needs import needs_of
from spooler.dialects.slurm.request import MAIL_TYPES, Request
from spooler.dialects.slurm.words import items
from spooler.dialects.suitability import why_never
from spooler.model.job import JobSpec, MailWhen
from spooler.model.needs import Needs

KILL_WAIT = 30
_MAIL = {
    "BEGIN": (MailWhen.BEGIN,),
    "END": (MailWhen.END,),
    "FAIL": (MailWhen.FAIL,),
    "ALL": (MailWhen.BEGIN, MailWhen.END, MailWhen.FAIL, MailWhen.REQUEUE, MailWhen.STUCK),
    "REQUEUE": (MailWhen.REQUEUE,),
    "INVALID_DEPEND": (MailWhen.STUCK,),
    **{when.name: (when,) for when in MailWhen if when.name.startswith("TIME_LIMIT")},
}


def spec_of(call: Call, request: Request, hints: list[str]) -> JobSpec:
    """Raises Unsubmittable for a job that the cluster as it is could never run."""
    try:
        array, max_running = values.array(request.array) if request.array else (None, 0)
    except ValueError as error:
        cure = f'"--array={request.array[:80]}": {error}'
        raise Unsubmittable("Invalid job array specification", cure=cure) from None
    spec = JobSpec(
        name=request.job_name,
        dialect="slurm",
        needs=needs_of(call, request),
        array=array,
        max_running=max_running,
        dependencies=dependencies.read(call, request.dependency, request.job_name),
        logged=request.command == "sbatch",
        kill_wait=KILL_WAIT,
        tasks_have_ids=array is not None,
        ends_on_error=True,
    )
    spec = with_settings(spec, request)
    unknown = (kind for kind in request.mail_type if kind not in MAIL_TYPES)
    hints += [f"--mail-type has no {kind[:40]}, so Slurm ignores that word" for kind in unknown]
    check_possible(call, spec, hints)
    return spec


def with_settings(spec: JobSpec, request: Request) -> JobSpec:
    """The fields that follow from the request alone."""
    return replace(
        spec,
        name=request.job_name,
        any_dependency="?" in request.dependency,
        cancel_if_stuck=request.kill_on_invalid_dep or request.command != "sbatch",
        not_before=request.begin,
        priority=-request.nice,
        rerunnable=request.requeue and request.command == "sbatch",
        account=request.account,
        mail_on=tuple(sorted({when for kind in request.mail_type for when in _MAIL.get(kind, ())})),
        mail_to=tuple(items(request.mail_user)) if set(request.mail_type) & _MAIL.keys() else (),
        mail_once="ARRAY_TASKS" not in request.mail_type,
        time_warning=request.signal,
    )


def check_possible(call: Call, spec: JobSpec, hints: list[str]) -> None:
    if not (obstacle := why_never(call, spec, call.user, call.group)):
        return
    if "GpuModel" in obstacle:  # That requirement is a long pattern.
        machines = (node.machine for node in call.state.nodes.values())
        models = "; ".join(sorted({it.gpu_model for it in machines if it and it.gpu_model}))
        obstacle = f"no node that suits has GPUs of that type alone; there are {models or 'none'}"
    if any(node.slots for node in call.state.nodes.values()):
        raise Unsubmittable(_lack(call, spec.needs), cure=obstacle)
    hints.append(f"the job will wait, since no known node can run it: {obstacle}")


def _lack(call: Call, needs: Needs) -> str:
    def is_possible(part: Needs) -> bool:
        return call.scheduler.could_ever_run(call.user, call.group, part)

    if needs.gpus and not is_possible(Needs(gpus=1)):
        return "Invalid generic resource (gres) specification"
    if "Features" in needs.requirements and not is_possible(Needs(requirements=needs.requirements)):
        return "Invalid feature specification"
    return "Requested node configuration is not available"


def directory_of(call: Call, request: Request) -> bytes:
    if not call.directory and not os.path.isabs(request.chdir):
        raise SlurmError("the current directory is gone; cd to one that exists")
    return os.path.join(call.directory, request.chdir) if request.chdir else call.directory


def trial_line(call: Call, spec: JobSpec) -> str:
    """For --test-only. When the job would start is not worked out."""
    queues = ",".join(spec.needs.queues) or "any"
    cpus = spec.needs.min_slots
    return f"{call.command}: Job can start using {cpus} processors in partition {queues}\n"
