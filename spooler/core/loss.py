"""What it means for an attempt when a node is lost, or has killed the attempt's programs."""

from nodeagent.protocol.messages import Forfeited, OutOfMemory
from spooler.core import outcome, signals, steps
from spooler.core.effects import Effects, SaveAttempt
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Fate, Stage
from spooler.model.job import Placement


def on_node_lost(state: State, node: str, why: str) -> Effects:
    for attempt in state.attempts_on(node):
        if node in attempt.sweeping:
            _blame_node(attempt, node, why)
            yield from steps.swept(state, attempt, node)
        elif attempt.sweeping or attempt.current.stage.cleans_up:
            continue
        elif attempt.current.host == node:
            yield from steps.lose(state, attempt, why)
        elif attempt.rerunnable or outcome.is_unstarted(attempt):
            yield from signals.end(state, attempt, Failure.NODE_LOST, why, Fate.RUN_AGAIN)
        elif attempt.on_pilot and attempt.placement is Placement.NODE and attempt.host == node:
            yield from signals.end(state, attempt, Failure.NODE_LOST, why, Fate.END)
        else:
            attempt.lost |= {node}
            yield SaveAttempt(attempt)


def on_forfeited(state: State, node: str, report: Forfeited) -> Effects:
    """The node is back before we gave it up, but after its own lease had ended."""
    attempt, why = state.attempt(report.attempt), f"{node} lost touch with the master"
    if attempt is None or attempt.failure or attempt.id not in state.hosted.get(node, ()):
        return
    if node in attempt.sweeping:
        _blame_node(attempt, node, why)
        yield SaveAttempt(attempt)
    else:
        yield from signals.end(state, attempt, Failure.NODE_LOST, why, Fate.RUN_AGAIN)


def on_out_of_memory(state: State, node: str, report: OutOfMemory) -> Effects:
    attempt = state.attempt(report.attempt)
    if attempt and attempt.id in state.hosted.get(node, ()):
        outcome.out_of_memory(state.jobs[attempt.id.job], attempt, node, report.peak)
        if attempt.current.host != node:  # Its script would carry on without the program.
            yield from signals.enforce(attempt)
        yield SaveAttempt(attempt)


def abandon(state: State, attempt: Attempt) -> Effects:
    """Stops waiting for silent nodes. They kill what is left of it when they return."""

    def is_silent(host: str) -> bool:
        return host != state.site.master and not state.nodes[host].connected

    if not attempt.sweeping and is_silent(attempt.current.host):
        yield from steps.lose(state, attempt)
    for node in filter(is_silent, sorted(attempt.sweeping)):
        yield from steps.swept(state, attempt, node)


def _blame_node(attempt: Attempt, node: str, why: str) -> None:
    """The script may have seen its program fail before we knew of the loss."""
    if attempt.current.stage is not Stage.JOB:
        return
    attempt.lost |= {node}
    ending = attempt.ending
    if attempt.failure is None and ending and (ending.status or ending.signal):
        fate = Fate.RUN_AGAIN if attempt.rerunnable else Fate.END
        outcome.fail(attempt, Failure.NODE_LOST, why, fate)
