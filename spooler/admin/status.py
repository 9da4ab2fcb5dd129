"""`bpspool status`: the spooler and its nodes."""

from collections.abc import Callable

from nodeagent.protocol.text import printable
from spooler.admin.session import Json, ask, print_json, table
from spooler.connection import Connection
from spooler.dialects.text import format_size
from spooler.home import Home
from spooler.model.requests import ClusterStatus, StatusQuery
from spooler.model.summary import NodeInfo


def status(json: Json = False) -> None:
    """Show the spooler and its nodes.

    SLOTS gives a node's busy and total CPUs. A node is up, drained (it gets no new work), silent
    (out of touch), down, invited (it has never joined), or described (it has no agent). This
    command fails at once if the spooler is not running.
    """
    first_use = Home.find().private and not Home.find().store.exists()
    found = ask(StatusQuery(), ClusterStatus, Connection(patience=None if first_use else 0))
    if json:
        print_json(as_json(found))
        return
    print(f"spooler {found.version}, pid {found.pid}, on {found.endpoint}")
    print(f"{found.jobs} jobs, {found.running} tasks running")
    if found.trouble:
        print(printable(found.trouble))
    print(node_table(found))


def as_json(found: ClusterStatus) -> dict[str, object]:
    spooler = ("pid", "version", "master", "endpoint", "jobs", "running")
    return {
        "spooler": {name: getattr(found, name) for name in spooler},
        "nodes": [node.info for node in found.nodes],
    }


def node_table(found: ClusterStatus) -> str:
    """It has a column for GPUs only if the cluster has any."""
    nodes = [node.info for node in found.nodes]
    columns: dict[str, Callable[[NodeInfo], str]] = {
        "NODE": lambda node: node.name,
        "STATE": lambda node: node.state,
        "SLOTS": lambda node: f"{node.slots_used}/{node.slots}",
        "LOAD": lambda node: f"{node.load:.2f}",
        "MEMORY": _memory,
        "GPUS": lambda node: f"{node.gpus_used}/{node.gpus}" if node.gpus else "-",
        "NOTE": lambda node: node.reason,
    }
    if not any(node.gpus for node in nodes):
        del columns["GPUS"]
    return table(list(columns), ([cell(node) for cell in columns.values()] for node in nodes))


def _memory(node: NodeInfo) -> str:
    return f"{format_size(node.memory_used)}/{format_size(node.memory)}" if node.memory else "-"
