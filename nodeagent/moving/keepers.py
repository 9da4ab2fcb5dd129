"""A node's part: it starts each program once, and ends one whose ghost is gone or out of reach."""

from msgspec.structs import replace

from nodeagent.moving import cores, events, killing, messages
from nodeagent.moving.events import HUB, ConnectKeeper, ForgetKeeper, Tell, TellKeeper
from nodeagent.moving.messages import Dismiss, KeepAlive, NoKeeper, Pause, Probe, Prognosis
from nodeagent.moving.patience import keeper_patience
from nodeagent.moving.state import Effects, Keeper, MovingState


def on_connect(state: MovingState, connect: messages.Connect) -> Effects:
    """A power cut may have erased all trace of a program that was placed before this boot."""
    program = connect.program
    starts = connect.may_start and program not in state.keepers and connect.placed_for <= state.now
    keeper = state.keepers.setdefault(program, Keeper(state.now))
    keeper.connection = connect.connection
    if starts and connect.assignment:
        keeper.assignment = connect.assignment
        connect = replace(
            connect, permit=cores.permit_here(state, connect.permit, connect.assignment)
        )
    if keeper.dismissed:
        line = f"{state.host} ended it, after losing contact with {program.origin}"
        yield from on_keeper_failed(state, events.KeeperFailed(connect, line, Prognosis.HOPELESS))
    else:
        yield ConnectKeeper(connect, starts)


def on_keeper_failed(state: MovingState, event: events.KeeperFailed) -> Effects:
    program, prognosis = event.connect.program, event.prognosis
    keeper = state.keepers[program]
    keeper.connection = 0
    if event.unstarted and prognosis is Prognosis.HOPELESS:
        prognosis = Prognosis.UNSTARTED
    if keeper.swept:
        prognosis = Prognosis.SWEPT
    if event.unstarted:
        del state.keepers[program]
    ghosts_end = event.connect.connection - 1
    yield Tell(HUB, NoKeeper(program, state.host, ghosts_end, event.line, prognosis))
    yield events.CloseConnection(event.connect.connection)


def on_keeper_found(state: MovingState, event: events.KeeperFound) -> Effects:
    state.keepers[event.program] = Keeper(state.now)
    yield from ()


def on_connection_broke(state: MovingState, event: events.ConnectionBroke) -> Effects:
    keeper = state.keepers.get(event.program)
    if keeper and keeper.connection == event.connection:
        keeper.connection, keeper.heard_at = 0, state.now
    yield from ()


def on_pinged(state: MovingState) -> Effects:
    """Asks after the ghosts that may have been killed while nobody could tell their keepers."""
    for program, keeper in state.keepers.items():
        if keeper.connection:
            continue
        patience = keeper_patience(state.lease, state.permits.get(program.attempt))
        if state.now >= keeper.heard_at + patience and not keeper.dismissed:
            keeper.dismissed = True
            yield TellKeeper(program, Dismiss(whole=True))
        yield Tell(HUB, Probe(program, state.host))


def on_ghost_alive(state: MovingState, message: messages.GhostAlive) -> Effects:
    if keeper := state.keepers.get(message.program):
        keeper.heard_at = state.now
        yield TellKeeper(message.program, KeepAlive())


def on_ghost_stopped(state: MovingState, message: messages.GhostStopped) -> Effects:
    if message.program in state.keepers:
        yield TellKeeper(message.program, Pause(message.stopped))


def on_ghost_gone(state: MovingState, message: messages.GhostGone) -> Effects:
    if message.killed:
        yield from killing.on_ghost_killed(state, message.program)
    elif state.keepers.pop(message.program, None):
        yield TellKeeper(message.program, Dismiss())
        yield ForgetKeeper(message.program)
    if message.confirm:
        yield Tell(HUB, messages.KeeperGone(message.program, state.host))


def on_sweep_began(state: MovingState, event: events.SweepBegan) -> Effects:
    """A ghost on another host must not take its keeper's end for a loss."""
    for program, keeper in state.keepers.items():
        keeper.swept |= program.attempt == event.attempt
    yield from ()


def on_forgotten(state: MovingState, event: events.Forgotten) -> Effects:
    for program in [each for each in state.keepers if each.attempt == event.attempt]:
        del state.keepers[program]
        yield ForgetKeeper(program)
