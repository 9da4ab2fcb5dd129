"""A killed ghost is dead before its program. Who reaps it is held until the program has ended too.

The origin asks the node until that answers, or must have ended the program by itself. A process
that was killed with the ghost, such as `timeout` or a shell, may be all that the script waits for.
So a caller names no program: it waits for all of its attempt's that are dying on this origin.
"""

from math import inf

from nodeagent.moving import events
from nodeagent.moving.events import HUB, AnswerCaller, AwaitKeeper, ForgetKeeper, Tell
from nodeagent.moving.messages import GhostGone, ProgramGone, ProgramId
from nodeagent.moving.patience import ghost_patience
from nodeagent.moving.state import Dying, Effects, MovedProgram, MovingState, ProgramState
from nodeagent.protocol.attempt import AttemptId

# At the origin.


def note_if_killed(state: MovingState, program: MovedProgram) -> None:
    """Its ghost has left. One that has seen the program end says so first."""
    may_run = program.state in (ProgramState.PLACED, ProgramState.STARTED)
    if may_run and not (program.finished or program.in_place or program.ask.service):
        surely_ended = state.now + ghost_patience(state.lease, program.permit, state.is_hub)
        state.dying[program.id] = Dying(program.node, state.now, surely_ended)


def on_killed_awaited(state: MovingState, event: events.KilledAwaited) -> Effects:
    yield from _hold(state, event.caller, event.attempt, since=-inf)


def on_program_gone(state: MovingState, message: ProgramGone) -> Effects:
    dying = state.dying.get(message.program)
    if dying and dying.node == message.node:
        yield from _release(state, message.program)


def on_pinged(state: MovingState) -> Effects:
    """The question or its answer may have been lost with a link."""
    for program, dying in list(state.dying.items()):
        if state.now >= dying.surely_ended_at:
            yield from _release(state, program)
        else:
            yield Tell(HUB, GhostGone(program, dying.node, killed=True))


def _hold(state: MovingState, waiter: int | ProgramId, attempt: AttemptId, since: float) -> Effects:
    dying = state.dying.items()
    awaited = {each for each, its in dying if each.attempt == attempt and its.killed_at >= since}
    if awaited:
        state.waiters[waiter] = awaited
    else:
        yield from _let_go(state, waiter)


def _release(state: MovingState, program: ProgramId) -> Effects:
    del state.dying[program]
    for waiter, awaited in list(state.waiters.items()):
        awaited.discard(program)
        if not awaited:
            del state.waiters[waiter]
            yield from _let_go(state, waiter)


def _let_go(state: MovingState, waiter: int | ProgramId) -> Effects:
    if isinstance(waiter, ProgramId):
        del state.dismissed_at[waiter]
        yield Tell(HUB, ProgramGone(waiter, state.host))
    else:
        yield AnswerCaller(waiter, found=True)


# At the node.


def on_ghost_killed(state: MovingState, program: ProgramId) -> Effects:
    if state.keepers.pop(program, None):
        state.dismissed_at[program] = state.now
        yield AwaitKeeper(program)
        yield ForgetKeeper(program)
    elif program not in state.dismissed_at:
        yield Tell(HUB, ProgramGone(program, state.host))


def on_keeper_left(state: MovingState, event: events.KeeperLeft) -> Effects:
    """It has killed its program's children, and some of those may be ghosts. Only deaths after its
    own dismissal count, so no two hosts wait for each other."""
    program = event.program
    yield from _hold(state, program, program.attempt, since=state.dismissed_at[program])
