"""What a broken connection, a lost link or a missing keeper means for a program, at its origin."""

from math import inf

from msgspec.structs import replace

from nodeagent.moving import events, failed_starts, messages
from nodeagent.moving.events import HUB, FailJob, FindGhost, Tell, TellGhost, Wake
from nodeagent.moving.messages import Die, GhostAlive, GhostGone, Prognosis, Stay
from nodeagent.moving.patience import ghost_patience
from nodeagent.moving.program import answer_last, ask_hub, stay
from nodeagent.moving.state import Effects, MovedProgram, MovingState, ProgramState

FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.5


def on_connection_broke(state: MovingState, event: events.ConnectionBroke) -> Effects:
    program = state.programs.get(event.program)
    if program and program.connection == event.connection:
        program.connection, program.cut_off_at = 0, state.now
        yield from _wait(state, program, f"lost contact with {program.node}")


def on_hub_lost(state: MovingState) -> Effects:
    """A question that the hub never answered may still have reached the keeper."""
    state.linked = False
    for program in list(state.programs.values()):
        if not (program.sleeping or program.in_place):
            program.connection, program.cut_off_at = 0, state.now
            yield from _wait(state, program, _no_hub(state))


def on_hub_linked(state: MovingState) -> Effects:
    """The hub has forgotten this host's slots, and may have missed its losses."""
    state.linked = True
    for loss in state.losses.values():
        yield Tell(HUB, loss)
    for program in state.programs.values():
        if program.in_place:
            yield Tell(HUB, messages.HoldSlot(program.id, program.ask))


def on_unsent(state: MovingState, question: messages.Place) -> Effects:
    yield from _wait(state, state.programs[question.program], _no_hub(state))


def on_not_now(state: MovingState, answer: messages.NotNow) -> Effects:
    if program := state.programs.get(answer.program):
        if answer.afresh:
            program.cut_off_at = state.now
        yield from _wait(state, program, answer.line, answer.limit)


def on_no_keeper(state: MovingState, report: messages.NoKeeper) -> Effects:
    program = state.programs.get(report.program)
    if not program or program.connection != report.connection:
        return
    program.connection = 0
    if report.prognosis in (Prognosis.HOPELESS, Prognosis.UNSTARTED):
        is_placed = program.state is ProgramState.PLACED
        if is_placed:
            yield from failed_starts.on_failed(state, program, report.line, refused=False)
        if is_placed and report.prognosis is Prognosis.UNSTARTED and not program.ask.by_hand:
            program.ask = replace(program.ask, avoided=program.node)
            yield TellGhost(program.id, messages.Refuse(report.line.encode()))
        else:
            yield from _lose(state, program, report.line)
    else:
        limit = inf if report.prognosis is Prognosis.SWEPT else None
        yield from _wait(state, program, report.line, limit)


def on_woken(state: MovingState, event: events.Woken) -> Effects:
    program = state.programs.get(event.program)
    if not program or not program.sleeping:
        return
    program.sleeping = False
    if program.state is ProgramState.LOST:
        yield from answer_last(state, program, Die(program.trouble.encode()))
    else:
        yield ask_hub(state, program)


def on_probe(state: MovingState, probe: messages.Probe) -> Effects:
    """A ghost that is stopped cannot ask again after its agent's restart, but it lives."""
    program = state.programs.get(probe.program)
    if probe.program in state.dying:
        yield Tell(HUB, GhostGone(probe.program, probe.node, killed=True))
    elif not program:
        yield FindGhost(probe.program, probe.node)
    elif program.node != probe.node or program.state in (ProgramState.LOST, ProgramState.REFUSED):
        yield Tell(HUB, GhostGone(probe.program, probe.node))
    else:
        program.cut_off_at = state.now
        yield Tell(HUB, GhostAlive(probe.program, probe.node))


def on_ghost_found(state: MovingState, event: events.GhostFound) -> Effects:
    yield Tell(HUB, (GhostAlive if event.lives else GhostGone)(event.program, event.node))


def _wait(
    state: MovingState, program: MovedProgram, line: str, limit: float | None = None
) -> Effects:
    waited = state.now - program.cut_off_at
    patience = ghost_patience(state.lease, program.permit, state.is_hub, program.ask)
    if program.state is ProgramState.REFUSED:
        yield from stay(state, program)
    elif program.ask.descendant and not (program.node or program.permit.elastic):
        reason = b"its parent's node could not reach the master"
        yield from answer_last(state, program, Stay(reason))
    elif waited >= (patience if limit is None else limit):
        yield from _lose(state, program, line)
    else:
        if program.state is ProgramState.ASKED:
            program.state = ProgramState.WAITING
        program.trouble, program.sleeping = line, True
        yield Wake(program.id, min(FIRST_PAUSE + waited / 10, LONGEST_PAUSE))


def _lose(state: MovingState, program: MovedProgram, line: str) -> Effects:
    """The spooler kills a rerunnable script, so its ghost dies only if that is slow to happen."""
    may_repeat = program.ask.may_repeat and program.state is not ProgramState.ENDED
    program.state, program.trouble = ProgramState.LOST, line
    if may_repeat:
        yield from answer_last(state, program, messages.RunLost(line.encode()))
        return
    if not program.ask.service:
        command = program.ask.command.decode(errors="replace")
        yield from fail_job(state, program.id, f"{command} was lost: {line}")
    if program.permit.rerunnable and not program.ask.service:
        program.sleeping = True
        yield Wake(program.id, state.lease)
    else:
        yield from answer_last(state, program, Die(line.encode()))


def fail_job(state: MovingState, program: messages.ProgramId, line: str) -> Effects:
    yield FailJob(program.attempt, line)
    if not state.is_hub and program.attempt in state.permits:
        yield Tell(HUB, state.losses.setdefault(program.attempt, messages.Lost(program, line)))


def _no_hub(state: MovingState) -> str:
    return f"{state.host} has lost contact with the master; `bpspool status` shows the nodes"
