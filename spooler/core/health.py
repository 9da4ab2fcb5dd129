"""Takes a node out of service when work keeps failing there that does well elsewhere.

A node that fails tasks in milliseconds would empty the queue before any task succeeded elsewhere.
So a streak of failures first rests the node, which then gets one task at a time. It is drained for
good only when tasks that started later have succeeded elsewhere, and it still fails.
"""

import re

from spooler.core.effects import Effects, Log
from spooler.core.outcome import node_changed
from spooler.core.state import Kind, State, Streak
from spooler.model.attempt import Attempt, Failure, Record
from spooler.model.job import Job, Placement
from spooler.model.node import Node

FAILURES_TO_REST = 5
SUCCESSES_ELSEWHERE = 3
FAILED_TRIALS_TO_DRAIN = 3
FLAKY_FACTOR = 3  # Work that fails on sound nodes needs a streak this many times as long as there.
FLAKY_KINDS = 1000
FIRST_REST, LONGEST_REST = 10, 600

_DIGITS = re.compile(r"\d+")
_MAY_BE_THE_NODE = (
    *(None, Failure.HOST, Failure.PROGRAM),
    *(Failure.DIRECTORY, Failure.INPUT, Failure.OUTPUT),
)


def watch_node(state: State, job: Job, attempt: Attempt, record: Record) -> Effects:
    used_node = attempt.placement is Placement.NODE or attempt.peak_programs > 0
    node = state.nodes.get(attempt.host) if used_node and len(attempt.grant.shares) == 1 else None
    if node is None or attempt.failure not in _MAY_BE_THE_NODE:
        return
    if not record.succeeded:
        yield from _on_failure(state, node, job, attempt, record)
    elif state.streaks:
        yield from _on_success(state, node, _kind(job), attempt.started)


def on_start(state: State, job: Job, attempt: Attempt) -> Effects:
    """A node on trial takes one task of the work that fails there, and rests again."""
    streak = state.streaks.get(attempt.host)
    if streak and streak.on_trial and _kind(job) in streak.failures:
        yield from _rest(state, state.nodes[attempt.host], streak)


def end_rest(state: State, node: Node) -> Effects:
    if streak := state.streaks.get(node.name):
        running = {_kind(state.jobs[which.job]) for which in state.hosted.get(node.name, ())}
        streak.on_trial &= running.isdisjoint(streak.failures)  # One has lasted a whole rest.
    yield from _wake(state, node)


def _kind(job: Job) -> Kind:
    return job.owner.uid, _DIGITS.sub("", job.spec.name)


def _on_success(state: State, node: Node, kind: Kind, started: float) -> Effects:
    if own := state.streaks.pop(node.name, None):
        for each, count in own.failures.items():
            state.flaky[each] = max(count, state.flaky.pop(each, 0))
        while len(state.flaky) > FLAKY_KINDS:
            del state.flaky[next(iter(state.flaky))]
        yield from _wake(state, node)
        yield from _review(state)
    for name, streak in state.streaks.items():
        if kind in streak.failures and started > streak.since:
            streak.successes[kind] += 1
            if streak.successes.total() == SUCCESSES_ELSEWHERE:
                yield from _wake(state, state.nodes[name])


def _on_failure(state: State, node: Node, job: Job, attempt: Attempt, record: Record) -> Effects:
    streak, kind = state.streaks.setdefault(node.name, Streak(state.now)), _kind(job)
    streak.failures[kind] += 1
    streak.last = f"job {job.label(attempt.id.task)}: {record.detail or f'status {record.status}'}"
    if attempt.failure is Failure.HOST:
        streak.disowned.add(kind)
    if streak.failures[kind] == 1:
        yield from _review(state)
    if not _is_suspect(state, node, streak):
        streak.on_trial = False
        yield from _wake(state, node)
        return
    proven = streak.successes[kind] and streak.successes.total() >= SUCCESSES_ELSEWHERE
    if proven:
        streak.failed_trials += 1
    if streak.failed_trials >= FAILED_TRIALS_TO_DRAIN:
        yield from _drain(state, node, streak)
        return
    if streak.on_trial and attempt.started >= streak.rested_at:
        streak.rests += 1
    streak.on_trial = True
    yield from _wake(state, node) if proven else _rest(state, node, streak)


def _review(state: State) -> Effects:
    """Work that has now failed elsewhere too may no longer count against a node."""
    for name, streak in state.streaks.items():
        if streak.on_trial and not _is_suspect(state, state.nodes[name], streak):
            streak.on_trial = False
            yield from _wake(state, state.nodes[name])


def _is_suspect(state: State, node: Node, streak: Streak) -> bool:
    excess = {
        kind: count - FLAKY_FACTOR * state.flaky.get(kind, 0)
        for kind, count in streak.failures.items()
    }
    if sum(count for count in excess.values() if count > 0) < FAILURES_TO_REST:
        return False
    others = {
        other.name: other_streak.failures if (other_streak := state.streaks.get(other.name)) else ()
        for other in state.nodes.values()
        if other is not node and other.slots and other.state == "up"
    }
    sound = {*streak.successes} if others else set()
    sound |= {kind for kind in streak.disowned if any(kind not in f for f in others.values())}
    for job, running in state.running.items():
        kind = _kind(state.jobs[job])
        if kind in excess and kind not in sound:
            hosts = (attempt.host for attempt in running.values())
            if any(host in others and kind not in others[host] for host in hosts):
                sound.add(kind)
    return sum(max(0, excess[kind]) for kind in sound) >= FAILURES_TO_REST


def _rest(state: State, node: Node, streak: Streak) -> Effects:
    if node.drained and not node.rests_until:
        return
    seconds = min(FIRST_REST << streak.rests, LONGEST_REST)
    streak.rested_at, node.rests_until = state.now, state.now + seconds
    node.drained = f"{_charge(streak)}; it gets another within {seconds} s"
    state.next_node_check = min(state.next_node_check, node.rests_until)
    yield from node_changed(state, node)


def _wake(state: State, node: Node) -> Effects:
    if node.rests_until:
        node.drained, node.rests_until = "", 0
        yield from node_changed(state, node)


def _drain(state: State, node: Node, streak: Streak) -> Effects:
    del state.streaks[node.name]
    if node.rests_until or not node.drained:
        node.drained = f"{_charge(streak)}; mend it, then run `bpspool node resume {node.name}`"
        node.rests_until = 0
        yield from node_changed(state, node)
        yield Log(f"{node.name} is drained: {node.drained}")


def _charge(streak: Streak) -> str:
    return f"{streak.failures.total()} tasks in a row failed here (the last, {streak.last})"
