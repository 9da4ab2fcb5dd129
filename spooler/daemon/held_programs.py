"""The failed programs at which a script waits. Only the agent of the script's host knows them."""

import asyncio
import time

from nodeagent.protocol.messages import AskHeld, HeldPrograms
from nodeagent.protocol.text import printable
from spooler.daemon.live_call import LiveCall
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.requests import Reason, RetryPrograms

SHOWN = 10
LOOKING_SECONDS, ACTING_SECONDS = 3, 30


async def reasons(call: LiveCall, job: Job) -> list[Reason]:
    lines = await _ask(call, job, None, LOOKING_SECONDS) if _may_wait(call, job) else None
    if not lines:
        return []
    cure = (
        f"mend it and run `bpspool retry {job.id}`, or let the failure through with "
        f"`bpspool retry --skip {job.id}`"
    )
    return [Reason("its script waits at a program that failed", cure, tuple(lines))]


async def retry(call: LiveCall, request: RetryPrograms) -> None:
    job = call.find(request.job)
    call.require_control(job)
    lines = await _ask(call, job, request.skip, ACTING_SECONDS) if _may_wait(call, job) else []
    if lines is None:
        raise Refusal(f"the agent of {job.spec.attached_to} does not answer; see `bpspool status`")
    if not lines:
        cure = f"see `bpspool why {job.id}`; only `bpspool run --pause-on-failure` makes one wait"
        raise Refusal(f"no failed program of job {job.id} waits; {cure}")
    call.reply(lines)


def _may_wait(call: LiveCall, job: Job) -> bool:
    return bool(job.spec.attached_to and call.state.running.get(job.id))


async def _ask(call: LiveCall, job: Job, skip: bool | None, seconds: float) -> list[str] | None:
    host, awaited = job.spec.attached_to, call.spooler.awaited_holds
    if not host or host not in call.state.nodes or not call.state.nodes[host].connected:
        return None
    question = AskHeld(time.time_ns(), job.id, SHOWN, skip)
    answer: asyncio.Future[HeldPrograms] = asyncio.get_running_loop().create_future()
    awaited[host, question.number] = answer
    try:
        call.spooler.port.send(host, question)
        held = await asyncio.wait_for(answer, seconds)
    except TimeoutError:
        return None
    finally:
        del awaited[host, question.number]
    more = [f"and {held.count - SHOWN} more"] if held.count > SHOWN else []
    return [*map(printable, held.lines[:SHOWN]), *more]
