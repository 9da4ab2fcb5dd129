"""Asks the agents about running attempts, for `bpspool ps` and `bpspool usage`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId
from spooler.core import records
from spooler.daemon.live_call import LiveCall
from spooler.model import requests
from spooler.model.attempt import Record
from spooler.model.job import Job

PATIENCE_SECONDS = 5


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
        for node, listed in (await _ask_agents(call, wanted)).items()
    }
    call.reply(requests.Processes(found, owners, sorted(wanted.keys() - found.keys())))


async def running_records(call: LiveCall, jobs: list[Job]) -> list[Record]:
    """The accounts that their attempts would have if they ended now.

    Only the owner and managers may make the agents measure. Others get what has been reported.
    """
    state, now = call.state, time.time()
    running = [(job, each) for job in jobs for each in state.running.get(job.id, {}).values()]
    found = {attempt.id: records.of_attempt(job, attempt, now) for job, attempt in running}
    wanted: defaultdict[str, set[AttemptId]] = defaultdict(set)
    for job, attempt in running:
        visited = attempt.elastic.visited if attempt.elastic else ()
        hosts = {attempt.current.host, *attempt.grant.nodes, *visited} - attempt.moved_usage.keys()
        for host in hosts if call.may_control(job) else ():
            wanted[host].add(attempt.id)
    for node, listed in (await _ask_agents(call, wanted)).items():
        for name, usage in listed.usage:
            if name in wanted[node]:
                found[name] = replace(found[name], usage=found[name].usage + usage)
    return list(found.values())


async def _ask_agents(
    call: LiveCall, wanted: Mapping[str, set[AttemptId]]
) -> dict[str, messages.ProcessList]:
    nodes, spooler = call.state.nodes, call.spooler
    asked = {name for name in wanted if name in nodes and nodes[name].connected}
    found: dict[str, messages.ProcessList] = {}
    number, complete = time.time_ns(), asyncio.Event()

    def note(node: str, listed: messages.ProcessList) -> None:
        if node in asked:
            found[node] = listed
        if found.keys() >= asked:
            complete.set()

    spooler.process_queries[number] = note
    try:
        for name in asked:
            spooler.port.send(name, messages.ListProcesses(number, tuple(wanted[name])))
        with suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), PATIENCE_SECONDS if asked else 0)
    finally:
        del spooler.process_queries[number]
    return found
