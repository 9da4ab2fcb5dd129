"""Tells the spooler of a node on which one program after another fails to start.

A node may refuse a program for the program's own sake. So a refusal counts only if the same job has
started the same command on another node, and that node has failed at nothing since.
"""

from nodeagent.moving.events import TellSpooler
from nodeagent.moving.state import Effects, MovedProgram, MovingState
from nodeagent.protocol.messages import CannotStart

FAILURES_IN_A_ROW = 5
REMEMBERED = 1000


def on_started(state: MovingState, program: MovedProgram) -> None:
    state.failed_starts.pop(program.node, None)
    key = program.id.attempt.job, program.ask.command
    state.started_on.pop(key, None)
    state.started_on[key] = program.node
    if len(state.started_on) > REMEMBERED:
        del state.started_on[next(iter(state.started_on))]


def on_failed(state: MovingState, program: MovedProgram, line: str, refused: bool) -> Effects:
    if not state.is_hub or program.ask.by_hand or program.ask.service:
        return
    count = state.failed_starts.setdefault(program.node, 0)
    other = state.started_on.get((program.id.attempt.job, program.ask.command), program.node)
    started_elsewhere = other not in state.failed_starts
    if refused and not started_elsewhere:
        return
    state.failed_starts[program.node] = (count + 1) % FAILURES_IN_A_ROW
    if count + 1 == FAILURES_IN_A_ROW:
        last = f"{program.ask.command.decode(errors='replace')} of job {program.id.attempt.job}"
        yield TellSpooler(CannotStart(program.node, f"{last}: {line}", started_elsewhere))
