"""Answers `bpspool trace`. A trace lies where the script ran, and is fetched for other hosts."""

import asyncio
import os
import time

from nodeagent.protocol.layout import TRACES
from nodeagent.protocol.messages import ReadTrace
from spooler.daemon.live_call import LiveCall
from spooler.dialects.attach import agent_directory
from spooler.model.job import Job
from spooler.model.refusal import NotPermitted, Refusal
from spooler.model.requests import TracePlace, TraceQuery

PATIENCE_SECONDS = 30


async def trace(call: LiveCall, request: TraceQuery) -> None:
    master = call.state.site.master
    own = call.spooler.home.agent if call.host == master else os.fsdecode(agent_directory(call))
    folder = f"{own}/{TRACES}"
    if request.job is None:
        call.reply(TracePlace(folder, "", call.host))
        return
    job = call.find(request.job)
    call.require_control(job)
    notes = [attempt.note for attempt in call.state.attempts_of(job)]
    notes += [record.note for _, record in call.history.records(job.id, limit=1000)]
    said = tuple(dict.fromkeys(filter(None, notes)))
    host = job.spec.attached_to or master
    fetched = b"" if host == call.host else await _fetch(call, job, host)
    call.reply(TracePlace(f"{folder}/{job.id}", job.spec.name, host, said, fetched))


async def _fetch(call: LiveCall, job: Job, host: str) -> bytes:
    if call.user.uid not in (0, job.owner.uid):
        raise NotPermitted(f"only the owner of job {job.id} may read its trace")
    away = Refusal(f"the trace of job {job.id} is on {host}, which does not answer; try it later")
    if host not in call.state.nodes or not call.state.nodes[host].connected:
        raise away
    order, awaited = ReadTrace(time.time_ns(), job.id), call.spooler.awaited_traces
    awaited[host, order.number] = asyncio.get_running_loop().create_future()
    try:
        call.spooler.port.send(host, order)
        return await asyncio.wait_for(awaited[host, order.number], PATIENCE_SECONDS)
    except TimeoutError:
        raise away from None
    finally:
        del awaited[host, order.number]
