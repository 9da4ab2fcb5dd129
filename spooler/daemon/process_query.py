"""Asks the agents about running attempts, for `bpspool ps` and `bpspool usage`."""

import time
from collections import defaultdict

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId
from spooler.core import records
from spooler.daemon.live_call import LiveCall
from spooler.daemon.measuring import ask_agents, measure
from spooler.model import requests
from spooler.model.attempt import Record
from spooler.model.job import Job


async def processes(call: LiveCall, request: requests.ProcessQuery) -> None:
    call.require_trust()
    user = request.user or call.user.name
    if user != call.user.name:
        call.require_manager()
    state = call.state
    wanted: defaultdict[str, set[AttemptId]] = defaultdict(set)
    owners: dict[int, str] = {}
    for node, attempts in state.hosted.items():
        for attempt in attempts:
            if user in ("*", owner := state.jobs[attempt.job].owner.name):
                owners[attempt.job] = owner
                wanted[node].add(attempt)
                wanted[state.site.master].add(attempt)
    found = {
        node: [each for each in listed.processes if each.attempt in wanted[node]]
        for node, listed in (await ask_agents(call.spooler, wanted)).items()
    }
    call.reply(requests.Processes(found, owners, sorted(wanted.keys() - found.keys())))


async def running_records(call: LiveCall, jobs: list[Job]) -> list[Record]:
    """The accounts that their attempts would have if they ended now.

    Only the owner and managers may make the agents measure. Others get what has been reported.
    """
    state, now = call.state, time.time()
    running = [(job, each) for job in jobs for each in state.running.get(job.id, {}).values()]
    found = {attempt.id: records.of_attempt(job, attempt, now) for job, attempt in running}
    used, _ = await measure(call.spooler, (each for job, each in running if call.may_control(job)))
    return [replace(record, usage=used.get(name, record.usage)) for name, record in found.items()]
