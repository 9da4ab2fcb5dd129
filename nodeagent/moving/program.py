"""A program's way from its ghost's question to its end, as its origin follows it."""

from msgspec.structs import replace

from nodeagent.moving import (
    cores,
    direct,
    events,
    failed_starts,
    heuristics,
    killing,
    messages,
    mpi,
)
from nodeagent.moving.events import HUB, RunInPlace, Tell, TellGhost
from nodeagent.moving.messages import Fail, FreeSlot, GhostGone, Obstacle, Place, RunThere, Stay
from nodeagent.moving.patience import ghost_patience
from nodeagent.moving.state import Effects, MovedProgram, MovingState, ProgramState


def on_ghost_asked(state: MovingState, event: events.GhostAsked) -> Effects:
    which, ask = event.program, event.ask
    job, permit = which.attempt.job, state.permits.get(which.attempt)
    if not permit:
        yield TellGhost(which, Fail(b"job %d is not running; start this from a job" % job))
    elif event.uid not in (permit.owner.uid, (permit.run_as or permit.owner).uid):
        line = f"job {job} is not yours to use from {state.host}"
        yield TellGhost(which, Fail(line.encode()))
    elif ask.launcher is not None and not (permit.elastic and mpi.ranks_of(ask.launcher)):
        yield TellGhost(which, Stay(b"an MPI launcher places its ranks itself"))
    else:
        program = MovedProgram(which, event.uid, ask, permit, _state_of(ask), ask.node, state.now)
        if ask.placed_for:
            program.placed_at = state.now - ask.placed_for
        state.programs[which] = program
        if not ask.service:
            yield events.MakeScoreboard(permit, ghost_patience(state.lease, permit, state.is_hub))
        yield ask_hub(state, program)


def ask_hub(state: MovingState, program: MovedProgram) -> Tell:
    """Also asks for a new data connection to a program that has its node."""
    if program.state is ProgramState.WAITING:
        program.state = ProgramState.ASKED
    refused, ended = program.state is ProgramState.REFUSED, program.state is ProgramState.ENDED
    started = ended or program.state is ProgramState.STARTED
    ask = replace(program.ask, node="" if refused else program.node, started=started, ended=ended)
    ask = replace(ask, placed_for=0 if program.placed_at is None else state.now - program.placed_at)
    return Tell(HUB, Place(program.id, program.uid, ask, program.node if refused else ""))


def on_placed(state: MovingState, placed: messages.Placed) -> Effects:
    program = state.programs.get(placed.program)
    if not program or program.state is ProgramState.LOST or placed.node == program.refused_by:
        yield Tell(HUB, GhostGone(placed.program, placed.node))
        return
    program.node, program.connection = placed.node, placed.connection
    assignment = program.assignment = placed.assignment
    if assignment:
        program.ask = replace(program.ask, grant=assignment.grant or program.ask.grant)
    if program.state is not ProgramState.ENDED and not program.ask.service:
        _count(state, program)
    if not placed.connection:
        program.state, program.in_place = ProgramState.STARTED, True
        permit = cores.permit_here(state, program.permit, assignment)
        yield RunInPlace(program.id, permit, assignment, program.ask.launcher is not None)
        return
    if program.state in (ProgramState.ASKED, ProgramState.REFUSED):
        program.state = ProgramState.PLACED
    if program.placed_at is None:
        program.placed_at = state.now
        if assignment:  # Its wait for a slot was no outage.
            program.cut_off_at = state.now
    patience = ghost_patience(state.lease, program.permit, state.is_hub, program.ask)
    program.run_there = RunThere(
        placed.node, placed.slot, patience, bool(assignment), program.ask.grant
    )
    yield TellGhost(program.id, program.run_there, placed.connection)
    yield from direct.watch(state, program)


def on_denied(state: MovingState, denied: messages.Denied) -> Effects:
    if program := state.programs.get(denied.program):
        yield from answer_last(state, program, Fail(denied.line.encode()))


def on_ghost_said(state: MovingState, event: events.GhostSaid) -> Effects:
    program = state.programs.get(event.program)
    if not program or program.state is ProgramState.LOST:
        return
    match event.message:
        case messages.Started():
            failed_starts.on_started(state, program)
            program.state = ProgramState.STARTED
        case messages.Exited(peak_memory, lingers):
            _uncount(state, program)
            yield Tell(HUB, messages.Finished(program.id, peak_memory, lingers))
        case messages.Ended():
            program.state = ProgramState.ENDED
            _uncount(state, program)
            yield Tell(HUB, FreeSlot(program.id))
        case messages.AllEnded():
            program.finished = True
        case messages.Refused() as refusal:
            if refusal.obstacle is Obstacle.NODE and program.ask.avoided != program.node:
                line = refusal.subject.decode(errors="replace")
                yield from failed_starts.on_failed(state, program, line, refused=True)
            yield from _on_refused(state, program, refusal)


def _on_refused(state: MovingState, program: MovedProgram, refusal: messages.Refused) -> Effects:
    """Only what a node has found may be different on another. A descendant is better off here."""
    settled = program.refusal or program.ask.by_hand or program.ask.descendant
    program.state, program.refusal, program.refused_by = ProgramState.REFUSED, refusal, program.node
    program.connection, program.sleeping, program.placed_at = 0, False, None
    program.ask = replace(program.ask, grant=0)
    if settled or refusal.obstacle is not Obstacle.NODE:
        yield from stay(state, program)
    else:
        yield Tell(HUB, GhostGone(program.id, program.node))
        yield ask_hub(state, program)


def on_no_other_node(state: MovingState, answer: messages.NoOtherNode) -> Effects:
    if program := state.programs.get(answer.program):
        yield from stay(state, program)


def stay(state: MovingState, program: MovedProgram) -> Effects:
    assert program.refusal
    reason = heuristics.reason_to_stay(program.refusal)
    answer = Fail(reason, program.refusal.status) if program.ask.by_hand else Stay(reason)
    yield from answer_last(state, program, answer)


def answer_last(state: MovingState, program: MovedProgram, answer: messages.ToGhost) -> Effects:
    yield TellGhost(program.id, answer)
    yield from _drop(state, program)


def on_ghost_seen(state: MovingState, event: events.GhostSeen) -> Effects:
    """A ghost cannot catch STOP, so its agent passes that on."""
    program = state.programs.get(event.program)
    if program and program.node:
        yield Tell(HUB, messages.GhostStopped(program.id, program.node, event.stopped))


def on_ghost_left(state: MovingState, event: events.GhostLeft) -> Effects:
    state.held.pop(event.program, None)
    if program := state.programs.get(event.program):
        killing.note_if_killed(state, program)
        yield from _drop(state, program)


def _state_of(ask: messages.Ask) -> ProgramState:
    if ask.started:
        return ProgramState.ENDED if ask.ended else ProgramState.STARTED
    return ProgramState.PLACED if ask.node and not ask.by_hand else ProgramState.ASKED


def _count(state: MovingState, program: MovedProgram) -> None:
    attempt = program.id.attempt
    if attempt in state.permits:
        running = state.running.setdefault(attempt, set())
        running.add(program.id)
        state.peaks[attempt] = max(state.peaks[attempt], len(running))


def _uncount(state: MovingState, program: MovedProgram) -> None:
    state.running.get(program.id.attempt, set()).discard(program.id)


def _drop(state: MovingState, program: MovedProgram) -> Effects:
    del state.programs[program.id]
    _uncount(state, program)
    may_be_queued = program.permit.elastic and program.placed_at is None
    if program.in_place or may_be_queued:
        yield Tell(HUB, FreeSlot(program.id))
    if program.node and not program.in_place:
        yield Tell(HUB, GhostGone(program.id, program.node, killed=program.id in state.dying))
