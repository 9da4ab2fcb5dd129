"""One set of pids for an attempt: who gives out which, and how a signal finds its process.

A moved program has its ghost's pid. Every other process on a node has one from a range that the hub
has given to that node, which the master's kernel does not reach, or reaches last.

A signal to a pid that is not on the sender's host goes through the hub to each host that may have
it, in turn. The sender waits for the answer, and its host asks again until there is one.
"""

from msgspec.structs import replace

from nodeagent.moving import events
from nodeagent.moving.events import HUB, AnswerCaller, Tell
from nodeagent.moving.messages import PidRange, Signal, SignalDone
from nodeagent.moving.patience import ghost_patience
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import AttemptId, Permit

_RANGES = 128  # At least so many fit, so that jobs in one directory seldom share one either,
_NARROWEST = 1024  # unless they would be narrower than this.
_RESERVED = 300  # The kernel gives these out only once.
_SIGNALS_REMEMBERED = 4096

# At the hub.


def note_limit(state: MovingState, node: str, limit: int) -> None:
    if limit:
        state.with_namespaces.add(node)
    else:
        state.with_namespaces.discard(node)


def give_range(state: MovingState, attempt: AttemptId, node: str) -> Effects:
    ranges = state.pid_ranges.setdefault(attempt, {})
    if node in ranges or not state.nodes[node].pid_limit:
        return
    for _ in range(2 * len(ranges) + 1):
        state.ranges_given += 1
        fresh = _numbered_range(state, state.nodes[node].pid_limit, state.ranges_given)
        if not any(old.first < fresh.end and fresh.first < old.end for old in ranges.values()):
            break
    ranges[node] = fresh
    yield events.KeepPidRange(attempt, node, fresh)


def _numbered_range(state: MovingState, limit: int, number: int) -> PidRange:
    """Above the master's pids if there is room. Else in the half that its counter has just left,
    but clear of the script's own processes."""
    if 2 * state.pid_limit <= limit:
        start, span = state.pid_limit, limit - state.pid_limit
    else:
        start, span = state.last_pid - limit // 16 - limit // 2, limit // 2
    width = min(span, max(_NARROWEST, span // max(_RANGES, 2 * len(state.nodes))))
    first = (start + number % (span // width) * width) % limit
    first = min(max(first, _RESERVED), limit - width)
    return PidRange(first, first + width)


def on_signal_to_route(state: MovingState, sender: str, signal: Signal) -> Effects:
    """A host that is out of reach holds the signal up, until it must have ended its programs."""
    if not (permit := _permit_with(state, signal.attempt, sender)):
        return
    for host in _possible_hosts(state, permit, signal):
        if host in signal.tried:
            continue
        if host in state.nodes:
            yield Tell(host, signal)
            return
        away = state.now - state.unlinked_at.get(host, state.started)
        if away < ghost_patience(state.lease, permit, on_master=True):
            return
    yield Tell(signal.origin, SignalDone(signal.origin, signal.caller, signal.attempt, found=False))


def on_signal_delivered(state: MovingState, sender: str, done: SignalDone) -> Effects:
    if _permit_with(state, done.attempt, sender):
        yield Tell(done.origin, done)


def _permit_with(state: MovingState, attempt: AttemptId, host: str) -> Permit | None:
    """Only the master, the script's host and the nodes of the grant take part."""
    chooser = state.choosers.get(attempt)
    if chooser and (host == state.host or chooser.permit.may_use_from(host)):
        return chooser.permit
    return None


def _possible_hosts(state: MovingState, permit: Permit, signal: Signal) -> list[str]:
    """A node may have any pid, unless it has said that it can make pid namespaces. The sender has
    looked at its own host, but programs that have moved to the master are in another namespace than
    the script."""
    ranges, pid = state.pid_ranges.get(permit.id, {}), abs(signal.pid)
    hosts = [node for node, pids in ranges.items() if pids.first <= pid < pids.end]
    hosts += [state.host] if pid < state.pid_limit else []
    hosts += [permit.client_host] if permit.client_host else []
    nodes = (share.node for share in permit.shares if share.node != state.host)
    hosts += [node for node in nodes if node not in state.with_namespaces]
    searched = "" if signal.origin == state.host and state.host in ranges else signal.origin
    return [host for host in hosts if host != searched]


def on_range_found(state: MovingState, event: events.PidRangeFound) -> Effects:
    state.pid_ranges.setdefault(event.attempt, {})[event.node] = event.pids
    yield from ()


# At the sender's host.


def on_signal_asked(state: MovingState, event: events.SignalAsked) -> Effects:
    permit = state.permits.get(event.attempt)
    if not permit or event.uid != permit.owner.uid:
        yield AnswerCaller(event.caller, found=False)
        return
    tried = (state.host,) if event.hosts else ()
    signal = Signal(
        state.host, event.caller, event.attempt, event.pid, event.signal, tried, event.hosts
    )
    give_up_at = state.now + ghost_patience(state.lease, permit, state.is_hub)
    state.signals[event.caller] = signal, give_up_at
    yield Tell(HUB, signal)


def on_signal_done(state: MovingState, done: SignalDone) -> Effects:
    if state.signals.pop(done.caller, None):
        yield AnswerCaller(done.caller, done.found)


def on_forgotten(state: MovingState, attempt: AttemptId) -> Effects:
    state.pid_ranges.pop(attempt, None)
    for caller in [each for each, (its, _) in state.signals.items() if its.attempt == attempt]:
        del state.signals[caller]
        yield AnswerCaller(caller, found=False)


def on_pinged(state: MovingState) -> Effects:
    for caller, (signal, give_up_at) in list(state.signals.items()):
        if state.now < give_up_at:
            yield Tell(HUB, signal)
        else:
            del state.signals[caller]
            yield AnswerCaller(caller, found=False)


# At a host that may have the process.


def on_signal(state: MovingState, signal: Signal) -> Effects:
    if (signal.origin, signal.caller) in state.delivered:
        yield Tell(HUB, SignalDone(signal.origin, signal.caller, signal.attempt, found=True))
    elif permit := state.permits.get(signal.attempt):
        yield events.SignalProcess(signal, permit.owner.uid)
    else:
        yield from on_process_signalled(state, events.ProcessSignalled(signal, found=False))


def on_process_signalled(state: MovingState, event: events.ProcessSignalled) -> Effects:
    signal = event.signal
    if not event.found or signal.hosts > 1:
        tried = (*signal.tried, state.host)
        yield Tell(HUB, replace(signal, tried=tried, hosts=signal.hosts - event.found))
        return
    if signal.signal:
        state.delivered[signal.origin, signal.caller] = None
    if len(state.delivered) > _SIGNALS_REMEMBERED:
        del state.delivered[next(iter(state.delivered))]
    yield Tell(HUB, SignalDone(signal.origin, signal.caller, signal.attempt, found=True))
