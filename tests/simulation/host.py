"""A machine: the real agent core, its journal, and make-believe processes that outlive it."""

from dataclasses import dataclass, field
from signal import SIGCONT, SIGKILL, SIGSTOP

from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from nodeagent.core import effects, events, machine, steps
from nodeagent.core.state import Attempt, Settings, State
from nodeagent.protocol.attempt import Ending, Fault, Permit, Usage
from nodeagent.protocol.messages import Hello, Machine

KILLED = Ending(signal=int(SIGKILL))
LOST = Ending(signal=int(SIGKILL), fault=Fault.LOST, detail="lost")
KEEPER_MISSING, GHOST_GAVE_UP = Ending(status=255), Ending(status=254)


@dataclass(eq=False)
class Process:
    """A step under its warden or, with no step, a moved program under its keeper."""

    permit: Permit
    step: int | None
    stage: str
    ends_at: float
    ending: Ending
    ghosts: list["Ghost"] = field(default_factory=list)
    stopped: bool = False
    doomed: bool = False


@dataclass(eq=False)
class Ghost:
    target: "Host"
    heard: float
    keeper: Process | None = None


class Host:
    def __init__(self, world, name, slots):
        self.world, self.name, self.slots = world, name, slots
        self.is_master = name == world.site.master
        self.journal, self.old_journal = {}, {}
        self.boots = 0
        self.connection = None
        self.cut_until = self.port_blocked_until = self.agent_returns = self.hub_heard = 0
        self.lose_power()

    def lose_power(self):
        """The journal is never synced, so it may come back old, or not at all."""
        self.journal = dict(self.world.rng.choice([self.journal, self.old_journal, {}]))
        self.boots += 1
        self.rebooted = True
        self.processes, self.unreported, self.peaks = [], [], {}
        self.lease_end = 0
        self.lose_agent()

    def lose_agent(self):
        self.state, self.connection, self.kills = None, None, []

    def start_agent(self):
        hardware = Machine(self.slots, self.slots, 8 << 30, "x86_64", gpus=min(self.slots, 2))
        hello = Hello(f"boot {self.boots}", "1", 0, "/", hardware, ())
        self.state = state = State(self.name, hello, self.is_master, lease_end=self.lease_end)
        for key, entry in self.journal.items():
            if key == "settings":
                state.settings = decode(entry, type=Settings)
            elif isinstance(entry, bytes):
                state.attempts[key] = decode(entry, type=Attempt)
            elif not self.rebooted:
                state.forgotten[key] = entry
        if self.rebooted:
            running = [(key, held.step) for key, held in state.attempts.items() if held.running]
            self.unreported = [events.ProgramEnded(*step, LOST) for step in running]
        begun = {(each.permit.id, each.step) for each in self.processes}
        begun |= {(e.attempt, e.step) for e in self.unreported if type(e) is events.ProgramEnded}
        self.rebooted = False
        self.handle(events.Restarted(frozenset(begun)))

    def handle(self, event):
        results = machine.handle(self.state, event, self.world.now)
        for effect in results:
            match effect:
                case effects.Remember(attempt):
                    self.journal[attempt.permit.id] = encode(attempt)
                case effects.Erase(attempt, at):
                    self.journal[attempt] = at
                case effects.Configure(settings):
                    self.journal["settings"] = encode(settings)
        if results and self.world.mishap(0.001):
            self.world.kill_agent(self)
            return
        for effect in results:
            self._carry_out(effect)

    def _carry_out(self, effect):
        match effect:
            case effects.Send(message) if self.connection:
                self.connection.to_spooler.put(message)
            case effects.ExtendLease(end):
                self.lease_end = end
            case effects.Start(run):
                self._start_step(run)
            case effects.Deliver(attempt, signal) if signal in (SIGSTOP, SIGCONT):
                for process in self._processes_of(attempt):
                    process.stopped = signal == SIGSTOP
            case effects.Kill(attempt):
                self.kills.append(attempt)
                for process in self._processes_of(attempt):
                    self._kill(process, KILLED)

    def advance(self):
        now = self.world.now
        for process in list(self.processes):
            if process.permit.rerunnable and not self.is_master and now >= self.lease_end:
                self._kill(process, LOST)
            process.ghosts = [ghost for ghost in process.ghosts if self._waits(process, ghost)]
            if now >= process.ends_at and (
                process.doomed or not (process.stopped or process.ghosts)
            ):
                self._end(process)
        while self.state and self.unreported:
            self.handle(self.unreported.pop(0))
        for attempt in list(self.kills):
            if self.state and not self._processes_of(attempt):
                self.kills.remove(attempt)
                self.handle(events.Emptied(attempt))
        if self.state and self.processes and self.world.mishap(0.002):
            self.handle(events.Measured(self.processes[0].permit.id, 1 << 30, over_limit=True))
        if self.state:
            self.handle(events.Tick(self.hub_heard))
        if self.world.mishap(0.05):
            self.old_journal = dict(self.journal)

    def _processes_of(self, attempt):
        return [process for process in self.processes if process.permit.id == attempt]

    def _kill(self, process, ending):
        if not process.doomed:
            process.doomed, process.ending = True, ending
            process.ends_at = self.world.now + self.world.rng.choice([0, 0, 0.5])

    def _start_step(self, run):
        world, stage, ending = self.world, run.launch.program.decode(), Ending()
        if world.mishap(0.2 if stage == "job" else 0.05):
            faults = [Ending(1, 0, fault, "bad") for fault in (Fault.HOST, Fault.OUTPUT)]
            ending = world.rng.choice([Ending(1), Ending(1), Ending(99), Ending(100), *faults])
        seconds = world.rng.choice([0, 1, 4, 25] if stage == "job" else [0, 0, 1])
        process = Process(run.permit, run.step, stage, world.now + seconds, ending)
        if ending.fault:
            process.stage, process.ends_at = f"failed {stage}", world.now
        elif run.launch.hooking == "move":
            shares = world.rng.choices(run.permit.shares, k=world.rng.randrange(3))
            process.ghosts = [Ghost(world.hosts[share.node], world.now) for share in shares]
        self._spawn(process)

    def _spawn(self, process):
        self.world.invariants.on_spawn(self, process)
        self.processes.append(process)

    def _end(self, process):
        self.processes.remove(process)
        attempt = process.permit.id
        if process.step is None:
            self.unreported.append(events.KeeperEnded(attempt, Usage()))
        else:
            peak = self.peaks.get(attempt, 0)
            ended = events.ProgramEnded(attempt, process.step, process.ending, Usage(), peak)
            outage = "no contact" if process.ending == GHOST_GAVE_UP and self.state else ""
            self.unreported.append(replace(ended, outage=outage))

    def _waits(self, script, ghost):
        """Moves a ghost on, and returns whether its script still waits for it."""
        world, target, permit = self.world, ghost.target, script.permit
        if script.doomed or script.stopped:
            ghost.heard = world.now
            return True
        if not world.is_linked(target):
            failed = world.now > ghost.heard + world.site.lease * (3 if permit.rerunnable else 1)
        else:
            ghost.heard, self.peaks[permit.id] = world.now, 1
            if not ghost.keeper and not steps.keeper_refusal(target.state, permit):
                target.handle(events.KeeperStarted(permit))
                if target.state:
                    ghost.keeper = Process(permit, None, "job", script.ends_at, Ending())
                    target._spawn(ghost.keeper)
                return True
            if ghost.keeper in target.processes:
                return True
            if ghost.keeper and not ghost.keeper.doomed and world.now >= ghost.keeper.ends_at:
                return False
            failed = not steps.must_wait(target.state, permit)
        if failed:
            script.ending = KEEPER_MISSING if world.is_linked(target) else GHOST_GAVE_UP
        return not failed
