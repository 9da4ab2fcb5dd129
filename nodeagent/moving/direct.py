"""When a data connection's bytes leave the agents for a direct connection, and what its end means.

A direct connection only takes over the bytes of a data connection, which keeps its number and still
breaks with its link. So no patience depends on it. Each end goes on through the agents until its
tunnel has shaken hands, and then switches as it would after an outage.

    TrafficSeen at the origin -> WantDirect -> GoDirect to both ends -> TunnelReady -> the switch
"""

from nodeagent.moving import events, messages
from nodeagent.moving.events import HUB, CloseConnection, OpenTunnel, Tell, WatchTraffic
from nodeagent.moving.joining import permit_for
from nodeagent.moving.messages import GoDirect, WantDirect
from nodeagent.moving.state import Effects, MovedProgram, MovingState

# A connection is busy if it carries either of these amounts within these seconds.
BUSY_BYTES, BUSY_PACKETS, BUSY_SECONDS = 1 << 20, 512, 5
VIEW_PACKETS = 32  # A view lasts as long as its job, and each of its packets is waited for.
_MOST_DOUBLINGS = 8


def watch(state: MovingState, program: MovedProgram) -> Effects:
    """Each try doubles what the next must see, so tunnels that keep failing cost little."""
    if program.node != state.host:
        program.watched_since, times = state.now, _times(program)
        packets = VIEW_PACKETS if program.ask.service else BUSY_PACKETS
        yield WatchTraffic(program.id, program.connection, BUSY_BYTES * times, packets * times)


def on_traffic_seen(state: MovingState, event: events.TrafficSeen) -> Effects:
    program = _program_at(state, event.program, event.connection)
    if not program:
        return
    if program.ask.service or state.now - program.watched_since <= BUSY_SECONDS * _times(program):
        program.direct_tries += 1
        wish = WantDirect(program.id, program.uid, program.node, event.connection, event.secret)
        yield Tell(HUB, wish)
    else:
        yield from watch(state, program)


def on_want_direct(state: MovingState, wish: WantDirect) -> Effects:
    """At the hub. A wish that it passes over leaves the bytes with the agents."""
    origin, chooser = wish.program.origin, state.choosers.get(wish.program.attempt)
    permit = chooser and permit_for(state, chooser.permit, origin, wish.uid)
    if not permit or wish.node == origin or wish.connection % 2:
        return
    if wish.node not in (state.host, permit.files_host, *(s.node for s in permit.shares)):
        return
    user = permit.run_as or permit.owner
    if state.host not in (origin, wish.node):
        yield events.JoinTunnels(user, wish.secret.name)
    yield Tell(origin, GoDirect(wish.program, user, wish.connection, wish.secret))
    yield Tell(wish.node, GoDirect(wish.program, user, wish.connection + 1, wish.secret))


def on_go_direct(state: MovingState, order: GoDirect) -> Effects:
    end = _program_at(state, order.program, order.connection) or state.keepers.get(order.program)
    if end and end.connection == order.connection != end.switched:
        yield OpenTunnel(order)


def on_tunnel_ready(state: MovingState, event: events.TunnelReady) -> Effects:
    keeper = state.keepers.get(event.program)
    if program := _program_at(state, event.program, event.connection):
        program.switched = event.connection
        assert program.run_there
        yield events.SwitchGhost(program.id, program.run_there, event.connection)
    elif keeper and keeper.connection == event.connection:
        keeper.switched = event.connection
        yield events.SwitchKeeper(event.program, event.connection)


def on_tunnel_ended(state: MovingState, event: events.TunnelEnded) -> Effects:
    """Before the switch nothing is lost. After it, the data connection is broken like any other."""
    program = _program_at(state, event.program, event.connection)
    end = program or state.keepers.get(event.program)
    if not end or end.switched == event.connection:
        yield CloseConnection(event.connection)
    elif program:
        yield from watch(state, program)


def _program_at(
    state: MovingState, which: messages.ProgramId, connection: int
) -> MovedProgram | None:
    program = state.programs.get(which)
    return program if program and program.connection == connection else None


def _times(program: MovedProgram) -> int:
    return 1 << min(program.direct_tries, _MOST_DOUBLINGS)
