"""Asks the agents what running attempts have, and have used."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId, Usage
from spooler.daemon.spooler import Spooler
from spooler.model.attempt import Attempt

PATIENCE_SECONDS = 5
# Scripts poll the listings, so those wait less for a silent node, and share their figures.
LISTING_PATIENCE_SECONDS = 1
MEASURED_A_SECOND = 50


async def ask_agents(
    spooler: Spooler, wanted: Mapping[str, set[AttemptId]], patience: float = PATIENCE_SECONDS
) -> dict[str, messages.ProcessList]:
    nodes = spooler.state.nodes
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
            await asyncio.wait_for(complete.wait(), patience if asked else 0)
    finally:
        del spooler.process_queries[number]
    return found


async def measure(
    spooler: Spooler, attempts: Iterable[Attempt], patience: float = PATIENCE_SECONDS
) -> tuple[dict[AttemptId, Usage], set[AttemptId]]:
    """Gives their usage so far, and those of which some host has not answered."""
    wanted: defaultdict[str, set[AttemptId]] = defaultdict(set)
    used = {}
    for attempt in attempts:
        used[attempt.id] = sum(attempt.moved_usage.values(), attempt.usage)
        visited = attempt.elastic.visited if attempt.elastic else ()
        hosts = {attempt.current.host, *attempt.grant.nodes, *visited}
        for host in hosts - attempt.moved_usage.keys():
            wanted[host].add(attempt.id)
    answers = await ask_agents(spooler, wanted, patience) if wanted else {}
    for node, listed in answers.items():
        for name, usage in listed.usage:
            if name in wanted[node]:
                used[name] += usage
    return used, {name for host in wanted.keys() - answers.keys() for name in wanted[host]}


async def for_listing(spooler: Spooler, attempts: list[Attempt]) -> dict[AttemptId, Usage]:
    """A figure serves for longer the more were asked for, which bounds the agents' work."""
    now = time.monotonic()
    spooler.measured = {name: it for name, it in spooler.measured.items() if it[0] > now}
    known = {it.id: spooler.measured[it.id][1] for it in attempts if it.id in spooler.measured}
    due = [attempt for attempt in attempts if attempt.id not in known]
    used, partly = await measure(spooler, due, LISTING_PATIENCE_SECONDS)
    until = time.monotonic() + max(1, len(attempts) / MEASURED_A_SECOND)
    for name, usage in used.items():
        known[name] = None if name in partly else usage
        spooler.measured[name] = until, known[name]
    return {name: usage for name, usage in known.items() if usage is not None}
