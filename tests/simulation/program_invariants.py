"""What must hold for moved programs."""

from collections import Counter, defaultdict
from math import inf

from msgspec.msgpack import decode

from nodeagent.moving.state import MovedProgram, ProgramState
from spooler.model.attempt import Attempt, Failure

# The state diagram of nodeagent/moving/__init__.py. A ghost may ask a new agent in any state.
DIAGRAM = {
    "asked": ("waiting", "placed", "started", "lost"),
    "waiting": ("asked",),
    "placed": ("started", "refused", "lost"),
    "refused": ("placed",),
    "started": ("ended", "lost"),
    "ended": ("lost",),
}
TRANSITIONS = {f"{old} -> {new}" for old, following in DIAGRAM.items() for new in following}
BEARABLE_SECONDS = 4  # Outages that add up to less cost no program.


class WatchedPrograms(dict):
    """One event may take a program through several states, so each assignment is looked at."""

    def __init__(self, invariants):
        class WatchedProgram(MovedProgram):
            __slots__ = ()

            def __setattr__(self, name, value):
                if name == "state" and self.state is not value:
                    invariants.on_transition(self, value)
                super().__setattr__(name, value)

        self._watched = WatchedProgram

    def __setitem__(self, which, program):
        program.__class__ = self._watched
        super().__setitem__(which, program)


class ProgramInvariants:
    def __init__(self, world):
        self.world = world
        self.started = set()  # The ghosts whose programs have.
        self.keepers = {}  # The one that runs each program.
        self.lost = defaultdict(set)  # The steps that have lost a program, by attempt.
        self.harmed = set()  # Those whose processes a fault has killed.
        self.outages = Counter()  # Seconds so far, by host.
        self.outages_before = {}  # The same at each attempt's start, for its hosts.

    def on_start(self, ghost, keeper):
        assert ghost not in self.started, f"{ghost.id} started twice"
        self.started.add(ghost)
        if keeper:
            self.keepers[ghost.id] = keeper
        kind = "a named program" if ghost.by_hand else "a child" if ghost.depth else "a program"
        place = "moves" if keeper else "runs in place" if ghost.in_place else "stays"
        self.world.reached.add(f"{kind} {place}")
        if ghost.parent.permit.elastic and place != "stays" and ghost.node != "master":
            self._check_grant(ghost)

    def keeper_of(self, ghost):
        return [self.keepers[ghost.id]] if ghost.id in self.keepers else []

    def _check_grant(self, ghost):
        """Unless an outage has hidden a program from the hub, a grant has one at a time."""
        attempt, before = ghost.id.attempt, self.outages_before.get(ghost.id.attempt, {})
        self.world.reached.add("a program has a grant" if ghost.grant else "a program borrows")
        if attempt in self.harmed or any(
            self.outages[host] > then for host, then in before.items()
        ):
            return
        if not ghost.grant:
            return
        stored = decode(self.world.spooler.tables["attempts"][attempt[:2]], type=Attempt)
        if ghost in ghost.parent.ghosts:
            assert ghost.grant in stored.elastic.grants, f"{ghost.id} runs on a returned grant"
        for keeper in self.keepers.values():
            other = keeper.ghost
            if other is not ghost and (other.id.attempt, other.grant) == (attempt, ghost.grant):
                over = keeper.doomed or keeper.lingers_until or not keeper.runs
                assert over, f"{ghost.id} and {other.id} run on one grant"

    def on_transition(self, program, state):
        transition = f"{program.state} -> {state}"
        assert transition in TRANSITIONS, f"{program.id} leaves the diagram: {transition}"
        self.world.reached.add(transition)
        if state is ProgramState.LOST and program.ask.may_repeat and program.state != "ended":
            self.must_be_dead(program.id, "is declared lost")
        elif state is ProgramState.LOST:
            self.on_lost(program.id)

    def on_retry(self, ghost, repaired):
        self.must_be_dead(ghost.earlier.id, "is run again")
        allowed = ghost.awaits_repair if repaired else ghost.retried < ghost.retries
        assert allowed, f"{ghost.earlier.id} is run again more often than its rules allow"
        cause = (
            "its owner's word" if repaired else "a loss" if "loss" in ghost.failure else "a kill"
        )
        self.world.reached.add(f"a retry after {cause}")

    def must_be_dead(self, program, claim):
        keeper = self.keepers.get(program)
        runs = keeper and keeper in keeper.host.processes and keeper.runs and not keeper.doomed
        assert not runs, f"{program} {claim}, and runs on {keeper.host.name}"

    def on_lost(self, program):
        self.must_be_dead(program, "is declared lost")
        self.lost[program.attempt] |= self._running_steps(program.attempt)

    def on_repeat(self, step):
        """A clean-up that a reboot cut short runs again whole, so its first run does not count."""
        self.lost[step.permit.id].discard(step.step)

    def _running_steps(self, attempt):
        """After its step has ended, nobody waits for what a job has left."""
        processes = (each for host in self.world.hosts.values() for each in host.processes)
        return {each.step for each in processes if each.permit.id == attempt} - {None}

    def harm_all_on(self, host):
        self.harmed.update(
            each for each, hosts in self.outages_before.items() if host.name in hosts
        )

    def on_attempt(self, attempt):
        hosts = {"master", *attempt.grant.nodes, *(step.host for step in attempt.steps)}
        if attempt.elastic:
            hosts = self.world.hosts
        self.outages_before[attempt.id] = {host: self.outages[host] for host in hosts}

    def on_record(self, record):
        attempt = record.job, record.tasks.first, record.attempt
        assert not (record.succeeded and self.lost[attempt]), f"{attempt} succeeded with a loss"
        before = self.outages_before.pop(attempt, {})
        if record.failure is Failure.NODE_LOST and "heavy was lost" in record.detail:
            self.world.reached.add("a lost program fails its job")
            seconds = sum(self.outages[host] - then for host, then in before.items())
            seconds = inf if attempt in self.harmed else seconds
            assert seconds >= BEARABLE_SECONDS, f"nothing befell {attempt}, yet {record.detail}"

    def after_step(self, seconds):
        world = self.world
        for host in world.hosts.values():
            linked = host.is_master or (host.link and all(end.is_open for end in host.link))
            if not (host.state and linked) or host.link_is_cut:
                self.outages[host.name] += seconds
            elif host.lease_has_ended or host.state.lease_lapsed:
                self.harm_all_on(host)
            elif world.master.state and all(end.is_idle() for end in host.link):
                self._check_slots(host)

    def _check_slots(self, origin):
        """Once all that was said has arrived. A restart forgets only what runs in place."""
        hub = self.world.master.migration.state
        choosers = {which: each for which, each in hub.choosers.items() if which not in hub.elastic}
        for job in hub.elastic.values():
            used = [grant.number for each in job.running.values() for grant in each.grants]
            assert sorted([*used, *job.free, *job.reserved]) == sorted(job.grants)
        counted = {
            program: node
            for chooser in choosers.values()
            for program, (node, _) in chooser.places.items()
            if program.origin == origin.name
        }
        for ghost in origin.ghosts:
            node, control, socket = counted.pop(ghost.id, None), ghost.control, ghost.channel.socket
            if ghost.id.attempt not in choosers or not control or control.arrived:
                continue
            if ghost.ended or (ghost.runs_until and not ghost.in_place):
                assert not node, f"{ghost.id} keeps a slot of {node}"
            elif control.is_open and (ghost.in_place or (socket and socket.is_open)):
                assert node == ghost.node, f"{ghost.id} runs on {ghost.node}, and counts on {node}"
        assert not counted, f"these keep their slots: {counted}"

    def at_rest(self):
        for host in self.world.hosts.values():
            state = host.migration.state
            left = (state.programs, state.keepers, state.permits, state.choosers, state.running)
            left += (
                state.elastic,
                state.peaks,
                state.losses,
                state.held,
                state.dying,
                state.waiters,
                state.signals,
                state.dismissed_at,
                state.pid_ranges,
                host.ghosts,
                host.keeper_files,
                host.migration.ghosts,
            )
            assert not any(left), f"{host.name} still has {left}"
            assert host.migration.router.is_empty(), f"{host.name} has data connections"
