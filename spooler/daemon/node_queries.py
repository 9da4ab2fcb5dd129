"""Answers the managers' requests that concern nodes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from nodeagent.protocol import messages
from spooler.core.nodes import named
from spooler.daemon.live_call import LiveCall
from spooler.daemon.process_query import processes
from spooler.dialects.text import printable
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
    nodes = [named(call.state, name) for name in dict.fromkeys(request.nodes)]
    nodes.sort(key=lambda node: node.number)  # The master is refused before any other has gone.
    for node in () if request.force else nodes:
        if node.name != call.state.site.master and (busy := call.state.hosted.get(node.name)):
            raise Refusal(
                f"{node.name} runs {len(busy)} tasks; drain it and wait, or end them with --force"
            )
    for node in nodes:
        call.apply(events.RemoveNode(node.name))
        call.spooler.revoke(node)
    call.reply(None)


async def inspect(call: LiveCall, request: requests.InspectNodes) -> None:
    call.require_manager()
    spooler = call.spooler
    order = messages.Inspect(time.time_ns(), request.uids, request.markers)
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
            spooler.port.send(name, order)
        with suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), INSPECTION_SECONDS if asked else 0)
    finally:
        del spooler.inspections[order.number]
    call.reply(reports)


ANSWERS: dict[type[requests.Request], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.DrainNodes: drain,
    requests.RemoveNodes: remove,
    requests.InspectNodes: inspect,
    requests.ProcessQuery: processes,
}
