"""Make-believe hooked processes that reap killed ghosts and signal others, and owners."""

from msgspec.msgpack import encode

from nodeagent.moving import events, messages


class Callers:
    def __init__(self, migration):
        self.migration, self.host, self.world = migration, migration.host, migration.world
        self.waiting = {}  # The killed program that each has reaped, or None for a signal.
        self.dismissed, self.delivered = {}, set()

    def _call(self, program=None):
        caller = self.world.rng.getrandbits(48)
        self.waiting[caller] = program
        return caller

    def reap(self, program):
        if program in self.migration.state.dying:
            self.migration.handle(events.KilledAwaited(self._call(program), program.attempt))

    def send_a_signal(self):
        if self.host.processes and self.world.mishap(0.1):
            rng = self.world.rng
            permit = rng.choice(self.host.processes).permit
            pid = rng.randrange(1 << 22)
            asked = events.SignalAsked(self._call(), permit.id, permit.owner.uid, pid, 15)
            self.migration.handle(asked)

    def decide_as_owner(self):
        rng = self.world.rng
        if (held := list(self.migration.state.held)) and rng.random() < 0.5:
            self.migration.handle(events.OwnerDecided(held[0].attempt.job, rng.random() < 0.3))

    def advance(self):
        for program, keeper in list(self.dismissed.items()):
            if keeper not in self.host.processes:
                del self.dismissed[program]
                self.migration.handle(events.KeeperLeft(program))

    def carry_out(self, effect):
        match effect:
            case events.AwaitKeeper(program):
                if keeper := self.dismissed.setdefault(
                    program, self.host.keeper_files.get(program)
                ):
                    keeper.obey(encode(messages.Dismiss(awaited=True)))
            case events.AnswerCaller(caller):
                if program := self.waiting.pop(caller):
                    self.world.invariants.programs.must_be_dead(program, "has been reaped")
            case events.SignalProcess(signal):
                assert signal.caller not in self.delivered, f"{signal} is delivered twice"
                if found := self.world.rng.random() < 0.7:
                    self.delivered.add(signal.caller)
                self.migration.handle(events.ProcessSignalled(signal, found))
