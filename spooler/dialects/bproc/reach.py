"""Which nodes a caller may reach, and how one who is outside a job comes by a grant."""

import os
from collections.abc import Sequence

from spooler.dialects.attach import agent_directory, attend, status_of, submit_attached
from spooler.dialects.bproc import node_list
from spooler.dialects.bproc.node_list import BprocStatus, NodeLists, label
from spooler.dialects.call import Call
from spooler.model.attempt import Attempt
from spooler.model.job import JobSpec, Payload, Placement
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_TAKE_WORK = (BprocStatus.UP, BprocStatus.BOOT)


def granted(call: Call, attempt: Attempt) -> list[Node]:
    return [
        call.state.nodes[name]
        for name in call.scheduler.nodes_of(attempt)
        if name in call.state.nodes
    ]


def choose(call: Call, text: str) -> list[Node]:
    """The nodes of a list, all of which the caller may reach or ask for."""
    nodes = _in_grant(call, call.inside, text) if call.inside else _in_cluster(call, text)
    if not nodes:
        raise Refusal(f'no node of "{text}" is up; `bpstat` shows their states')
    return nodes


def _in_grant(call: Call, attempt: Attempt, text: str) -> list[Node]:
    own = sorted(granted(call, attempt), key=lambda node: node.number)
    nodes = NodeLists(call.state, own, [node for node in own if node.up]).parse(text)
    reachable = {*(node.name for node in own), call.state.site.master}
    for node in nodes:
        if node.name not in reachable:
            numbers = node_list.compact(each.number for each in own) or "only the master"
            raise Refusal(
                f"{label(node)} is not in the grant of job {attempt.id.job}; use {numbers}"
            )
    return nodes


def _in_cluster(call: Call, text: str) -> list[Node]:
    everyone = node_list.compute_nodes(call.state)
    closed = [node for node in everyone if node_list.status_of(node) not in _TAKE_WORK]
    up = [node for node in everyone if node_list.status_of(node) in _TAKE_WORK and node.slots]
    nodes = NodeLists(call.state, up, up).parse(text)
    for node in nodes:
        if node.name != call.state.site.master and node in closed:
            raise Refusal(f"{_condition(node)}; choose another from `bpstat`")
    if "all" in text.lower().split(","):
        for node in closed:
            call.notice(f"{call.command}: {_condition(node)}, and is left out\n")
    return nodes


def _condition(node: Node) -> str:
    status = node_list.status_of(node)
    return f"{label(node)} is {'in error' if status is BprocStatus.ERROR else status}"


async def repeat_in_a_job(call: Call, nodes: Sequence[Node]) -> int:
    """Asks for a slot on each node, and gives the same command again inside that grant."""
    names = [node.name for node in nodes if node.slots or node.name != call.state.site.master]
    queues = tuple(f"*@{name}" for name in names)
    needs = Needs(len(names), len(names), per_node=1, queues=queues)
    if not call.scheduler.could_ever_run(call.user, call.group, needs):
        raise Refusal(
            f"{call.user.name} cannot be given a slot on each of {', '.join(names)}; "
            "`bpstat` shows who may use them, and `qstat -f` their queues"
        )
    if not call.directory:
        raise Refusal("the current directory has been removed; change to another")
    itself = os.fsencode(f"/commands/{call.dialect}/{call.command}")
    payload = Payload(
        argv=(agent_directory(call) + itself, *map(os.fsencode, call.arguments)),
        directory=call.directory,
        environment=tuple(map(b"=".join, call.environment.items())),
        umask=call.umask,
        commands=call.dialect,
    )
    spec = JobSpec(call.command, "native", needs, placement=Placement.MASTER)
    job = submit_attached(call, spec, payload)
    await call.flush()
    if job.id in call.state.jobs and not job.started:
        verdict = call.scheduler.explain(job, call.state.now)
        call.notice(f"{call.command}: job {job.id} waits: {verdict.summary}\n")
    return status_of(call, await attend(call, job))
