"""Answers the requests of `bpspool` and `spooler.api` that concern the cluster as a whole."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from nodeagent.protocol.layout import TRACES
from spooler.daemon import job_queries, node_queries, pilot_queries
from spooler.daemon.live_call import LiveCall
from spooler.model import requests
from spooler.model.node import Node
from spooler.model.refusal import Refusal

VERSION = version("bpspool")
_NODE_NAME = re.compile(r"(?!\d+$)[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


async def answer(call: LiveCall, request: requests.AnyRequest) -> None:
    await _ANSWERS[type(request)](call, request)


async def status(call: LiveCall, request: requests.StatusQuery) -> None:
    state, spooler = call.state, call.spooler
    if request.ready:
        await spooler.master_joined.wait()
    settings = spooler.configuration.settings
    nodes = sorted(state.nodes.values(), key=lambda node: node.number)
    call.reply(
        requests.Status(
            pid=os.getpid(),
            version=VERSION,
            master=state.site.master,
            master_slots=settings.slots,
            endpoint=spooler.port.endpoint,
            nodes=[_node_status(call, node) for node in nodes],
            jobs=len(state.jobs),
            running=sum(map(len, state.running.values())),
            trouble=spooler.engine.store.trouble,
            shared=tuple(filter(None, (settings.scratch, *settings.shared))),
            login_node=call.spooler.pilots.on_login_node,
        )
    )


def _no_view(call: LiveCall, node: Node) -> str:
    if not call.spooler.configuration.settings.view:
        return "bpspool.toml turns it off; remove `view = false`"
    hellos = (node.hello, call.state.nodes[call.state.site.master].hello)
    return next((hello.no_view for hello in hellos if hello and hello.no_view), "")


def _node_status(call: LiveCall, node: Node) -> requests.NodeStatus:
    errors = (f"{queue}: {error}" for queue, error in node.errors.items())
    return requests.NodeStatus(
        name=node.name,
        number=node.number,
        state=node.state if node.connected or not node.up else "silent",
        slots=node.slots,
        slots_used=call.state.scheduler.slots_used(node.name),
        load=node.heartbeat.load,
        memory_used=node.heartbeat.memory_used,
        reason="; ".join(filter(None, (node.drained, *errors))),
        machine=node.hello.machine if node.hello else None,
        version=node.hello.version if node.hello else "",
        joined=call.spooler.greeted.get(node.name, 0) if node.connected else 0,
        uid=node.hello.uid if node.hello else 0,
        directory=node.hello.directory if node.hello else "",
        enforcement=node.hello.enforcement if node.hello else "",
        no_view=_no_view(call, node),
        pilot=node.pilot,
    )


async def invite(call: LiveCall, request: requests.InviteNode) -> None:
    call.require_manager()
    master = call.state.site.master
    if request.name is None:
        call.spooler.master_joined.clear()  # Its agent is about to be started.
    elif request.name == master:
        raise Refusal(f"{master} is the master; to compute on it, use `bpspool up --slots N`")
    elif not _NODE_NAME.fullmatch(request.name) or request.name in ("master", "all", "allup"):
        raise Refusal(f"{request.name!r} cannot name a node; use its host name")
    call.reply(call.spooler.invite(request.name or master))


async def trace(call: LiveCall, request: requests.TraceQuery) -> None:
    master, folder = call.state.site.master, call.spooler.home.agent / TRACES
    if call.host != master:
        raise Refusal(f"traces are kept on the master; give this command on {master}")
    if request.job is None:
        call.reply(requests.TracePlace(str(folder), "", master))
        return
    job = call.find(request.job)
    call.require_control(job)
    notes = [attempt.note for attempt in call.state.attempts_of(job)]
    notes += [record.note for _, record in call.history.records(job.id, limit=1000)]
    said = tuple(dict.fromkeys(filter(None, notes)))
    call.reply(requests.TracePlace(str(folder / str(job.id)), job.spec.name, master, said))


async def shares(call: LiveCall, request: requests.SharesQuery) -> None:
    call.reply(call.state.scheduler.shares(time.time()))


async def reload(call: LiveCall, request: requests.Reload) -> None:
    call.require_manager()
    call.reply(call.spooler.reload())


_ANSWERS: dict[type[requests.Request], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.StatusQuery: status,
    requests.InviteNode: invite,
    requests.TraceQuery: trace,
    requests.SharesQuery: shares,
    requests.Reload: reload,
    **job_queries.ANSWERS,
    **node_queries.ANSWERS,
    **pilot_queries.ANSWERS,
}
