"""Builds the spooler's parts, and routes to them what arrives at the agents' port."""

import logging
import time
from collections.abc import Callable
from typing import NoReturn

from nodeagent.protocol import messages
from spooler.daemon import upgrade
from spooler.daemon.clients import Clients
from spooler.daemon.faults import Crash
from spooler.daemon.node_port import NodePort
from spooler.daemon.spooler import Spooler
from spooler.home import Home
from spooler.model import events
from spooler.store.store import Store

log = logging.getLogger(__name__)


class Service:
    def __init__(
        self,
        home: Home,
        listen: str | None,
        last_crash: Crash | None,
        restart: Callable[[Crash], NoReturn],
    ) -> None:
        store = Store(home.store, home.agent)
        port = NodePort(home.agent, store.identity.secret_key, self)
        self.spooler = Spooler(home, listen, store, port, last_crash, restart)
        port.listen_locally(home.control_socket)
        self.clients = Clients(self.spooler)

    def on_message(self, node: str, message: messages.FromAgent) -> None:
        spooler = self.spooler
        if node == spooler.identity.master:  # Its agent may be a new one.
            spooler.port.share()
        match message:
            case messages.ClientOpened() | messages.ClientData() | messages.ClientClosed():
                self.clients.hear(node, message)
            case messages.ProcessList():
                if take := spooler.process_queries.get(message.number):
                    take(node, message)
            case messages.TraceContent():
                awaited = spooler.awaited_traces.get((node, message.number))
                if awaited and not awaited.done():
                    awaited.set_result(message.compressed)
            case messages.HeldPrograms():
                asked = spooler.awaited_holds.get((node, message.number))
                if asked and not asked.done():
                    asked.set_result(message)
            case messages.Appended():
                if node == spooler.identity.master:
                    spooler.user_logs.hear(message)
            case messages.Findings():
                if note := spooler.inspections.get(message.number):
                    note(node, message)
            case _:
                if isinstance(message, messages.Hello):
                    spooler.greeted[node] = time.time()
                    self.clients.hang_up(node)  # Its agent has, and they will call again.
                spooler.engine.apply(events.Heard(node, message))

    def on_disconnect(self) -> None:
        self.spooler.pilots.poll_soon()

    def on_revoked(self, node: str) -> None:
        self.spooler.greeted.pop(node, None)
        self.clients.hang_up(node)

    def on_other_protocol(self, node: str) -> None:
        why = upgrade.refusal(self.spooler.port, self.spooler.state.nodes[node])
        log.warning("refused %s: %s", node, why)

    def on_old_agent_idle(self, node: str) -> None:
        self.spooler.engine.apply(events.OldAgentIdle(node))
