"""The running spooler: it joins the engine to the agents' port and to the configuration."""

import asyncio
import logging
import os
import secrets
import socket
import sqlite3
import time
from collections.abc import Callable

import zmq
from msgspec import Struct
from msgspec.structs import replace

from nodeagent.protocol import messages, wire
from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.invitation import Invitation
from spooler.core import effects, machine
from spooler.daemon import configuration
from spooler.daemon.engine import Engine
from spooler.daemon.launching import Launching
from spooler.daemon.logbook import Logbook
from spooler.daemon.mail import Outbox
from spooler.daemon.node_port import NodePort
from spooler.daemon.pilots import Pilots
from spooler.daemon.unapplied import unapplied
from spooler.dialects.registry import LINKS
from spooler.home import Home
from spooler.model import events
from spooler.model.job import Placement
from spooler.model.node import Node
from spooler.model.refusal import Refusal
from spooler.model.site import AccessList
from spooler.schedule.fair_share import UsageSnapshot
from spooler.store.history import PRUNED_AT_ONCE
from spooler.store.store import Store

TIDY_SECONDS = 60

log = logging.getLogger(__name__)


class Identity(Struct, frozen=True):
    """Chosen at the first start, and kept."""

    cluster: str
    master: str
    public_key: str
    secret_key: str


class Spooler:
    def __init__(self, home: Home, listen: str | None) -> None:
        self.home = home
        store = Store(home.store)
        self.identity = store.fact("identity", Identity) or _new_identity()
        self.configuration = configuration.load(home.configuration, self.identity.master)
        state = machine.restore(self.configuration.site, store.load(), time.time())
        if usage := store.fact("usage", UsageSnapshot):
            state.scheduler.restore_usage(usage)
        self.state = state
        self.engine = Engine(state, store, self._act)
        self.launching = Launching(state, self.identity.cluster)
        self.outbox = Outbox()
        self.master_joined = asyncio.Event()
        self.on_forwarded: Callable[[str, messages.FromAgent], None] = lambda node, message: None
        self.on_revoked: Callable[[str], None] = lambda node: None
        self.greeted: dict[str, float] = {}  # When each node last said Hello.
        self.inspections: dict[int, Callable[[str, messages.Findings], None]] = {}
        self.rolls: dict[int, Callable[[str, messages.Roll], None]] = {}
        self._stop_metrics: Callable[[], None] = lambda: None
        self._serve_metrics(self.configuration.settings.metrics)
        self._listen = listen or self.configuration.settings.listen
        self.port = self._open_port(self._listen)
        self.port.names = {node.public_key: node.name for node in state.nodes.values()}
        store.batch.facts |= {"identity": self.identity, "endpoint": self.port.endpoint}
        self.logbook = Logbook(self.engine, self._append)
        self.engine.on_note = self.logbook.add
        self.invite(self.identity.master)
        self.pilots = Pilots(self, may_open=not self._listen)
        self._configure()
        self.pilots.resume()

    def _open_port(self, listen: str | None) -> NodePort:
        """With no word on where to listen: where it did last time, or else on loopback."""
        key = self.identity.secret_key
        if listen:
            return NodePort(listen, key, self._hear)
        last = (self.engine.store.fact("endpoint", str) or "").removeprefix("tcp://")
        try:
            return NodePort(last or "127.0.0.1:0", key, self._hear)
        except Refusal:
            if sum(not node.pilot for node in self.state.nodes.values()) > 1:
                raise  # They would look for it in vain.
            return NodePort("127.0.0.1:0", key, self._hear)

    def reload(self) -> list[str]:
        """Gives a line for each setting that is not in force."""
        fresh = configuration.load(self.home.configuration, self.identity.master)
        before = self.configuration.settings.metrics
        if fresh.settings.metrics != before:
            try:
                self._serve_metrics(fresh.settings.metrics)
            except Refusal:
                self._serve_metrics(before)
                raise
        self.configuration = fresh
        self._configure()
        return list(unapplied(fresh.settings, self._listen, self.state))

    def _serve_metrics(self, address: str | None) -> None:
        self._stop_metrics()
        self._stop_metrics = lambda: None
        if address:
            from spooler.daemon.metrics import Metrics  # Most spoolers need never load it.

            self._stop_metrics = Metrics(self.engine, address).close

    def _configure(self) -> None:
        self.launching.scratch = self.configuration.settings.scratch
        self.outbox.mailer = self.configuration.settings.mailer
        self.look_up_groups()

    def look_up_groups(self) -> None:
        lists = (each for each in self.state.definitions.values() if isinstance(each, AccessList))
        groups = {entry[1:] for each in lists for entry in each.entries if entry.startswith("@")}
        groups |= {node.group for node in self.state.nodes.values()}
        site = configuration.with_groups(self.configuration.site, groups)
        if self.pilots.on_login_node:
            placement = self.configuration.settings.placement or Placement.NODE
            site = replace(site, pilots=self.pilots.prospects, login_node=True, placement=placement)
        self.engine.apply(events.Configure(site))

    def invite(self, name: str, pilot: bool = False) -> Invitation:
        if name not in self.state.nodes:
            public, secret = (key.decode() for key in zmq.curve_keypair())
            number = max((node.number for node in self.state.nodes.values()), default=-2) + 1
            node = Node(name, number, public, secret, os.urandom(24))
            self.engine.apply(events.Invite(replace(node, pilot=True, ends=0) if pilot else node))
            self.port.names[public] = name
        node, endpoint = self.state.nodes[name], self.port.endpoint
        if name != self.identity.master:
            for anywhere in ("//0.0.0.0:", "//[::]:"):
                endpoint = endpoint.replace(anywhere, f"//{socket.gethostname()}:")
        keys = self.identity.public_key, node.public_key, node.secret_key
        return Invitation(wire.VERSION, name, endpoint, *keys)

    def revoke(self, node: Node) -> None:
        self.greeted.pop(node.name, None)
        self.on_revoked(node.name)
        self.port.revoke(node.public_key)

    async def tidy(self) -> None:
        """Keeps the history within its limits, a little at a time."""
        history = self.engine.history
        while True:
            settings, pruned, more = self.configuration.settings, [], False
            try:
                pruned = history.prune(
                    time.time(), settings.history_days * 86_400, settings.history_jobs
                )
                more = len(pruned) == PRUNED_AT_ONCE or history.prune_receipts(time.time())
            except sqlite3.OperationalError as error:
                log.warning("cannot prune the history: %s", error)
            self.save_usage()
            if pruned:
                self.port.send(self.identity.master, messages.DropTraces(tuple(pruned)))
            await asyncio.sleep(0.05 if more else TIDY_SECONDS)

    def save_usage(self) -> None:
        """Fair share's memory. A crash forgets at most TIDY_SECONDS of it."""
        self.engine.store.batch.facts["usage"] = self.state.scheduler.usage_snapshot()
        self.engine.settle_soon()

    def _hear(self, node: str, message: messages.FromAgent) -> None:
        match message:
            case messages.ClientOpened() | messages.ClientData() | messages.ClientClosed():
                self.on_forwarded(node, message)
            case messages.Roll():
                if take := self.rolls.get(message.number):
                    take(node, message)
            case messages.Appended():
                if node == self.identity.master:
                    self.logbook.hear(message)
            case messages.Findings():
                if note := self.inspections.get(message.number):
                    note(node, message)
            case _:
                if isinstance(message, messages.Hello):
                    self.greeted[node] = time.time()
                    self.on_forwarded(node, message)
                self.engine.apply(events.Heard(node, message))

    def _act(self, acts: list[effects.Act]) -> None:
        for act in acts:
            match act:
                case effects.Send(node, message):
                    self.port.send(node, message)
                case effects.StartStep():
                    self._start(act)
                case effects.Greet(node) if node in self.state.nodes:
                    self._greet(self.state.nodes[node])
                case effects.Mail():
                    self.outbox.post(act)
                case effects.Log(text):
                    log.info("%s", text)
        self.port.flush()

    def _append(self, batch: messages.Append) -> None:
        self.port.send(self.identity.master, batch)
        self.port.flush()

    def _start(self, order: effects.StartStep) -> None:
        attempt = self.state.attempt(order.attempt)
        if attempt is None or attempt.step != order.step or attempt.sweeping:
            return
        job, host = self.state.jobs[attempt.id.job], attempt.current.host
        try:
            self.port.send(
                host, self.launching.run(job, attempt, self.engine.store.payload(job.id))
            )
        except Exception as error:  # One job that cannot be launched must not stop the others.
            if not isinstance(error, Refusal):
                log.exception("cannot launch job %d", job.id)
            ending = Ending(status=127, fault=Fault.PROGRAM, detail=str(error))
            report = messages.StepEnded(attempt.id, attempt.step, ending)
            self.engine.apply(events.Heard(host, report))

    def _greet(self, node: Node) -> None:
        master, settings = self.state.nodes[self.identity.master], self.configuration.settings
        welcome = messages.Welcome(
            lease=settings.lease,
            master=master.name,
            rules=self.configuration.rules if node is master else (),
            commands=LINKS,
            ticket=node.ticket,
            hub=master.hello.hub if master.hello else None,
            shared=settings.shared,
            view=settings.view,
            local=settings.local,
            cache=settings.cache,
            caps=settings.master.caps,
            open_hub=self.pilots.is_open,
        )
        self.port.send(node.name, welcome)
        if node is master:
            self.master_joined.set()
            self.logbook.resend()


def _new_identity() -> Identity:
    public, secret = (key.decode() for key in zmq.curve_keypair())
    return Identity(secrets.token_hex(3), socket.gethostname().partition(".")[0], public, secret)
