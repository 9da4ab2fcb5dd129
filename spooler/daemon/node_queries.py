"""Answers the managers' requests that concern nodes."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nodeagent.protocol import messages
from nodeagent.protocol.text import printable
from spooler.core.nodes import may_run_tasks, named, removable
from spooler.daemon.live_call import LiveCall
from spooler.daemon.process_query import processes
from spooler.model import events, requests
from spooler.model.refusal import Refusal

INSPECTION_SECONDS = 20


async def drain(call: LiveCall, request: requests.DrainNodes) -> None:
    call.require_manager()
    for node in [named(call.state, name) for name in request.nodes]:
        call.apply(events.Drain(node.name, printable(request.reason)))
        for queue in () if request.reason else list(node.errors):
            call.apply(events.SwitchQueue(queue, node.name, clear_error=True))
    call.reply(None)


async def remove(call: LiveCall, request: requests.RemoveNodes) -> None:
    call.require_manager()
    state = call.state
    nodes = [removable(state, name) for name in dict.fromkeys(request.nodes)]
    for node in () if request.force else nodes:
        if busy := state.hosted.get(node.name):
            raise Refusal(
                f"{node.name} runs {len(busy)} tasks; drain it and wait, or end them with --force"
            )
    # A node stays until it has said that its tasks are dead, or until its lease has run out.
    while nodes := [node for node in nodes if state.nodes.get(node.name) is node]:
        for node in nodes:
            call.apply(events.ClearNode(node.name))
            if not may_run_tasks(state, node):
                call.apply(events.RemoveNode(node.name))
                call.spooler.membership.revoke(node)
        left = (node.name for node in nodes if node.name in state.nodes)
        if jobs := {which.job for name in left for which in state.hosted[name]}:
            await call.changed(*jobs)
    call.reply(None)


async def inspect(call: LiveCall, request: requests.InspectNodes) -> None:
    call.require_manager()
    spooler = call.spooler
    order = messages.Inspect(time.time_ns(), request.uids, request.markers)
    configured = spooler.configuration.settings.scratch
    homes = (printable(os.fsdecode(call.home)), *(marker.folder for marker in request.markers))
    scratch = (configured,) if configured else homes  # Where attempts get their directories.
    asked = {name for name, node in call.state.nodes.items() if node.connected}
    reports: dict[str, requests.NodeReport] = {}
    complete, sent = asyncio.Event(), time.time()

    def note(node: str, findings: messages.Findings) -> None:
        moment = min(max(findings.clock, sent), time.time())  # The fairest guess of when it looked.
        reports[node] = requests.NodeReport(findings, findings.clock - moment)
        if reports.keys() >= asked:
            complete.set()

    spooler.inspections[order.number] = note
    try:
        for name in asked:
            hello = call.state.nodes[name].hello
            folders = (hello.directory, *scratch) if hello else scratch
            spooler.port.send(name, replace(order, folders=tuple(dict.fromkeys(folders))))
        with suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), INSPECTION_SECONDS if asked else 0)
    finally:
        del spooler.inspections[order.number]
    call.reply(reports)


ANSWERS: dict[type[requests.BaseRequest], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.DrainNodes: drain,
    requests.RemoveNodes: remove,
    requests.InspectNodes: inspect,
    requests.ProcessQuery: processes,
}
