"""pbsnodes: shows nodes, and takes them offline."""

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.pbs.ids import full_id
from spooler.dialects.pbs.words import options_of
from spooler.model.events import Drain
from spooler.model.node import Node
from spooler.model.refusal import Refusal

_LISTS = {
    "all": ("free", "job-exclusive", "offline", "down"),
    "up": ("free", "job-exclusive"),
    "active": ("job-exclusive",),
    **{state: (state,) for state in ("free", "offline", "down")},
}


async def pbsnodes(call: Call) -> int:
    options, names = options_of(call.arguments, "aclN:orv")
    given = {letter: value for letter, value, _ in options}
    listed = _LISTS[names.pop()] if "l" in given and names and names[-1] in _LISTS else None
    for name in set(names) - call.state.nodes.keys():
        raise Refusal(f"Unknown node {name}; `pbsnodes -a` lists the nodes")
    if given.keys() & set("cor"):
        if not names:
            raise Refusal("no node is named; give one or more")
        reason = printable(given.get("N") or f"taken offline by {call.user.name}")
        for name in names:
            call.apply(Drain(name, reason if "o" in given else ""))
        return 0
    if "N" in given:
        raise Refusal("-N gives the reason for -o; use the two together")
    computing = [
        n for n in call.state.nodes.values() if n.slots or n.name != call.state.site.master
    ]
    for node in [call.state.nodes[name] for name in names] or computing:
        if "l" not in given:
            call.out(_describe(call, node))
        elif _state(call, node) in (listed or ("offline", "down")):
            call.out(f"{node.name:20} {_state(call, node)}\n")
    return 0


def _state(call: Call, node: Node) -> str:
    if node.drained or not node.up:
        return "offline" if node.drained else "down"
    return "job-exclusive" if call.scheduler.slots_used(node.name) >= node.slots else "free"


def _status(node: Node) -> str:
    """Where Torque's clients read a node's size."""
    if not node.hello:
        return ""
    memory, free = node.hello.machine.memory, node.hello.machine.memory - node.heartbeat.memory_used
    sizes = f"ncpus={node.slots},physmem={memory >> 10}kb,availmem={free >> 10}kb"
    return f"opsys=linux,{sizes},loadave={node.heartbeat.load:.2f}"


def _describe(call: Call, node: Node) -> str:
    state, machine = call.state, node.hello and node.hello.machine
    jobs = ", ".join(
        f"{slot}/{full_id(state.jobs[attempt.id.job], state.site.pbs_server, attempt.id.task)}"
        for attempt in state.attempts_on(node.name)
        for share in attempt.grant.shares
        for slot in share.slots
        if share.node == node.name
    )
    pairs = {
        "state": _state(call, node),
        "np": node.slots,
        "ntype": "cluster",
        "jobs": jobs,
        "status": _status(node),
        "resources_available.arch": machine.architecture if machine else "",
        "resources_available.mem": f"{machine.memory >> 10}kb" if machine else "",
        "resources_available.ncpus": node.slots,
        "resources_assigned.ncpus": call.scheduler.slots_used(node.name),
        "gpus": machine.gpus if machine else "",
        "note": printable(node.drained),
    }
    lines = (f"     {name} = {value}\n" for name, value in pairs.items() if value != "")
    return f"{node.name}\n{''.join(lines)}\n"
