"""Answers `bpspool ps`: asks the agents for the processes of the attempts that a caller may see."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId
from spooler.daemon.live_call import LiveCall
from spooler.model import requests

PATIENCE_SECONDS = 5


async def processes(call: LiveCall, request: requests.ProcessQuery) -> None:
    user = request.user or call.user.name
    if user != call.user.name:
        call.require_manager()
    state, spooler = call.state, call.spooler
    wanted: defaultdict[str, set[AttemptId]] = defaultdict(set)
    owners: dict[int, str] = {}
    for node, attempts in state.hosted.items():
        for attempt in attempts:
            if user in ("*", owner := state.jobs[attempt.job].owner.name):
                owners[attempt.job] = owner
                wanted[node].add(attempt)
                wanted[state.site.master].add(attempt)
    asked = {name for name in wanted if name in state.nodes and state.nodes[name].connected}
    found: dict[str, list[messages.Process]] = {}
    number, complete = time.time_ns(), asyncio.Event()

    def note(node: str, roll: messages.Roll) -> None:
        found[node] = [each for each in roll.processes if each.attempt in wanted.get(node, ())]
        if found.keys() >= asked:
            complete.set()

    spooler.rolls[number] = note
    try:
        for name in asked:
            spooler.port.send(name, messages.CallRoll(number, tuple(wanted[name])))
        with suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), PATIENCE_SECONDS if asked else 0)
    finally:
        del spooler.rolls[number]
    call.reply(requests.Processes(found, owners, sorted(wanted.keys() - found.keys())))
