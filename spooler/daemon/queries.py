"""Answers the requests of `bpspool` and `spooler.api` that concern the cluster as a whole."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from nodeagent.protocol import wire
from nodeagent.protocol.release import VERSION
from spooler.daemon import job_queries, node_queries, pilot_queries
from spooler.daemon.faults import FaultRecord
from spooler.daemon.live_call import LiveCall
from spooler.daemon.trace_query import trace
from spooler.daemon.upgrade import refusal
from spooler.model import description, events, requests
from spooler.model.node import Node
from spooler.model.refusal import Refusal
from spooler.store.identity import is_key_pair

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
        requests.ClusterStatus(
            pid=os.getpid(),
            version=VERSION,
            master=state.site.master,
            master_slots=settings.slots,
            endpoint=spooler.port.endpoint,
            nodes=[_node_status(call, node) for node in nodes],
            jobs=len(state.jobs),
            running=sum(map(len, state.running.values())),
            trouble=spooler.engine.store.obstacle(),
            faults=tuple(_fault_status(call, fault) for fault in spooler.engine.faults.known),
            shared=tuple(filter(None, (settings.scratch, *settings.shared))),
            login_node=call.spooler.pilots.on_login_node,
            protocol=wire.VERSION,
        )
    )


def _fault_status(call: LiveCall, fault: FaultRecord) -> requests.FaultStatus:
    held = any(job.fault for job in map(call.state.jobs.get, fault.jobs) if job)
    return requests.FaultStatus(fault.time, fault.text, held or time.time() < fault.paused_until)


def _no_view(call: LiveCall, node: Node) -> str:
    if not call.spooler.configuration.settings.view:
        return "bpspool.toml turns it off; remove `view = false`"
    hellos = (node.hello, call.state.nodes[call.state.site.master].hello)
    return next((hello.no_view for hello in hellos if hello and hello.no_view), "")


def _damaged_key(node: Node) -> str:
    if is_key_pair(node.public_key, node.secret_key):
        return ""
    return f"its key in the store is damaged; `bpspool node remove {node.name}`, then add it"


def _gpus_used(call: LiveCall, node: Node) -> int:
    shares = (share for each in call.state.attempts_on(node.name) for share in each.grant.shares)
    return sum(len(share.gpus) for share in shares if share.node == node.name)


def _node_status(call: LiveCall, node: Node) -> requests.NodeStatus:
    errors = (f"{queue}: {error}" for queue, error in node.errors.items())
    key = "" if node.connected else _damaged_key(node)
    refused = refusal(call.spooler.port, node)
    return requests.NodeStatus(
        name=node.name,
        number=node.number,
        state=node.state if node.connected or not node.up else "silent",
        slots=node.slots,
        slots_used=call.state.scheduler.slots_used(node.name),
        load=node.heartbeat.load,
        memory_used=node.heartbeat.memory_used,
        reason="; ".join(filter(None, (refused, key, node.drained, *errors))),
        machine=node.machine,
        version=node.hello.version if node.hello else "",
        joined=call.spooler.greeted.get(node.name, 0) if node.connected else 0,
        uid=node.hello.uid if node.hello else 0,
        directory=node.hello.directory if node.hello else "",
        enforcement=node.hello.enforcement if node.hello else "",
        no_view=_no_view(call, node),
        pilot=node.pilot,
        refused=refused,
        attributes=None if node.description is None else dict(node.description),
        gpus_used=_gpus_used(call, node),
    )


async def invite(call: LiveCall, request: requests.InviteNode) -> None:
    call.require_manager()
    master = call.state.site.master
    if request.name is None:
        call.spooler.master_joined.clear()  # Its agent is about to be started.
    elif request.name == master:
        raise Refusal(f"{master} is the master; to compute on it, use `bpspool up --slots N`")
    elif not _can_name_node(request.name):
        raise Refusal(f"{request.name!r} cannot name a node; use its host name")
    elif (known := call.state.nodes.get(request.name)) and (damage := _damaged_key(known)):
        raise Refusal(f"{known.name}: {damage}")
    call.reply(call.spooler.membership.invite(request.name or master))


async def describe(call: LiveCall, request: requests.DescribeNodes) -> None:
    call.require_manager()
    described = description.checked(request.attributes)
    for name in request.nodes:
        known = call.state.nodes.get(name)
        if name == call.state.site.master or (known and known.pilot):
            raise Refusal(f"{name} is the master or a pilot; give it attributes in bpspool.toml")
        if not _can_name_node(name):
            raise Refusal(f"{name!r} cannot name a node; use its host name")
    for name in request.nodes:
        call.spooler.membership.invite(name)
        call.apply(events.Describe(name, described))
    call.reply(None)


def _can_name_node(name: str) -> bool:
    return bool(_NODE_NAME.fullmatch(name)) and name not in ("master", "all", "allup")


async def shares(call: LiveCall, request: requests.SharesQuery) -> None:
    call.reply(call.state.scheduler.shares(time.time()))


async def reload(call: LiveCall, request: requests.Reload) -> None:
    call.require_manager()
    call.reply(call.spooler.reload())


_ANSWERS: dict[type[requests.BaseRequest], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.StatusQuery: status,
    requests.InviteNode: invite,
    requests.DescribeNodes: describe,
    requests.TraceQuery: trace,
    requests.SharesQuery: shares,
    requests.Reload: reload,
    **job_queries.ANSWERS,
    **node_queries.ANSWERS,
    **pilot_queries.ANSWERS,
}
