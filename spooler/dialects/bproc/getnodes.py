"""getnodes: prints the nodes of the caller's job as a list that bpsh and bpcp take."""

from spooler.dialects.bproc import options, reach
from spooler.dialects.call import Call
from spooler.model.refusal import Refusal


async def getnodes(call: Call) -> int:
    line = options.read(call, "[JOB]", ())
    if line is None:
        return 0
    attempts = [call.inside] if call.inside else []
    match line.operands:
        case [] if not attempts:
            raise Refusal("this is not a job; call it from one, or name a running job's id")
        case []:
            pass
        case [job] if job.isascii() and job.isdigit() and len(job) < 19:
            if not (call.inside and call.inside.id.job == int(job)):
                attempts = list(call.state.running.get(int(job), {}).values())
            if not attempts:
                raise Refusal(f"job {job} is not running; `qstat` lists the jobs")
        case _:
            raise Refusal("it takes at most a job's id: getnodes [JOB]")
    numbers = (str(node.number) for attempt in attempts for node in reach.granted(call, attempt))
    call.out(",".join(dict.fromkeys(numbers)) + "\n")
    return 0
