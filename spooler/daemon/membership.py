"""Lets nodes into the cluster, and shuts them out: their keys, in the state and at the port."""

import os
import socket

import zmq
from msgspec.structs import replace

from nodeagent.protocol import wire
from nodeagent.protocol.invitation import Invitation
from spooler.daemon.engine import Engine
from spooler.daemon.node_port import NodePort
from spooler.model import events
from spooler.model.node import Node


class Membership:
    def __init__(self, engine: Engine, port: NodePort) -> None:
        self._engine, self._port, self._nodes = engine, port, engine.state.nodes
        port.names |= {node.public_key: node.name for node in self._nodes.values()}

    def invite(self, name: str, pilot: bool = False) -> Invitation:
        if name not in self._nodes:
            public, secret = (key.decode() for key in zmq.curve_keypair())
            number = max((node.number for node in self._nodes.values()), default=-2) + 1
            node = Node(name, number, public, secret, os.urandom(24))
            self._engine.apply(events.Invite(replace(node, pilot=True, ends=0) if pilot else node))
            self._port.names[public] = name
        identity = self._engine.store.identity
        node, endpoint = self._nodes[name], self._port.endpoint
        if name != identity.master:
            for anywhere in ("//0.0.0.0:", "//[::]:"):
                endpoint = endpoint.replace(anywhere, f"//{socket.gethostname()}:")
        keys = identity.public_key, node.public_key, node.secret_key
        return Invitation(wire.VERSION, name, endpoint, *keys)

    def revoke(self, node: Node) -> None:
        self._port.revoke(node.public_key)
