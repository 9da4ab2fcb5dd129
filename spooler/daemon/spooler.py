"""The running spooler: it joins the engine to the agents' port and to the configuration."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from msgspec.structs import replace

from nodeagent.protocol import messages
from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Usage
from spooler.core import effects
from spooler.core.outcome import SCRIPT_OBJECTS
from spooler.daemon import configuration, isolation
from spooler.daemon.engine import Clock, Engine
from spooler.daemon.faults import Crash
from spooler.daemon.launching import Launching
from spooler.daemon.mail import Outbox
from spooler.daemon.membership import Membership
from spooler.daemon.node_port import NodePort
from spooler.daemon.pilots import Pilots
from spooler.daemon.resubmission import Resubmissions
from spooler.daemon.unapplied import changes_from_files, unapplied, unapplied_definitions
from spooler.daemon.user_logs import UserLogs
from spooler.dialects.registry import LINKS
from spooler.home import Home
from spooler.model import events
from spooler.model.job import Placement
from spooler.model.node import Node
from spooler.model.refusal import Refusal
from spooler.model.script_line import UnsafeValue
from spooler.model.user_log import UserLogEvent
from spooler.store import recovery
from spooler.store.errors import StoreError
from spooler.store.history import PRUNED_AT_ONCE
from spooler.store.store import Store

TIDY_SECONDS = 60

log = logging.getLogger(__name__)


class Spooler:
    def __init__(
        self,
        home: Home,
        listen: str | None,
        store: Store,
        port: NodePort,
        last_crash: Crash | None,
        restart: Callable[[Crash], NoReturn],
    ) -> None:
        self.home, self.port, self.identity, self._restart = home, port, store.identity, restart
        self.configuration = configuration.load(home.configuration, self.identity.master)
        state, measures, faults = isolation.restore(store, self.configuration.site, last_crash)
        self.state = state
        self.engine = Engine(state, store, faults, self, Clock())
        self.engine.take(measures)
        self.membership = Membership(self.engine, port)
        self.launching = Launching(state, self.identity.cluster)
        self.resubmissions = Resubmissions(self.engine, self.launching)
        self.outbox = Outbox()
        self.master_joined = asyncio.Event()
        self.greeted: dict[str, float] = {}  # When each node last said Hello.
        self.inspections: dict[int, Callable[[str, messages.Findings], None]] = {}
        self.process_queries: dict[int, Callable[[str, messages.ProcessList], None]] = {}
        self.measured: dict[AttemptId, tuple[float, Usage | None]] = {}  # With when each expires.
        self.awaited_holds: dict[tuple[str, int], asyncio.Future[messages.HeldPrograms]] = {}
        self.awaited_traces: dict[tuple[str, int], asyncio.Future[bytes]] = {}
        self._stop_metrics: Callable[[], None] = lambda: None
        self._serve_metrics(self.configuration.settings.metrics)
        self._listen = listen or self.configuration.settings.listen
        self._open_port(self._listen)
        store.batch.facts["endpoint"] = port.endpoint
        self._stale_traces = tuple(store.fact("stale_traces", list[int]) or ())
        self.user_logs = UserLogs(self.engine, self._append)
        self.membership.invite(self.identity.master)
        self.pilots = Pilots(
            home,
            self.engine,
            port,
            self.membership,
            self.launching,
            self.look_up_groups,
            may_open=not self._listen,
        )
        for line in (*self._configure(), *unapplied_definitions(state)):
            log.warning("%s", line)
        self.engine.apply(events.EndOldTasks())  # There are none, or the admin has given them up.
        self.pilots.resume()
        self.port.share()

    def _open_port(self, listen: str | None) -> None:
        """With no word on where to listen: where it did last time, or else on loopback."""
        if listen:
            self.port.listen(listen)
            return
        last = (self.engine.store.fact("endpoint", str) or "").removeprefix("tcp://")
        try:
            self.port.listen(last or "127.0.0.1:0")
        except Refusal:
            if sum(not node.pilot for node in self.state.nodes.values()) > 1:
                raise  # Nodes know only the old address.
            self.port.listen("127.0.0.1:0")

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
        return [*self._configure(), *unapplied(fresh.settings, self._listen, self.state)]

    def _serve_metrics(self, address: str | None) -> None:
        self._stop_metrics()
        self._stop_metrics = lambda: None
        if address:
            from spooler.daemon.metrics import Metrics  # Most spoolers need never load it.

            self._stop_metrics = Metrics(self.engine, address).close

    def _configure(self) -> list[str]:
        self.launching.scratch = self.configuration.settings.scratch
        self.outbox.mailer = self.configuration.settings.mailer
        self.look_up_groups()
        changes = list(changes_from_files(self.state))
        for event, _ in changes:
            self.engine.apply(event)
        return [line for _, line in changes if line]

    def look_up_groups(self) -> None:
        lists = (
            *self.configuration.site.access_lists.values(),
            *self.state.site.access_lists.values(),
        )
        groups = {entry[1:] for each in lists for entry in each.entries if entry.startswith("@")}
        groups |= {node.group for node in self.state.nodes.values()}
        site = configuration.with_groups(self.configuration.site, groups)
        if self.pilots.on_login_node:
            placement = self.configuration.settings.placement or Placement.NODE
            site = replace(site, pilots=self.pilots.offers, login_node=True, placement=placement)
        self.engine.apply(events.Configure(site))

    async def tidy(self) -> None:
        """Keeps the history within its limits, a little at a time."""
        history = self.engine.history
        while True:
            settings, pruned, more = self.configuration.settings, [], False
            try:
                seconds, kept = settings.history_days * 86_400, self.user_logs.jobs_owed()
                pruned = history.prune(time.time(), seconds, settings.history_jobs, kept)
                more = len(pruned) == PRUNED_AT_ONCE or history.prune_receipts(time.time())
            except sqlite3.DatabaseError as error:
                log.warning("cannot prune the history: %s", self.engine.store.failed(error))
            self.resubmissions.forget_ended()
            self.save_usage()
            for node in self.state.nodes.values() if pruned else ():
                if node.connected and not node.pilot:
                    self.port.send(node.name, messages.DropTraces(tuple(pruned)))
            await asyncio.sleep(0.05 if more else TIDY_SECONDS)

    async def check_store(self) -> None:
        """Reads a store that was too large to be checked before the start."""
        store = self.engine.store
        try:
            if store.path.stat().st_size > recovery.CHECKED_AT_START:
                await asyncio.to_thread(recovery.check_pages, store.path)
        except StoreError as error:
            store.failed(error)

    def save_usage(self) -> None:
        """Fair share's memory. A crash forgets at most TIDY_SECONDS of it."""
        self.engine.store.batch.facts["usage"] = self.state.scheduler.usage_snapshot()
        self.engine.settle_soon()

    def carry_out(self, acts: list[effects.Act], log_events: Mapping[int, UserLogEvent]) -> None:
        for act in acts:
            try:
                self._act(act)
            except Exception:  # One action's fault must not cost the others theirs.
                log.exception("cannot carry out a %s", type(act).__name__)
        self.port.flush()
        for serial, log_event in log_events.items():
            self.user_logs.add(serial, log_event)

    def crash(self, crash: Crash) -> NoReturn:
        self._restart(crash)

    def _act(self, act: effects.Act) -> None:
        match act:
            case effects.Send(node, message):
                self.port.send(node, message)
            case effects.StartStep():
                self._start(act)
            case effects.ExpireScratch(attempt, owner, seconds):
                path = self.launching.scratch_of(owner, attempt)
                self.port.send(self.identity.master, messages.Forget(attempt, seconds, path))
            case effects.Greet(node) if node in self.state.nodes:
                self._greet(self.state.nodes[node])
            case effects.Mail():
                self.outbox.post(act)
            case effects.Log(text):
                log.info("%s", text)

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
            if isinstance(error, sqlite3.DatabaseError):
                error = self.engine.store.failed(error)
            elif not isinstance(error, Refusal):
                log.exception("cannot launch job %d", job.id)
            status = SCRIPT_OBJECTS if isinstance(error, UnsafeValue) else 127
            ending = Ending(status=status, fault=Fault.PROGRAM, detail=str(error))
            report = messages.StepEnded(attempt.id, attempt.step, ending)
            self.engine.apply(events.Heard(host, report))

    def _greet(self, node: Node) -> None:
        master, settings = self.state.nodes[self.identity.master], self.configuration.settings
        welcome = messages.Welcome(
            lease=settings.lease,
            master=master.name,
            rules=() if node.pilot else self.configuration.rules,
            commands=LINKS,
            ticket=node.ticket,
            hub=master.hello.hub if master.hello else None,
            shared=settings.shared,
            view=settings.view,
            local=settings.local,
            cache=settings.cache,
            caps=settings.master.caps,
        )
        self.port.send(node.name, welcome)
        if node is master:
            self._drop_stale_traces()
            self.master_joined.set()
            self.user_logs.resend()

    def _drop_stale_traces(self) -> None:
        """They tell of runs that a restored backup lacks. This precedes the agent's first Run."""
        if self._stale_traces:
            self.port.send(self.identity.master, messages.DropTraces(self._stale_traces))
            self._stale_traces = self.engine.store.batch.facts["stale_traces"] = ()
            self.engine.settle_soon()
