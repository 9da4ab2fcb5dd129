"""The agent's event loop: it feeds the state machine, and carries its effects out."""

import asyncio
import gc
import logging
import os
import re
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import zmq
from msgspec.structs import replace

from nodeagent.core import effects, events, machine
from nodeagent.core.state import AgentState
from nodeagent.directory import Directory
from nodeagent.forwarding import Forwarder
from nodeagent.inspection import inspect, trace_content
from nodeagent.journal import Journal
from nodeagent.log_writers import LogWriters
from nodeagent.migration.driver import Migration
from nodeagent.moving.events import Granted
from nodeagent.process.hardware import Hardware
from nodeagent.process.limiter import Limiter
from nodeagent.process.node_scripts import NodeScripts
from nodeagent.process.process_list import list_processes
from nodeagent.process.starter import Starter, StartRefused
from nodeagent.process.supervisor import STEP_ROLES, Supervisor
from nodeagent.protocol import layout, messages, release, wire
from nodeagent.protocol.allocation import Allocation
from nodeagent.protocol.attempt import Ending, Fault, Usage
from nodeagent.protocol.invitation import Invitation
from nodeagent.relay.dialling import host_and_port, ssh_socket
from nodeagent.relay.listening import Listener
from nodeagent.spooler_connection import SpoolerConnection

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
GATHER_SECONDS = 0.005
OLDEST_LINUX = (4, 18)  # RHEL 8's.
JOURNALLED_FIRST = {effects.Remember, effects.ApplySettings}


class AgentError(Exception):
    """Says in one line why the agent cannot run."""


def serve(
    invitation: Invitation,
    directory: Path,
    slots: int | None,
    client: Path,
    spooler_socket: Path | None,
    allocation: Allocation | None = None,
    kind: "Callable[..., Agent] | None" = None,
) -> None:
    """Runs until SIGTERM or SIGINT, and leaves the jobs running. Only the master has the socket."""
    if not wire.OLDEST_JOIN_FILE <= invitation.version <= wire.VERSION:
        raise AgentError(
            f"the join file is for protocol {invitation.version}, and this agent speaks "
            f"{wire.VERSION}; install the master's version of bpspool here"
        )
    if tuple(map(int, re.findall(r"\d+", linux := os.uname().release)[:2])) < OLDEST_LINUX:
        raise AgentError(f"this host runs Linux {linux}; the agent needs 4.18 or later")
    try:
        if not ssh_socket(invitation.endpoint):
            host_and_port(invitation.endpoint)
    except (ValueError, OSError) as error:
        raise _damaged(invitation, str(error)) from None
    paths = (directory.absolute(), client.absolute(), spooler_socket and spooler_socket.absolute())
    hardware = Hardware(invitation.node, slots, allocation)
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.freeze()  # No collection need look at the modules again, even at the exit.
    asyncio.run(_serve(kind or Agent, invitation, hardware, *paths))


async def _serve(
    kind: "Callable[..., Agent]",
    invitation: Invitation,
    hardware: Hardware,
    path: Path,
    client: Path,
    spooler_socket: Path | None,
) -> None:
    agent = None
    try:
        agent = kind(invitation, Directory(path), hardware, client, spooler_socket is not None)
        await agent.start(spooler_socket)
    except BlockingIOError:
        raise AgentError(f"another agent is running in {path}; stop that one first") from None
    except zmq.ZMQError as error:
        raise _damaged(invitation, error.strerror) from None
    except OSError as error:
        raise AgentError(f"cannot start the agent in {path}: {error}") from None
    else:
        await agent.stopped
    finally:
        if agent:
            agent.close()


def _damaged(invitation: Invitation, cause: str | None) -> AgentError:
    return AgentError(
        f"the join file's keys or endpoint are damaged ({cause}); "
        f"get a new one with `bpspool node invite {invitation.node}`"
    )


class Agent:
    def __init__(
        self,
        invitation: Invitation,
        directory: Directory,
        hardware: Hardware,
        client: Path,
        is_master: bool,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.stopped: asyncio.Future[None] = self._loop.create_future()
        self._invitation, self._directory, self._client = invitation, directory, client
        self._effects: list[effects.Effect] = []
        self._turn_due = False
        self._outbox: list[messages.FromAgent] = []
        self._flush_timer: asyncio.TimerHandle | None = None
        self._cpus = len(os.sched_getaffinity(0))
        self._journal_error: OSError | None = None
        self._spooler: SpoolerConnection | None = None
        self._listener: Listener | None = None
        self._hardware = hardware
        self._limiter = Limiter(self._hardware, directory.cgroups)
        self._journal = Journal(directory.journal, invitation.spooler_key)
        hello = messages.Hello(
            self._journal.epoch,
            release.VERSION,
            os.geteuid(),
            str(directory.path),
            self._hardware.machine,
            holdings=(),
            enforcement=self._limiter.method,
            boot=self._journal.boot,
            slots_given=hardware.slots_given,
        )
        state = self._state = AgentState(invitation.node, hello, is_master)
        self._supervisor = supervisor = Supervisor(directory, self._limiter, self._handle)
        self._starter = Starter(state, directory, self._hardware, supervisor, self._handle)
        self._migration = Migration(
            invitation, directory, self._starter, self._starter.launcher, is_master, self._handle
        )
        self._migration.offer(hardware.machine.slots, self._tell_spooler)
        self._forwarder = Forwarder(lambda message: self._queue([effects.SendToSpooler(message)]))
        self._node_scripts = NodeScripts(self._tell_spooler)
        self._log_writers = LogWriters(
            directory,
            self._starter.launcher,
            lambda report: self._queue([effects.SendToSpooler(report)]),
        )
        self._actions: dict[type, Callable[[Any], None]] = {
            effects.SendToSpooler: self._send,
            effects.ApplySettings: self._configure,
            effects.ExtendLease: lambda effect: directory.write_lease(effect.end),
            effects.Authorise: lambda effect: self._migration.admit(effect.permit),
            effects.Allot: lambda effect: self._migration.handle(Granted(effect.grants)),
            effects.Start: self._start_step,
            effects.Deliver: lambda it: supervisor.deliver(it.attempt, it.signal, it.alone),
            effects.TellTimeout: lambda it: supervisor.set_timeout(it.attempt, it.seconds),
            effects.Kill: self._kill,
            effects.Release: self._release,
        }

    async def start(self, spooler_socket: Path | None) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._stop)
        if spooler_socket:
            servers = self._migration.hub.new_link, self._migration.direct.take
            self._listener = Listener(self._directory, spooler_socket, *servers)
            self._state.hello = replace(self._state.hello, hub=self._listener.hub)
        self._state.hello = replace(self._state.hello, no_view=self._migration.views.obstacle)
        self._recover()
        if spooler_socket:
            self._directory.link(layout.SPOOLER_SOCKET, spooler_socket)
        else:
            listener = self._directory.listen(layout.SPOOLER_SOCKET, socket.SOCK_STREAM)
            await self._forwarder.serve(listener)
        self._spooler = SpoolerConnection(self._invitation, self._receive, self._on_refused)
        self._tick()

    def close(self) -> None:
        if self._spooler:
            self._turn()
            self._flush()
            self._spooler.close()
            self._spooler = None
            self._migration.close()
        if self._listener:
            self._listener.close()
        self._limiter.close()
        if os.geteuid():  # Nothing restarts a user's agent, so no command should wait for it.
            self._directory.serve_logins(False)

    def _stop(self) -> None:
        if not self.stopped.done():
            self.stopped.set_result(None)

    def _leave(self) -> None:
        for attempt in list(self._state.attempts):
            self._handle(messages.Forget(attempt))
        if self._supervisor.trees:
            self._loop.call_later(TICK_SECONDS, self._leave)
        else:
            log.info("%s was removed from the cluster", self._state.node)
            self._directory.serve_logins(False)
            self._stop()

    def _on_refused(self, line: str) -> None:
        """An agent that holds attempts stays, to end them when the lease does."""
        if self._supervisor.trees or self._state.is_master:
            log.error("%s", line)
        elif not self.stopped.done():
            self.stopped.set_exception(AgentError(line))

    def _recover(self) -> None:
        state, supervisor = self._state, self._supervisor
        self._journal.restore(state)
        self._journal.write((), state)
        if self._journal.is_continuous:
            state.lease_end = self._directory.read_lease()
        self._configure(effects.ApplySettings(state.settings))
        labels = supervisor.adopt({name: held.permit for name, held in state.attempts.items()})
        begun = {(label.attempt, label.number) for label in labels if label.role in STEP_ROLES}
        # After a reboot, the lack of a record does not show that a step never began.
        unseen = {
            (name, held.step or 0)
            for name, held in state.attempts.items()
            if held.running and not self._journal.is_continuous
        } - begun
        self._handle(events.Restarted(frozenset(begun | unseen)))
        supervisor.catch_up(labels)
        lost = Ending(0, int(signal.SIGKILL), Fault.LOST, f"{state.node} went down")
        for name, step in unseen:
            self._handle(events.ProgramEnded(name, step, lost))
        for name in supervisor.trees.keys() - state.attempts.keys():
            supervisor.kill(name)
        self._turn()

    def _tick(self) -> None:
        self._loop.call_later(min(TICK_SECONDS, self._state.lease / 12), self._tick)
        self._handle(events.AgentTick(self._migration.hub_heard))
        self._supervisor.tick()
        self._starter.attach_listener.tick()
        self._starter.expiry.tick()
        self._starter.spares.tick()
        self._turn()  # The exit of a spare warden leaves a record to discard, and no effect.

    def _receive(self, message: messages.ToAgent | events.Connected | events.Disconnected) -> None:
        if isinstance(message, messages.ClientData | messages.ClientClosed):
            self._forwarder.deliver(message)
        elif isinstance(message, messages.Append):
            self._log_writers.append(message)
        elif isinstance(message, messages.RunScript):
            self._node_scripts.run(message)
        elif isinstance(message, messages.DropTraces):
            self._directory.drop_traces(message.jobs)
        elif isinstance(message, messages.Dismissed):
            self._leave()
        elif isinstance(message, messages.Inspect):
            self._answer_in_thread(inspect, message)
        elif isinstance(message, messages.AskHeld):
            self._queue([effects.SendToSpooler(self._migration.answer_held(message))])
        elif isinstance(message, messages.ReadTrace):
            self._answer_in_thread(trace_content, message, self._directory.path / layout.TRACES)
        elif isinstance(message, messages.ListProcesses):
            trees = self._supervisor.trees
            wanted = {name: trees[name] for name in message.attempts if name in trees}
            spent = {
                name: held.moved_usage + Usage(peak_memory=held.peak_memory)
                for name in message.attempts
                if (held := self._state.attempts.get(name))
            }
            self._answer_in_thread(list_processes, message.number, wanted, spent)
        else:
            if isinstance(message, messages.Welcome) and not self._state.welcomed:
                log.info("%s has joined %s", self._state.node, self._invitation.endpoint)
            self._handle(message)

    def _answer_in_thread(self, find: Callable[..., messages.FromAgent], *question: object) -> None:
        answer = self._loop.run_in_executor(None, find, *question)
        answer.add_done_callback(lambda done: self._queue([effects.SendToSpooler(done.result())]))

    def _handle(self, event: events.Event) -> None:
        event = self._migration.before_core(event)
        self._queue(machine.handle(self._state, event, time.monotonic()))
        self._forwarder.set_open(self._state.welcomed)
        if isinstance(event, events.KeeperStarted) and self._effects:
            self._write_ahead(self._effects)  # Its keeper starts before the next turn.

    def _tell_spooler(self, message: messages.FromAgent) -> None:
        if self._state.welcomed:
            self._queue([effects.SendToSpooler(message)])

    def _queue(self, more: list[effects.Effect]) -> None:
        self._effects += more
        if more and not self._turn_due:
            self._turn_due = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        """Carries out the effects of all the events since the last turn, and sends one batch."""
        while batch := self._effects:
            self._effects = []
            self._write_ahead(batch)
            for effect in batch:
                try:
                    if action := self._actions.get(type(effect)):
                        action(effect)
                except Exception:  # One attempt's trouble must not cost the others their effects.
                    log.exception("cannot carry out %s", type(effect).__name__)
            erased = (effect for effect in batch if type(effect) is effects.Erase)
            self._write_journal([e for e in erased if e.attempt not in self._state.attempts])
        self._turn_due = False
        if not self._journal_error:
            self._supervisor.discard_spent()
        if not self._should_gather():
            self._flush()
        elif not self._flush_timer:
            self._flush_timer = self._loop.call_later(GATHER_SECONDS, self._flush)

    def _should_gather(self) -> bool:
        """While short tasks keep every CPU busy, results may wait for others to share a commit."""
        busy = len(self._starter.spares.busy)
        is_early = 0 < len(self._outbox) < busy and busy >= self._cpus
        return is_early and all(type(each) is messages.StepEnded for each in self._outbox)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        outbox, self._outbox, self._flush_timer = self._outbox, [], None
        if outbox and self._spooler and not self._spooler.send(outbox):
            self._handle(events.Disconnected())

    def _write_ahead(self, batch: list[effects.Effect]) -> None:
        self._write_journal([effect for effect in batch if type(effect) in JOURNALLED_FIRST])

    def _write_journal(self, entries: list[Any]) -> None:
        if not entries:
            return
        try:
            self._journal.write(entries, self._state)
            self._journal_error = None
        except OSError as error:
            if not self._journal_error:
                log.error("starting no jobs until %s takes writes: %s", self._directory.path, error)
            self._journal_error = error

    def _send(self, effect: effects.SendToSpooler) -> None:
        message = effect.message
        if isinstance(message, messages.Heartbeat):
            message = replace(
                message,
                load=os.getloadavg()[0],
                memory_used=self._memory_used(),
                swap_used=psutil.swap_memory().used if self._hardware.machine.swap else 0,
                clock=time.time(),
                silences=self._migration.hub.silences(),
                staying_memory=self._limiter.staying_memory(),
                staying_limit=self._hardware.total_limits().memory,
            )
        self._outbox.append(message)

    def _memory_used(self) -> int:
        memory = psutil.virtual_memory()
        return memory.total - memory.available

    def _configure(self, effect: effects.ApplySettings) -> None:
        if welcome := effect.settings.welcome:
            self._limiter.set_caps(welcome.caps)
            self._migration.welcome(welcome)
            self._directory.link_commands(welcome.commands, self._client)
            self._directory.serve_logins(welcome.master != socket.gethostname().partition(".")[0])
        if tickets := effect.settings.tickets:
            self._migration.hub.set_tickets(tickets.tickets)

    def _start_step(self, effect: effects.Start) -> None:
        if self._journal_error:
            self._starter.fail_step(effect.run, self._journal_error)
            return
        try:
            with self._migration.views.step_entrance(effect.run) as descriptors:
                self._starter.start_step(effect.run, descriptors)
        except (OSError, StartRefused) as error:
            self._starter.fail_step(effect.run, error)

    def _kill(self, effect: effects.Kill) -> None:
        self._migration.before_kill(self._state.attempts.get(effect.attempt))
        self._supervisor.kill(effect.attempt)

    def _release(self, effect: effects.Release) -> None:
        self._starter.release(effect.attempt, effect.scratch, effect.keep_seconds)
        self._migration.forget(effect.attempt)
