"""What the spooler says of an agent of a build with another protocol."""

from nodeagent.protocol import wire
from spooler.daemon.node_port import NodePort
from spooler.model.node import Node


def refusal(port: NodePort, node: Node) -> str:
    """Why the node's agent is refused, and then the cure; or nothing."""
    version = port.other_protocols.get(node.name)
    if version is None:
        return ""
    if node.number < 0 or node.pilot:
        cure = "run `bpspool down` and `bpspool up`"
    else:
        cure = "run `bpspool node upgrade`, or install the master's build there"
    age = "an older" if version < wire.VERSION else "a newer"
    return f"its agent is of {age} build (protocol {version}, not {wire.VERSION}); {cure}"
