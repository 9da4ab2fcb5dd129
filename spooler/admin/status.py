"""`bpspool status`: the spooler and its nodes."""

from spooler.admin.session import Json, ask, print_json, table
from spooler.connection import Connection
from spooler.dialects.text import format_size, printable
from spooler.home import Home
from spooler.model.requests import NodeStatus, Status, StatusQuery


def status(json: Json = False) -> None:
    """Show the spooler and its nodes. Fails at once if the spooler is not running."""
    first_use = Home.find().private and not Home.find().store.exists()
    found = ask(StatusQuery(), Status, Connection(patience=None if first_use else 0))
    if json:
        print_json(as_json(found))
        return
    print(f"spooler {found.version}, pid {found.pid}, on {found.endpoint}")
    print(f"{found.jobs} jobs, {found.running} tasks running")
    if found.trouble:
        print(f"it cannot write its store: {found.trouble}")
    print(node_table(found))


def as_json(found: Status) -> dict[str, object]:
    spooler = ("pid", "version", "master", "endpoint", "jobs", "running")
    return {
        "spooler": {name: getattr(found, name) for name in spooler},
        "nodes": [_node_as_json(node) for node in found.nodes],
    }


def _node_as_json(node: NodeStatus) -> dict[str, object]:
    plain = ("name", "number", "state", "reason", "slots", "slots_used", "load", "memory_used")
    return {
        **{name: getattr(node, name) for name in plain},
        "memory": node.machine.memory if node.machine else 0,
        "gpus": node.machine.gpus if node.machine else 0,
    }


def node_table(found: Status) -> str:
    rows = (
        (
            *(node.name, node.state, f"{node.slots_used}/{node.slots}", f"{node.load:.2f}"),
            f"{format_size(node.memory_used)}/{format_size(node.machine.memory)}"
            if node.machine
            else "-",
            printable(node.reason),
        )
        for node in found.nodes
    )
    return table(("NODE", "STATE", "SLOTS", "LOAD", "MEMORY", "NOTE"), rows)
