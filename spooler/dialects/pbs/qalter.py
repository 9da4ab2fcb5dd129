"""qalter: changes the tasks of a job that have yet to start."""

from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.options import Given
from spooler.dialects.pbs import request as requests
from spooler.dialects.pbs.ids import UNKNOWN_JOB, live_job
from spooler.dialects.pbs.spec import output_path, spec_of
from spooler.dialects.pbs.words import options_of
from spooler.model.job import Job
from spooler.model.refusal import Refusal

LETTERS = "a:A:e:j:l:m:M:N:o:p:P:q:r:S:W:"


async def qalter(call: Call) -> int:
    options, ids = options_of(call.arguments, LETTERS)
    if not options or not ids:
        raise Refusal("give what to change and the job, as in `qalter -N name 12`")
    found = [live_job(call, text) for text in ids]
    for job, tasks in filter(None, found):
        if tasks is not None or job.spec.dialect != "pbs":
            raise Refusal(f"job {job.id}: only a whole job from PBS's qsub can be altered here")
        _alter(call, job, options)
    return 0 if all(found) else UNKNOWN_JOB


def _alter(call: Call, job: Job, options: list[Given]) -> None:
    payload, letters = call.payload(job), {option.name for option in options}
    request = requests.decode("pbs", payload.request)
    if any(option.name == "W" and "depend=" in option.value for option in options):
        request.depend = ""
    requests.take(request, options, call.state.now)
    if not job.waiting and letters - set("AmMNpr"):
        raise Refusal(f"job {job.id} is running, so that cannot change; submit it again")
    payload = replace(
        payload,
        stdout=output_path(call, request, "o") if "o" in letters else payload.stdout,
        stderr=output_path(call, request, "e") if "e" in letters else payload.stderr,
        umask=payload.umask if request.umask is None else request.umask,
        request=requests.encode(request),
    )
    kept = {"placement": job.spec.placement, "attached_to": job.spec.attached_to}
    call.alter(job, replace(spec_of(call, request), **kept), payload)
