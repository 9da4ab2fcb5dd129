"""What it means for an attempt when a node is lost, or has killed the attempt's programs."""

from signal import SIGKILL

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.messages import KilledForLease, OutOfMemory, ProgramLost, Signal
from nodeagent.protocol.text import printable
from spooler.core import elastic, node_checks, outcome, signals, steps
from spooler.core.effects import Effects, SaveAttempt, Send
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure, Stage
from spooler.model.job import Placement


def on_node_lost(state: State, node: str, why: str) -> Effects:
    yield from node_checks.on_node_lost(state, node, why)
    for attempt in state.attempts_on(node):
        yield from elastic.on_node_lost(state, attempt, node)
        if node in attempt.sweeping:
            _blame_node(attempt, node, why)
            yield from steps.swept(state, attempt, node)
        elif attempt.sweeping or attempt.current.stage.cleans_up or _is_claim(attempt):
            continue
        elif attempt.current.host == node:
            yield from steps.lose(state, attempt, why)
        elif attempt.rerunnable or outcome.is_unstarted(attempt):
            yield from signals.end(state, attempt, Failure.NODE_LOST, why, Disposition.RUN_AGAIN)
        elif attempt.on_pilot and _has_script_on(state, attempt, node):
            yield from signals.end(state, attempt, Failure.NODE_LOST, why, Disposition.END)
        else:
            attempt.lost |= {node}
            yield SaveAttempt(attempt)


def _is_claim(attempt: Attempt) -> bool:
    """Its holder may reboot its machines."""
    return attempt.current.stage is Stage.CLAIM


def on_forfeited(state: State, node: str, report: KilledForLease) -> Effects:
    """The node is back before we gave it up, but after its own lease had ended."""
    attempt, why = state.attempt(report.attempt), f"{node} lost touch with the master"
    if attempt is None or attempt.failure or attempt.id not in state.hosted.get(node, ()):
        return
    if node in attempt.sweeping:
        _blame_node(attempt, node, why)
        yield SaveAttempt(attempt)
    elif attempt.rerunnable:
        yield from signals.end(state, attempt, Failure.NODE_LOST, why, Disposition.RUN_AGAIN)
    else:  # Its script hears from the ghost, and may tidy up.
        attempt.lost |= {node}
        yield SaveAttempt(attempt)


def on_program_lost(state: State, node: str, report: ProgramLost) -> Effects:
    """The script may drop its program's status, so the attempt fails whatever the script says."""
    attempt = state.attempt(report.attempt)
    if not attempt or attempt.id not in state.hosted.get(node, ()) or attempt.lost_program:
        return
    attempt.lost_program = Ending(fault=report.fault, detail=printable(report.detail[:1000]))
    if attempt.sweeping:
        outcome.blame_lost_program(state, attempt)
    elif attempt.rerunnable and report.fault is Fault.LOST and attempt.current.stage is Stage.JOB:
        yield Send(attempt.current.host, Signal(attempt.id, attempt.step, SIGKILL))
    yield SaveAttempt(attempt)


def on_out_of_memory(state: State, node: str, report: OutOfMemory) -> Effects:
    attempt = state.attempt(report.attempt)
    if attempt and attempt.id in state.hosted.get(node, ()):
        outcome.out_of_memory(state, attempt, node, report.peak, report.host_was_full)
        if attempt.current.host != node:  # Its script would carry on without the program.
            yield from signals.enforce(attempt)
        yield SaveAttempt(attempt)


def _has_script_on(state: State, attempt: Attempt, node: str) -> bool:
    if attempt.elastic and state.jobs[attempt.id.job].spec.moves_script:
        return attempt.elastic.visited[:1] == (node,)
    return attempt.placement is Placement.NODE and attempt.host == node


def _blame_node(attempt: Attempt, node: str, why: str) -> None:
    """The script may have seen its program fail before we knew of the loss."""
    if attempt.current.stage is not Stage.JOB or attempt.in_epilog:
        return
    attempt.lost |= {node}
    ending = attempt.ending
    if attempt.failure is None and ending and (ending.status or ending.signal):
        disposition = Disposition.RUN_AGAIN if attempt.rerunnable else Disposition.END
        outcome.fail(attempt, Failure.NODE_LOST, why, disposition)
