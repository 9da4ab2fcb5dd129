"""Carries out the effects of the handlers of nodeagent/moving/, as migration/driver.py does."""

from collections import deque
from functools import partial

from msgspec.msgpack import Decoder, encode

from nodeagent.core import steps
from nodeagent.core.events import KeeperStarted, ProgramFailed
from nodeagent.migration.dispatcher import Dispatcher
from nodeagent.moving import events, machine, messages
from nodeagent.moving.events import HUB, KeeperFailed
from nodeagent.moving.messages import Prognosis
from nodeagent.protocol.attempt import Fault
from nodeagent.protocol.pings import ping_interval
from tests.simulation.callers import Callers
from tests.simulation.processes import Keeper
from tests.simulation.program_invariants import WatchedPrograms
from tests.simulation.relay import SimulatedRouter, Socket

from_agent = Decoder(messages.BetweenAgents).decode
from_ghost = Decoder(messages.FromGhost).decode


class Scoreboards(dict):
    """Stands for AttemptFiles: a ghost's note of a failure, or None, by attempt."""

    def has_had_ghosts(self, attempt):
        return attempt in self

    def failure(self, attempt):
        return self.get(attempt)


class SimulatedMigration(Dispatcher):
    def __init__(self, host):
        self.host, self.world, lease = host, host.world, host.world.site.lease
        self.state = machine.new_state(host.name, host.is_master, lease, self._now())
        self.state.programs = WatchedPrograms(self.world.invariants.programs)
        self.state.slots = host.slots
        super().__init__(self.state, host.scoreboards, self._now, host.handle)
        self.router = SimulatedRouter(host.name, None if host.is_master else HUB, self)
        self.ghosts, self.sockets, self.wakes = {}, [], deque()
        self.tunnel_events = deque()
        self.callers = Callers(self)
        self.heard = {}  # When the far end of each link was last heard.
        self._ping_at = self.world.now + self.world.rng.random()
        for program in host.keeper_files:
            self.handle(events.KeeperFound(program))

    def _now(self):
        return self.world.now - self.host.booted_at

    def die(self):
        self._closed = True
        for link in self.router.links.values():
            link.abandon()
        for each in (*self.sockets, *self.ghosts.values()):
            each.close()

    def advance(self):
        now, links = self.world.now, self.router.links
        self.heard |= {host: link.heard for host, link in links.items()}
        if now >= self._ping_at:
            interval = ping_interval(self.state.lease)
            self._ping_at += interval
            for link in list(links.values()):
                link.ping(self.state.lease)
            quiet = (host for host, link in links.items() if link.heard < now - 2 * interval)
            self.handle(events.Pinged(frozenset(quiet)))
            self.callers.send_a_signal()
            self.callers.decide_as_owner()
            self._measure()
        self.callers.advance()
        for _ in range(len(self.wakes)):
            due, event = wake = self.wakes.popleft()
            if due <= now:
                self.handle(event)
            else:
                self.wakes.append(wake)
        while self.tunnel_events and self.tunnel_events[0][0] <= now:
            _, event = self.tunnel_events.popleft()
            if self.router.is_open(event.connection):
                self.handle(event)
        self.sockets = [each for each in self.sockets if each.is_open]

    def _measure(self):
        keepers = (each for each in self.host.processes if each.step is None and each.runs)
        ghosts = [keeper.ghost for keeper in keepers]
        ghosts += (ghost for ghost in self.host.ghosts if ghost.in_place)
        loads = tuple(ghost.load() for ghost in ghosts if ghost.parent.permit.elastic)
        if loads:
            self.handle(events.LoadsMeasured(messages.Loads(loads, 6 << 30, 8 << 30)))

    def on_linked(self, host):
        super().on_linked(host)
        if host == HUB:
            self.router.tell(HUB, encode(messages.Abilities(has_view=self.host.has_view)))

    def on_control(self, host, message):
        self.handle(events.Received(host, from_agent(message)))

    def accept(self, program, uid):
        """Returns a ghost's control connection."""

        def on_message(packet):
            message = from_ghost(packet)
            if isinstance(message, messages.Ask):
                self.handle(events.GhostAsked(program, uid, message))
            elif isinstance(message, messages.Failed):
                self.handle(events.GhostFailed(program, uid, message))
            else:
                self.handle(events.GhostSaid(program, message))

        def on_hung_up():
            del self.ghosts[program]
            self.handle(events.GhostLeft(program))
            self.callers.reap(program)

        control = self.ghosts[program] = Socket()
        control.forward, control.on_hung_up = on_message, on_hung_up
        return control

    def handle(self, event):
        if not isinstance(event, events.Pinged | events.ReviewDue):
            self.world.note(self.host.name, event)
        super().handle(event)

    def _carry_out(self, effect):
        host = self.host
        self.world.note(host.name, "   ", effect)
        match effect:
            case events.Tell(far, message):
                self.router.tell(far, encode(message))
            case events.TellGhost(program, message, end):
                self._tell_ghost(program, message, end)
            case events.MakeScoreboard(permit):
                host.scoreboards.setdefault(permit.id)
            case events.RunInPlace(program, _, assignment):
                if control := self.ghosts.get(program):
                    control.grant = assignment.grant if assignment else 0
                    control.deliver((encode(messages.RunHere(host.name, (), ())), None))
            case events.FindGhost(program, node):
                lives = any(ghost.id == program and not ghost.runs_until for ghost in host.ghosts)
                self.handle(events.GhostFound(program, node, lives))
            case events.JoinEnds(end, origin, node):
                self.router.join(end, origin, node)
            case events.CloseConnection(end):
                self.router.close(end)
            case events.WatchTraffic(program, end):
                self._perhaps(0.5, events.TrafficSeen(program, end, messages.Secret(b"", b"")))
            case events.OpenTunnel(order):
                outcome = events.TunnelEnded if self.world.mishap(0.3) else events.TunnelReady
                self._perhaps(1, outcome(order.program, order.connection))
            case events.SwitchGhost() | events.SwitchKeeper():
                # The router goes on carrying the packets: a tunnel breaks whenever it would.
                self._perhaps(0.3, events.TunnelEnded(effect.program, effect.connection))
            case events.JoinTunnels():
                assert host.is_master
            case events.ConnectKeeper():
                self._connect_keeper(effect)
            case events.TellKeeper(program, message):
                if keeper := host.keeper_files.get(program):
                    keeper.obey(encode(message))
            case events.ForgetKeeper(program):
                host.keeper_files.pop(program, None)
            case events.AwaitKeeper() | events.AnswerCaller() | events.SignalProcess():
                self.callers.carry_out(effect)
            case events.KeepPidRange():
                pass
            case events.Wake(program, seconds):
                self.wakes.append((self.world.now + seconds, events.Woken(program)))
            case events.ReviewLater(attempt, seconds):
                self.wakes.append((self.world.now + seconds, events.ReviewDue(attempt)))
            case events.TellSpooler(demand):
                if host.connection and host.state.welcomed:
                    host.connection.to_spooler.put(demand)
            case events.SavePeak():
                self.world.reached.add("a peak of memory is learned")
            case events.FailJob(attempt, line):
                host.handle(ProgramFailed(attempt, Fault.LOST, line))
            case _:
                raise AssertionError(f"the simulator cannot carry out {effect}")

    def _perhaps(self, chance, event):
        if chance == 1 or self.world.mishap(chance):
            self.tunnel_events.append((self.world.now + self.world.rng.random(), event))

    def _tell_ghost(self, program, message, end):
        control, connection = self.ghosts.get(program), Socket() if end else None
        if control:
            control.deliver((encode(message), connection))
        if end:
            connection.is_open = bool(control)
            self._attach(program, end, connection)
        elif control and not isinstance(message, messages.Hold | messages.Refuse):
            self.ghosts.pop(program).close()

    def _attach(self, program, end, connection):
        self.sockets.append(connection)
        on_closed = partial(self.handle, events.ConnectionBroke(program, end))
        self.router.attach(end, connection, on_closed)

    def _connect_keeper(self, effect):
        host, connect = self.host, effect.connect
        if effect.starts:
            if line := steps.keeper_refusal(host.state, connect.permit):
                self.handle(KeeperFailed(connect, line, Prognosis.PASSING, unstarted=True))
                return
            if connect.pids and host.world.mishap(0.02):
                self.handle(KeeperFailed(connect, "no fork", Prognosis.HOPELESS, unstarted=True))
                return
            host.handle(KeeperStarted(connect.permit))
            if self._closed:
                return
            keeper = Keeper(host, connect.program, connect.permit, connect.patience)
            host.keeper_files[connect.program] = keeper
            host.processes.append(keeper)
        keeper = host.keeper_files.get(connect.program)
        if keeper in host.processes:
            self._attach(connect.program, connect.connection, keeper.accept())
        else:
            self.handle(KeeperFailed(connect, "it was killed", Prognosis.HOPELESS))
