"""A machine: the agent's two real cores, its files, and the processes that outlive it."""

from signal import SIGCONT, SIGSTOP

from msgspec.msgpack import decode, encode

from nodeagent.core import effects, events, machine
from nodeagent.core.state import AgentSettings, AgentState, HeldAttempt
from nodeagent.moving.events import HUB, Admitted, Forgotten, Granted
from nodeagent.protocol.messages import Hello, Machine, ScriptEnded
from tests.simulation.migration import Scoreboards, SimulatedMigration
from tests.simulation.processes import LOST, Step


class Host:
    def __init__(self, world, name, slots):
        self.world, self.name, self.slots = world, name, slots
        self.is_master = name == world.site.master
        self.journal, self.old_journal = {}, {}
        self.boots = 0
        self.has_view = world.rng.random() < 0.5
        self.migration, self.link = None, ()
        self.keeper_files, self.scoreboards = {}, Scoreboards()
        self.cut_until = self.port_blocked_until = self.link_cut_until = 0
        self.agent_returns = self.power_returns = 0
        self.prepared = set()  # The attempts whose prolog has passed here.
        self.lose_power()

    def lose_power(self):
        """No file is synced, so each may come back old, or not at all."""
        self.journal = dict(self.world.rng.choice([self.journal, self.old_journal, {}]))
        self.boots += 1
        self.rebooted = True
        self.processes, self.ghosts, self.unreported = [], [], []
        self.keeper_files = dict.fromkeys(self.world.rng.choice([self.keeper_files, ()]))
        self.lease_end = 0
        self.lose_agent()

    def lose_agent(self):
        if self.migration:
            self.migration.die()
        self.state = self.migration = self.connection = None
        self.kills, self.scripts = [], []

    def run_script(self, order):
        self.scripts.append((self.world.now + self.world.rng.choice([0, 0, 1, 5]), order))

    def _end_scripts(self):
        for due, order in [each for each in self.scripts if each[0] <= self.world.now]:
            self.scripts.remove((due, order))
            failure = "status 1" * self.world.mishap(0.03)
            if order.kind == "prolog" and not failure:
                self.prepared.add(order.attempt)
            if self.connection and self.state.welcomed:
                self.connection.to_spooler.put(ScriptEnded(order.kind, order.attempt, failure))

    def start_agent(self):
        hardware = Machine(self.slots, self.slots, 8 << 30, "x86_64", gpus=min(self.slots, 2))
        hello = Hello(f"boot {self.boots}", "1", 0, "/", hardware, ())
        self.state = state = AgentState(self.name, hello, self.is_master, lease_end=self.lease_end)
        for key, entry in self.journal.items():
            if key == "settings":
                state.settings = decode(entry, type=AgentSettings)
            elif isinstance(entry, bytes):
                state.attempts[key] = decode(entry, type=HeldAttempt)
            elif not self.rebooted:
                state.forgotten[key] = entry
        if self.rebooted:
            self.booted_at = self.world.now
            running = [(key, held.step) for key, held in state.attempts.items() if held.running]
            self.unreported = [events.ProgramEnded(*step, LOST) for step in running]
        begun = {(each.permit.id, each.step) for each in self.processes}
        begun |= {(e.attempt, e.step) for e in self.unreported if type(e) is events.ProgramEnded}
        self.rebooted = False
        self.migration = SimulatedMigration(self)
        self.handle(events.Restarted(frozenset(begun)))

    def handle(self, event):
        """The agent may die at any event, and then misses those that follow."""
        if self.state:
            event = self.migration.before_core(event)
        if not self.state:
            return False
        results = machine.handle(self.state, event, self.world.now)
        for effect in results:
            match effect:
                case effects.Remember(attempt):
                    self.journal[attempt.permit.id] = encode(attempt)
                case effects.ApplySettings(settings):
                    self.journal["settings"] = encode(settings)
        if results and self.world.mishap(0.001):
            self.world.kill_agent(self)
            return True
        for effect in results:
            if self.state:
                self._carry_out(effect)
        for effect in results:
            if (
                type(effect) is effects.Erase
                and self.state
                and effect.attempt not in self.state.attempts
            ):
                self.journal[effect.attempt] = effect.at
        return True

    def _carry_out(self, effect):
        match effect:
            case effects.SendToSpooler(message) if self.connection:
                self.connection.to_spooler.put(message)
            case effects.ExtendLease(end):
                self.lease_end = end
            case effects.ApplySettings(settings) if self.is_master:
                for name, link in list(self.migration.router.links.items()):
                    if name not in settings.tickets.tickets:
                        link.drop()
            case effects.Authorise(permit):
                self.migration.handle(Admitted(permit))
            case effects.Allot(grants):
                self.migration.handle(Granted(grants))
            case effects.Release(attempt):
                self.migration.handle(Forgotten(attempt))
                self.scoreboards.pop(attempt, None)
            case effects.Start(run):
                step = Step(self, run)
                self.world.invariants.on_spawn(self, step)
                self.processes.append(step)
            case effects.Deliver(attempt, signal) if signal in (SIGSTOP, SIGCONT):
                for process in self._processes_of(attempt):
                    process.stopped = signal == SIGSTOP
            case effects.Kill(attempt):
                self.migration.before_kill(self.state.attempts.get(attempt))
                self.kills.append(attempt)
                for process in self._processes_of(attempt):
                    process.kill(seconds=self.world.rng.choice([0, 0, 0.5]))

    def advance(self):
        self._end_scripts()
        for process in list(self.processes):
            process.advance()
        for ghost in list(self.ghosts):
            ghost.advance()
        while self.unreported and self.handle(self.unreported[0]):
            del self.unreported[0]
        for attempt in list(self.kills):
            if self.state and not self._processes_of(attempt):
                self.kills.remove(attempt)
                self.handle(events.Emptied(attempt))
        if self.state and self.processes and self.world.mishap(0.002):
            attempt = self.processes[0].permit.id
            self.world.invariants.programs.harmed.add(attempt)
            self.handle(events.Measured(attempt, 1 << 30, over_limit=True))
        if self.migration:
            self.migration.advance()
        if self.migration:
            self.handle(events.AgentTick(self.migration.heard.get(HUB, 0)))
        if self.world.mishap(0.05):
            self.old_journal = dict(self.journal)

    @property
    def lease_has_ended(self):
        return not self.is_master and self.world.now >= self.lease_end

    @property
    def link_is_cut(self):
        ends = self.cut_until, self.link_cut_until, self.power_returns
        return self.world.now < max(*ends, self.world.master.power_returns)

    def _processes_of(self, attempt):
        return [process for process in self.processes if process.permit.id == attempt]
