"""Carries out the effects of the handlers of nodeagent/moving/ on a real host."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from nodeagent.core.events import ProgramFailed
from nodeagent.core.state import DEFAULT_LEASE
from nodeagent.directory import Directory
from nodeagent.migration.attempt_files import AttemptFiles
from nodeagent.migration.dispatcher import Dispatcher
from nodeagent.migration.ghosts import SOCKET, Ghosts, ghost_lives
from nodeagent.migration.keepers import KeeperSockets
from nodeagent.migration.meter import Meter
from nodeagent.migration.network_files import NetworkFiles
from nodeagent.migration.peak_file import PeakFile
from nodeagent.moving import events, machine, retrying
from nodeagent.moving.events import HUB
from nodeagent.moving.heuristics import children_spread
from nodeagent.moving.messages import (
    Abilities,
    BetweenAgents,
    Connect,
    MasterMounts,
    NodeInUse,
    ProgramId,
    RunHere,
    Secret,
)
from nodeagent.process.launcher import Launcher
from nodeagent.process.owner_server import OwnerServer
from nodeagent.process.pid_namespaces import host_pids
from nodeagent.process.signalling import signal_members
from nodeagent.process.starter import Starter
from nodeagent.protocol import host_files
from nodeagent.protocol.attempt import AttemptId, Fault, Permit
from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.master_port import NAME_BYTES
from nodeagent.protocol.messages import AskHeld, CannotStart, Demand, HeldPrograms, Welcome
from nodeagent.protocol.pings import ping_interval
from nodeagent.relay.direct import DirectConnections
from nodeagent.relay.hub import HubServer
from nodeagent.relay.link import Payload
from nodeagent.relay.router import Router
from nodeagent.relay.uplink import Uplink
from nodeagent.view.fitness import is_rootless
from nodeagent.view.host_mounts import HostMounts
from nodeagent.view.views import Views

log = logging.getLogger(__name__)

_KEY_BYTES = 32
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(BetweenAgents).decode


class Migration(Dispatcher):
    def __init__(
        self,
        invitation: Invitation,
        directory: Directory,
        starter: Starter,
        launcher: Launcher,
        is_master: bool,
        report: Callable[[ProgramFailed], None],
    ) -> None:
        host = invitation.node
        self._loop = asyncio.get_running_loop()
        state = machine.new_state(host, is_master, DEFAULT_LEASE, time.monotonic())
        network = NetworkFiles(directory.path, None if is_master else host)
        files = AttemptFiles(directory.path, network, has_user_namespaces=is_rootless())
        super().__init__(state, files, time.monotonic, report)
        self._starter = starter
        self._owner_server = OwnerServer(directory, launcher) if is_rootless() else None
        self.views = Views(host, directory.path, starter, is_master)
        self._published: HostMounts | None = None
        self._serves_files = is_master
        self._login_mounts: dict[str, bytes] = {}  # At the hub: a message for each login host.
        self._router = Router(host, None if is_master else HUB, self)
        self.hub = HubServer(self._router)
        self._uplink = Uplink(host, invitation.endpoint, HUB, self._router)
        uplink = None if is_master else partial(self._router.links.get, HUB)
        self.direct = DirectConnections(launcher, uplink)
        self._meter, self._peaks = Meter(self.handle, starter.weigh), PeakFile(directory.path)
        self._state.peak_memory = self._peaks.peaks()
        self._keepers = KeeperSockets(host, directory.path, starter, self.views, self._meter)
        self._ghosts = Ghosts(host, directory.listen(SOCKET, socket.SOCK_SEQPACKET), self.handle)
        self._timer = self._loop.call_soon(self._ping)
        self._actions: dict[type, Callable[[Any], object]] = {
            events.Tell: self._tell,
            events.TellGhost: self._tell_ghost,
            events.MakeScoreboard: lambda effect: self._files.make_scoreboard(
                effect.permit, effect.patience
            ),
            events.RunInPlace: self._run_in_place,
            events.FindGhost: self._find_ghost,
            events.JoinEnds: lambda ends: self._router.join(
                ends.connection, ends.origin, ends.node
            ),
            events.CloseConnection: lambda effect: self._router.close(effect.connection),
            events.WatchTraffic: self._watch_traffic,
            events.OpenTunnel: self._open_tunnel,
            events.JoinTunnels: lambda effect: self.direct.join(effect.user, effect.name),
            events.SwitchGhost: self._switch,
            events.SwitchKeeper: self._switch,
            events.ConnectKeeper: self._connect_keeper,
            events.TellKeeper: lambda effect: self._keepers.tell(effect.program, effect.message),
            events.ForgetKeeper: lambda effect: self._keepers.forget(effect.program),
            events.AwaitKeeper: self._await_keeper,
            events.AnswerCaller: lambda to: self._ghosts.callers.answer(to.caller, to.found),
            events.SignalProcess: self._signal_process,
            events.KeepPidRange: self._files.keep_pid_range,
            events.Wake: self._wake,
            events.ReviewLater: lambda effect: self._loop.call_later(
                effect.seconds, self.handle, events.ReviewDue(effect.attempt)
            ),
            events.SavePeak: lambda peak: self._peaks.save(peak.uid, peak.key, peak.memory),
            events.FailJob: lambda job: report(ProgramFailed(job.attempt, Fault.LOST, job.line)),
        }
        for program in self._keepers.left_by_earlier_agent():
            self.handle(events.KeeperFound(program))
        for found in self._files.pid_ranges():
            self.handle(found)
        if is_master:
            self._state.nodes[host] = Abilities(pid_limit=self._keepers.pid_namespaces.limit)

    def offer(self, slots: int, tell_spooler: Callable[[Demand | CannotStart], None]) -> None:
        """For elastic jobs: this host's slots, and the way to ask for those of any."""
        self._state.slots = slots
        self._actions[events.TellSpooler] = lambda effect: tell_spooler(effect.message)

    def close(self) -> None:
        """Ghosts and keepers run on, and wait for the next agent."""
        if not self._closed:
            self._closed = True
            self._timer.cancel()
            self._ghosts.close()
            self._peaks.flush()
            self._uplink.close()
            for link in list(self._router.links.values()):
                link.drop()
            self._router.close_ends()
            self.direct.close_all()

    def _carry_out(self, effect: events.MovingEffect) -> None:
        try:
            self._actions[type(effect)](effect)
        except Exception:  # One program's trouble must not cost the others their effects.
            log.exception("cannot carry out %s", type(effect).__name__)

    def welcome(self, welcome: Welcome) -> None:
        self._state.lease, self._keepers.shared = welcome.lease, welcome.shared
        self.views.welcome(welcome)
        if welcome.hub and not self._state.is_hub:
            self._uplink.aim(welcome.hub, welcome.ticket)
        self._timer.cancel()
        self._ping()

    def admit(self, permit: Permit) -> None:
        if permit.elastic:  # Its programs note their waits there.
            self._files.make_folder(permit)
        self.handle(events.Admitted(permit))
        self._serves_files |= permit.files_host == self._state.host
        self._publish_mounts()

    def forget(self, attempt: AttemptId) -> None:
        self.handle(events.Forgotten(attempt))
        self._files.remove(attempt)
        self.views.forget(attempt)
        self._keepers.pid_namespaces.forget(attempt)

    @property
    def hub_heard(self) -> float:
        """On time.monotonic's clock; 0 if never."""
        return time.monotonic() if self._state.is_hub else self._uplink.heard

    def answer_held(self, question: AskHeld) -> HeldPrograms:
        held = [self._state.held[each] for each in retrying.held_of(self._state, question.job)]
        if question.skip is not None:
            self.handle(events.OwnerDecided(question.job, question.skip))
        lines = (f"{retrying.name_of(each)}: {retrying.describe(each)}" for each in held)
        return HeldPrograms(question.number, tuple(lines)[: question.most], len(held))

    def on_linked(self, host: str) -> None:
        if self._published:
            self._tell_mounts(host)
        for message in self._login_mounts.values():
            self._router.tell(host, message)
        super().on_linked(host)
        if host == HUB:
            self._meter.report_memory(again=True)

    def on_unlinked(self, host: str) -> None:
        self._login_mounts.pop(host, None)
        super().on_unlinked(host)

    def on_control(self, host: str, message: Payload) -> None:
        decoded = _decode(message)
        if isinstance(decoded, MasterMounts):
            self._take_mounts(host, decoded)
        elif isinstance(decoded, NodeInUse) and host == HUB:
            if permit := self._state.permits.get(decoded.attempt):
                self._files.network.add_node(permit, decoded.node)
        else:
            self.handle(events.Received(host, decoded))

    def _take_mounts(self, sender: str, message: MasterMounts) -> None:
        mounts = msgspec.msgpack.decode(message.description, type=HostMounts)
        if self._state.is_hub:
            self._login_mounts[sender] = _encode(MasterMounts(message.description, sender))
            for host in self._router.links:
                self._router.tell(host, self._login_mounts[sender])
        elif message.login_host:
            self.views.login_hosts[message.login_host] = mounts
        else:
            self.views.master = mounts
            pid_limit = self._keepers.pid_namespaces.limit
            abilities = Abilities(not self.views.is_foreign(), not self.views.obstacle, pid_limit)
            self._router.tell(HUB, _encode(abilities))

    def _publish_mounts(self) -> None:
        if self._serves_files and (mounts := self.views.mounts.current()) is not self._published:
            self._published = mounts
            for host in self._router.links:
                self._tell_mounts(host)

    def _tell_mounts(self, host: str) -> None:
        self._router.tell(host, _encode(MasterMounts(_encode(self._published))))

    def _ping(self) -> None:
        if self._closed:
            return
        lease = self._state.lease
        self._timer = self._loop.call_later(ping_interval(lease), self._ping)
        self._publish_mounts()
        for link in list(self._router.links.values()):
            link.ping(lease)
        with contextlib.suppress(OSError):
            self._state.pid_limit, self._state.last_pid = host_pids()
        recently = time.monotonic() - 2 * ping_interval(lease)
        quiet = (host for host, link in self._router.links.items() if link.heard < recently)
        self.handle(events.Pinged(frozenset(quiet)))
        self._meter.report_memory()

    def _tell(self, effect: events.Tell) -> None:
        message = effect.message
        if isinstance(message, Connect) and message.wanted is None:
            permit = message.permit
            if not permit.files_host:
                self._files.network.add_node(permit, effect.host)
            elif effect.host != permit.files_host:
                self._router.tell(permit.files_host, _encode(NodeInUse(permit.id, effect.host)))
        self._router.tell(effect.host, _encode(message))

    def _tell_ghost(self, effect: events.TellGhost) -> None:
        program, end = effect.program, effect.connection
        if not end:
            self._ghosts.tell(program, effect.message)
            return
        try:
            connection = self._ghosts.hand_connection(program, effect.message)
        except OSError:
            connection = None
        self._attach(program, end, connection)

    def _attach(self, program: ProgramId, end: int, connection: socket.socket | None) -> None:
        def on_closed() -> None:
            self.direct.close(end)
            self.handle(events.ConnectionBroke(program, end))

        if connection:
            self._router.attach(end, connection, on_closed)
        else:
            self._router.close(end)
            on_closed()

    def _watch_traffic(self, watch: events.WatchTraffic) -> None:
        def on_traffic() -> None:
            secret = Secret(secrets.token_bytes(NAME_BYTES), secrets.token_bytes(_KEY_BYTES))
            self.handle(events.TrafficSeen(watch.program, watch.connection, secret))

        self._router.watch(watch.connection, watch.size, watch.packets, on_traffic)

    def _open_tunnel(self, effect: events.OpenTunnel) -> None:
        order = effect.order
        on_ready = partial(self.handle, events.TunnelReady(order.program, order.connection))
        on_ended = partial(self.handle, events.TunnelEnded(order.program, order.connection))
        name, key = order.secret.name, order.secret.key
        self.direct.open(order.connection, order.user, name, key, on_ready, on_ended)

    def _switch(self, effect: events.SwitchGhost | events.SwitchKeeper) -> None:
        self._router.stop_carrying(effect.connection)
        with contextlib.suppress(OSError):
            if isinstance(effect, events.SwitchGhost):
                local_end = self._ghosts.hand_connection(effect.program, effect.message)
            else:
                local_end = self._keepers.reconnect(effect.program)
            if local_end:
                with local_end:
                    self.direct.switch(effect.connection, local_end)
                return
        self._router.close(effect.connection)

    def _run_in_place(self, effect: events.RunInPlace) -> None:
        permit, starter = effect.permit, self._starter
        self._make_folder(permit)
        share = starter.share_cpus(permit), starter.share_variables(permit)
        files: list[bytes] = []
        if effect.assignment and effect.launches_ranks:
            rows = [(each.node, len(each.slots)) for each in effect.assignment.shares]
            for name, content in host_files.contents(rows).items():
                files += name.encode(), content
        if effect.assignment and (pid := self._ghosts.pid_of(effect.program)):
            self._meter.watch(effect.program, pid, effect.assignment)
        self._ghosts.tell(effect.program, RunHere(self._state.host, *share, tuple(files)))

    def _make_folder(self, permit: Permit) -> None:
        """A program that has the master as its job's only host needs no hook."""
        if not self._state.is_hub or children_spread(permit):
            self._files.make_folder(permit)

    def _find_ghost(self, effect: events.FindGhost) -> None:
        self.handle(events.GhostFound(effect.program, effect.node, ghost_lives(effect.program)))

    def _connect_keeper(self, effect: events.ConnectKeeper) -> None:
        connect = effect.connect
        self._make_folder(connect.permit)
        connection = self._keepers.connect(connect, effect.starts)
        if isinstance(connection, events.KeeperFailed):
            self.handle(connection)
        else:
            self._attach(connect.program, connect.connection, connection)

    def _await_keeper(self, effect: events.AwaitKeeper) -> None:
        def on_gone() -> None:
            self._ghosts.notice_killed(effect.program.attempt)
            self.handle(events.KeeperLeft(effect.program))

        self._keepers.dismiss(effect.program, on_gone)

    def _signal_process(self, effect: events.SignalProcess) -> None:
        signal = effect.signal
        members = self._starter.members(signal.attempt)
        found = signal_members(members, effect.uid, signal.pid, signal.signal)
        self.handle(events.ProcessSignalled(signal, found))

    def _wake(self, effect: events.Wake) -> None:
        self._loop.call_later(effect.seconds, self.handle, events.Woken(effect.program))
