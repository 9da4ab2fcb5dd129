"""Make-believe steps, ghosts and keepers. Like the C, they only obey, and outlive their agent."""

from math import inf
from signal import SIGKILL

from msgspec.msgpack import Decoder, encode

from nodeagent.core import events
from nodeagent.moving import heuristics, messages
from nodeagent.moving.events import GhostSeen
from nodeagent.moving.messages import Obstacle, ProgramId
from nodeagent.protocol.attempt import Ending, Fault, Usage
from nodeagent.protocol.messages import LeftRunning
from tests.simulation.relay import Socket

KILLED = Ending(signal=int(SIGKILL))
LOST = Ending(signal=int(SIGKILL), fault=Fault.LOST, detail="lost")
GHOST_DIED = Ending(status=137)
FIRST_PATIENCE = 60  # A ghost's, until its agent has named one.

to_ghost = Decoder(messages.ToGhost).decode
to_keeper = Decoder(messages.ToKeeper).decode


class Process:
    """A tree of processes under a warden or a keeper. Its ghosts die with it."""

    step = None

    def __init__(self, host, permit, stage):
        self.host, self.world, self.permit, self.stage = host, host.world, permit, stage
        self.ends_at, self.ending = inf, Ending()
        self.runs = self.stopped = self.halted = self.doomed = False
        self.ghosts, self.planned = [], []

    @property
    def is_paused(self):
        return False

    def kill(self, ending=KILLED, seconds=0):
        if not self.doomed:
            self.doomed, self.ending, self.ends_at = True, ending, self.world.now + seconds

    def advance(self):
        if self.is_paused:
            return
        if self.host.lease_has_ended:
            self.kill(LOST, self.world.rng.choice([0, 0, 0.5]))
        if not self.doomed:
            self._run()
        elif self.world.now >= self.ends_at:
            self.end()

    def end(self):
        self.host.processes.remove(self)
        self.runs = False
        for ghost in list(self.ghosts):
            ghost.exit()

    def _plan(self, counts, **kind):
        """Each program starts at some time before this one's end."""
        rng, now = self.world.rng, self.world.now
        for _ in range(rng.choice(counts)):
            self.planned.append((rng.choice([now, rng.uniform(now, self.ends_at)]), kind))

    def _work(self):
        """Returns whether its own program has ended."""
        now = self.world.now
        if self.stopped:
            return False
        for plan in [plan for plan in self.planned if plan[0] <= now]:
            self.planned.remove(plan)
            Ghost(self, **plan[1])
        return now >= self.ends_at and not any(ghost.awaited for ghost in self.ghosts)


class Step(Process):
    def __init__(self, host, run):
        super().__init__(host, run.permit, run.launch.program.decode())
        world, rng, is_job = self.world, self.world.rng, self.stage == "job"
        self.step, self.runs = run.step, True
        self.ends_at = world.now + rng.choice([0, 1, 4, 25] if is_job else [0, 0, 1])
        self.ignores_statuses = rng.random() < 0.4
        self.leaves_work = is_job and rng.random() < 0.15
        self.left_running = None
        if world.mishap(0.2 if is_job else 0.05):
            faults = [Ending(1, 0, fault, "bad") for fault in (Fault.HOST, Fault.OUTPUT)]
            self.ending = rng.choice([Ending(1), Ending(1), Ending(99), Ending(100), *faults])
        if self.ending.fault:
            self.stage, self.ends_at = f"failed {self.stage}", world.now
        elif run.launch.hooking == "move" and run.permit.elastic:
            self._plan([0, 2, 4, 12])
        elif run.launch.hooking == "move":
            self._plan([0, 1, 2, 4])
        if self.stage in ("job", "pe_start", "pe_stop") and run.permit.shares:
            self._plan([0, 0, 0, 1], named=True)

    @property
    def is_paused(self):
        return not (self.permit.rerunnable or self.doomed) and self.host.lease_has_ended

    def on_child_died(self):
        if not (self.ignores_statuses or self.doomed or self.left_running):
            self.ending = GHOST_DIED

    def _run(self):
        if not self._work():
            return
        if not (self.leaves_work and self.ghosts):
            self.end()
        elif not self.left_running:
            self.left_running = LeftRunning(self.permit.id, self.step, self.ending, ("heavy",))
            self.host.unreported.append(self.left_running)
            self.world.reached.add("a script leaves work running")

    def end(self):
        super().end()
        ended = events.ProgramEnded(self.permit.id, self.step, self.ending, Usage())
        self.host.unreported.append(ended)


class Channel:
    """One end's packets. All are sent again on each new data connection, and taken once."""

    def __init__(self):
        self.socket, self.sent, self.received = None, [], []

    def attach(self, socket):
        self.detach()
        self.socket = socket
        for packet in self.sent:
            socket.send(packet)

    def detach(self):
        if socket := self.socket:
            self.socket = None
            socket.hang_up()

    def send(self, *packet):
        self.sent.append(packet)
        if self.socket:
            self.socket.send(packet)

    def receive(self):
        while self.socket and self.socket.arrived:
            if (packet := self.socket.arrived.popleft()) not in self.received:
                self.received.append(packet)
                yield packet
        if self.socket and not self.socket.is_open:
            self.socket = None


class Keeper(Process):
    """Stands for native/keeper/main.c."""

    def __init__(self, host, program, permit, patience):
        super().__init__(host, permit, "keeper")
        self.program, self.channel, self.depth = program, Channel(), 0
        self.patience, self.gives_up_at = patience, inf
        self.lingers_until = self.calling = None
        self.ghost_gone = False

    def on_child_died(self):
        """A moved program ignores its children's statuses."""

    def accept(self):
        self.calling = Socket()
        return self.calling

    def obey(self, packet):
        match to_keeper(packet):
            case _ if self not in self.host.processes:
                pass
            case messages.Pause(stopped):
                self.halted = stopped
            case messages.KeepAlive():
                self.gives_up_at = inf
            case messages.Dismiss(whole) if whole or not (self.runs and self.lingers_until):
                self.kill()
            case messages.Dismiss():
                self.ghost_gone = True

    def _run(self):
        now, channel = self.world.now, self.channel
        if socket := self.calling:
            self.calling = None
            channel.attach(socket)
        for kind, *details in channel.receive():
            if kind == "start":
                self._start(*details)
            self.halted &= kind != "continue"
        if self.runs and not self.halted and self._work() and not self.ghost.is_blocked:
            self._settle()
        if channel.socket or self.ghost_gone:
            self.gives_up_at = inf
        else:
            self.gives_up_at = min(self.gives_up_at, now + self.patience)
        if now >= self.gives_up_at or (self.ghost_gone and not self.runs):
            self.kill()

    def _start(self, ghost):
        world, rng = self.world, self.world.rng
        if ghost.needs_view and not (self.host.has_view or self.host.is_master):
            self.channel.send("refused")
            return
        self.stage, self.depth, self.runs = ghost.parent.stage, ghost.depth, True
        self.ghost = ghost
        self.ends_at = world.now + ghost.seconds
        world.invariants.on_spawn(self.host, self)
        world.invariants.programs.on_start(ghost, self)
        self.channel.send("started")
        if self.depth < 2 and self.stage == "job" and heuristics.children_spread(self.permit):
            self._plan([0, rng.randrange(4)])

    def _settle(self):
        now = self.world.now
        if not self.lingers_until:
            leaves = self.stage == "job" and self.world.rng.random() < 0.15
            self.lingers_until = now + 6 * leaves
            self.channel.send("ended", bool(leaves or self.ghosts))
        if now >= self.lingers_until and not self.ghosts:
            self.runs = False
            self.channel.send("emptied")

    def end(self):
        super().end()
        self.channel.detach()
        if self.calling:
            self.calling.hang_up()
        self.host.unreported.append(events.KeeperEnded(self.permit.id, Usage()))


class Ghost:
    """Stands for native/ghost/control.c, and for the program if that stays or runs in place."""

    def __init__(self, parent, named=False, earlier=None):
        self.parent, self.host, self.world = parent, parent.host, parent.world
        rng = self.world.rng
        self.depth = parent.depth + 1 if isinstance(parent, Keeper) else 0
        self.by_hand, self.node = named, rng.choice(parent.permit.shares).node if named else ""
        self.seconds = rng.choice([0, 1, 4, 15] if parent.stage == "job" else [0])
        self.awaited = parent.stage != "job" or rng.random() < 0.8
        self.needs_view, self.has_obstacle = rng.random() < 0.2, rng.random() < 0.04
        self.started = self.ended = self.refused = self.seen_stopped = self.in_place = False
        self.control, self.patience, self.away_since = None, FIRST_PATIENCE, None
        self.runs_until = self.stopped_until = self.continues = self.placed_at = 0
        self.grant, self.is_assigned, self.facts, self.partner = 0, False, {}, None
        self._take_name()
        self._describe()
        may_repeat = parent.stage == "job" and not named
        self.retries = rng.choice([0, 0, 1, 2]) if may_repeat else 0
        self.awaits_repair = may_repeat and not self.depth and rng.random() < 0.1
        self.earlier, self.failure, self.retried, self.wishes = earlier, None, 0, {}
        if earlier:
            for name in ("retries", "retried", "awaits_repair", "awaited", "facts", "node"):
                setattr(self, name, getattr(earlier, name))
            self.cores = 1
        elif parent.permit.elastic and not named:
            self._choose_needs()
        parent.ghosts.append(self)
        self.host.ghosts.append(self)

    def _choose_needs(self):
        """The program before it may need this one: through a pipe, or in a way that nobody sees."""
        rng = self.world.rng
        rule = rng.choice([{"cpus": 2}, {"cpus": 1, "memory": 1 << 30}, {"cpus": 99}, *[{}] * 12])
        self.facts = {"key": rng.choice([b"small", b"small", b"large"]), **rule}
        self.facts["lender"] = self.depth and 1 + self.host.processes.index(self.parent)
        self.cores = rng.choice([1, 1, 1, 3])
        before = self.parent.ghosts[-1] if self.parent.ghosts else None
        if before and before.facts and not (before.started or rule) and rng.random() < 0.3:
            before.partner = self
            if not before.control and rng.random() < 0.5:
                before.facts["writes"] = self.facts["reads"] = rng.getrandbits(32)

    @property
    def is_blocked(self):
        partner = self.partner
        return partner in self.parent.ghosts and not (partner.started or partner.runs_until)

    def load(self):
        memory = 1 << 30 if self.facts.get("key") == b"large" else 0
        waits = (
            self.is_blocked
            or self.is_stopped
            or any(keeper.ghosts for keeper in self.world.invariants.programs.keeper_of(self))
        )
        return messages.Load(self.id, 0 if waits or not self.facts else self.cores, waits, memory)

    def _take_name(self):
        name = f"{self.world.rng.getrandbits(64):016x}"
        self.id = ProgramId(self.host.name, self.parent.permit.id, name)

    def _describe(self):
        self.channel = Channel()
        if not self.has_obstacle:
            self.channel.send("start", self)

    @property
    def is_stopped(self):
        parent = self.parent
        held = parent.stopped or parent.is_paused or parent.halted
        return held or self.world.now < self.stopped_until

    def advance(self):
        stopped = self.is_stopped
        self._be_watched(stopped)
        if stopped:
            self.away_since = None
        elif self.runs_until:
            if self.world.now >= self.runs_until and not self.is_blocked:
                self.exit()
        else:
            self._read_channel()
            self._read_control()

    def _be_watched(self, stopped):
        was_stopped, self.seen_stopped = self.seen_stopped, stopped
        if was_stopped and not stopped:
            self.continues += 1
            self.channel.send("continue", self.continues)
        watched = self.control and self.control.is_open and not (self.ended or self.runs_until)
        if watched and (stopped or was_stopped):
            self.host.migration.handle(GhostSeen(self.id, stopped))

    def _read_channel(self):
        if self.has_obstacle and self.channel.socket:
            self._refuse(Obstacle.SOCKET)
        for kind, *details in self.channel.receive():
            if kind == "ended" and self.is_assigned:
                self._tell(messages.Exited(0, details[0]))
            if kind == "refused":
                self._refuse(Obstacle.NODE)
            elif kind == "started":
                self.started = True
                self._tell(messages.Started())
            elif kind == "ended" and details[0]:
                self.ended, self.awaited = True, False
                self._tell(messages.Ended())
            else:
                self._tell(messages.AllEnded())
                may_fail = kind == "ended" and (self.retries or self.awaits_repair)
                if may_fail and self.world.mishap(0.3):
                    memory = self.world.rng.choice([0, 1 << 20]) if self.awaits_repair else 1 << 20
                    self._report(wait_status=SIGKILL, killed_at_memory=memory)
                else:
                    self.exit()

    def _report(self, **failure):
        """The real ghost only takes a new name. Here each run has a ghost of its own."""
        self.exit()
        Ghost(self.parent, earlier=self).failure = failure

    def _run_again(self, answer):
        self.world.invariants.programs.on_retry(self, answer.repaired)
        self.retried += not answer.repaired
        self.wishes = {"avoided": self.node, "least_memory": answer.least_memory}
        self.failure, self.node, self.control = None, "", None

    def _refuse(self, obstacle):
        self.refused, self.placed_at, self.grant = True, 0, 0
        self._tell(messages.Refused(obstacle))
        self.channel.detach()
        self._describe()
        if not self.control:
            self._on_agent_gone()

    def _tell(self, message):
        if self.control:
            self.control.send(encode(message))

    def _read_control(self):
        while self._is_ghost() and self.control and self.control.arrived:
            self._obey(*self.control.arrived.popleft())
        if self._is_ghost() and self.control and not self.control.is_open:
            self._on_agent_gone()
        if self._is_ghost() and not self.control:
            self._dial()

    def _is_ghost(self):
        return not self.runs_until and self in self.parent.ghosts

    def _obey(self, packet, connection):
        match to_ghost(packet):
            case messages.RunThere(node) if self.refused and node == self.node:
                connection.hang_up()
            case messages.RunThere(node, _, patience, is_assigned, grant):
                self.is_assigned, self.grant = is_assigned, grant
                if self.refused:
                    self.world.reached.add("a second try")
                self.refused, self.node, self.patience = False, node, patience
                self.placed_at = self.placed_at or self.world.now
                self.channel.attach(connection)
            case messages.RunHere(node):
                self.node, self.in_place, self.grant = node, True, self.control.grant
                self._run_here()
            case messages.Refuse():
                self._refuse(Obstacle.NODE)
            case messages.Stay():
                self._run_here()
            case messages.Fail():
                assert not self.started, f"{self.id} has run, and fails as if it had not"
                self.exit()
            case messages.RunLost(line):
                self._report(loss=line)
            case messages.RunAgain() as answer:
                self._run_again(answer)
            case messages.PassOn():
                self.exit()
            case messages.Die():
                self._die()

    def _run_here(self):
        self.world.invariants.programs.on_start(self, None)
        self.runs_until = self.world.now + self.seconds
        self.channel.detach()

    def _on_agent_gone(self):
        self.control = None
        if self.refused:
            self._take_name()
            self.refused, self.node = False, self.node if self.by_hand else ""

    def _dial(self):
        now = self.world.now
        if migration := self.host.migration:
            self.away_since = None
            self.control = migration.accept(self.id, self.parent.permit.owner.uid)
            facts = {"by_hand": self.by_hand, "started": self.started, "ended": self.ended}
            facts["placed_for"] = self.placed_at and now - self.placed_at
            facts |= {**self.facts, "grant": self.grant}
            names = str(self.id.attempt), self.id.ghost, b"heavy", self.node
            if self.failure:
                rules = self.retries, self.retried, self.awaits_repair
                counts = dict(zip(("retries", "retried", "awaits_repair"), rules, strict=True))
                self._tell(messages.Failed(*names, **counts, **self.failure))
                return
            facts["may_repeat"] = self.retried < self.retries or self.awaits_repair
            facts["needs_keeper"] = bool(self.earlier) or self.awaits_repair
            self._tell(messages.Ask(*names, descendant=self.depth > 0, **facts, **self.wishes))
        elif self.failure:
            pass
        elif self.depth and not (self.node or self.parent.permit.elastic):
            self._run_here()
        else:
            self.away_since = self.away_since or now
            if now - self.away_since >= self.patience and self.id.attempt in self.host.scoreboards:
                self.world.reached.add("a ghost gives up on its agent")
                self.world.invariants.programs.on_lost(self.id)
                self._die()

    def _die(self):
        if self.id.attempt in self.host.scoreboards:
            self.host.scoreboards[self.id.attempt] = Fault.LOST, "heavy was lost: a ghost's note"
        if self.awaited:
            self.parent.on_child_died()
        self.exit()

    def exit(self):
        """Its agent may see its connections close in any order."""
        self.parent.ghosts.remove(self)
        self.host.ghosts.remove(self)
        unread = [socket for _, socket in self.control.arrived] if self.control else []
        sockets = [each for each in (self.control, self.channel.socket, *unread) if each]
        self.channel.socket = None
        self.world.rng.shuffle(sockets)
        for socket in sockets:
            socket.hang_up()
