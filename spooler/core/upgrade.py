"""What becomes of attempts that began under an older agent protocol.

They are marked as lost at once, but each ends in the usual way, when its hosts have either come
back without it or been given up. So none runs again beside its old processes.
"""

from nodeagent.protocol import wire
from spooler.core import nodes, outcome
from spooler.core.effects import Effects, Log, SaveAttempt
from spooler.core.state import State
from spooler.model import events
from spooler.model.attempt import Disposition, Failure

WHY = "bpspool was upgraded while it ran"


def on_end_old_tasks(state: State, event: events.EndOldTasks) -> Effects:
    for job_id, running in state.running.items():
        job = state.jobs[job_id]
        for attempt in filter(lambda each: each.is_outdated, running.values()):
            attempt.protocol = wire.VERSION
            if not attempt.failure and (attempt.ending is None or job.spec.staged):
                again = attempt.rerunnable or outcome.is_unstarted(attempt)
                outcome.fail(
                    attempt,
                    Failure.NODE_LOST,
                    WHY,
                    Disposition.RUN_AGAIN if again else Disposition.END,
                )
                yield Log(f"task {job.label(attempt.id.task)} is lost: {WHY}")
            yield SaveAttempt(attempt)


def on_old_agent_idle(state: State, event: events.OldAgentIdle) -> Effects:
    """Nothing runs there, so there is no lease to wait for."""
    if (node := state.nodes.get(event.node)) and node.up and not node.connected:
        yield from nodes.give_up(state, node, f"{node.name} has an agent of an older build")
