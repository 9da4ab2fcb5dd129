"""What follows a run that was lost or has failed, if a rule allows another: at the ghost's origin.

That run's ghost has left by then, and nothing of it can still write. The ghost reports the failure
under a new name, and keeps the count, so an agent's restart changes nothing. The answer is one of:

    RunAgain   it was lost or ran out of memory, and has retries left; or its owner says so
    Hold       it waits for its owner, and holds no slot meanwhile
    PassOn     the script gets the status; for a lost program, Die
"""

import signal

from nodeagent.moving import events
from nodeagent.moving.events import TellGhost
from nodeagent.moving.messages import Die, Failed, Hold, PassOn, ProgramId, RunAgain
from nodeagent.moving.recovery import fail_job
from nodeagent.moving.state import Effects, MovingState

MORE_MEMORY = 2  # Times what it had when it was killed, which it had yet to fill.
# Children of a killed keeper's program, and programs that those had moved, end a moment after it.
SETTLING_SECONDS = 1


def on_ghost_failed(state: MovingState, event: events.GhostFailed) -> Effects:
    which, failed = event.program, event.failed
    permit, job = state.permits.get(which.attempt), which.attempt.job
    is_owner = permit is not None and event.uid == permit.owner.uid
    is_due = bool(failed.loss or failed.killed_at_memory) and failed.retried < failed.retries
    if is_owner and is_due and not failed.obstacle:
        count = f"retry {failed.retried + 1} of {failed.retries}"
        yield _run_again(which, failed, f"{describe(failed)}; running it again ({count})", False)
    elif is_owner and failed.awaits_repair and not failed.obstacle_after_repair:
        state.held[which] = failed
        cure = f"mend it and run `bpspool retry {job}`, or go on with `bpspool retry --skip {job}`"
        yield TellGhost(which, Hold(f"{describe(failed)}; the script waits: {cure}".encode()))
    else:
        wanted = failed.obstacle if is_due else ""
        obstacle = failed.obstacle_after_repair if failed.awaits_repair else wanted
        if is_owner and (failed.loss or failed.killed_at_memory):
            yield from fail_job(state, which, f"{name_of(failed)} {_last_words(failed, obstacle)}")
        yield _give_up(which, failed, obstacle)


def on_owner_decided(state: MovingState, event: events.OwnerDecided) -> Effects:
    for which in held_of(state, event.job):
        failed = state.held.pop(which)
        if event.skip:
            yield _give_up(which, failed, "")
        else:
            yield _run_again(which, failed, "running it again", True)


def held_of(state: MovingState, job: int) -> list[ProgramId]:
    return [which for which in state.held if which.attempt.job == job]


def name_of(failed: Failed) -> str:
    return failed.command.decode(errors="replace")


def describe(failed: Failed) -> str:
    if failed.loss:
        return f"it was lost: {failed.loss.decode(errors='replace').partition('; ')[0]}"
    if failed.killed_at_memory:
        peak = failed.killed_at_memory >> 20
        return f"{failed.node} ran out of memory, and killed it at {peak} MB"
    if number := failed.wait_status & 0x7F:
        name = signal.strsignal(number) if number < signal.NSIG else "unknown"
        return f"it was killed by signal {number} ({name}) on {failed.node}"
    return f"it ended with status {failed.wait_status >> 8} on {failed.node}"


def _run_again(which: ProgramId, failed: Failed, line: str, repaired: bool) -> TellGhost:
    memory, pause = MORE_MEMORY * failed.killed_at_memory, 0 if repaired else SETTLING_SECONDS
    return TellGhost(which, RunAgain(line.encode(), repaired, memory, pause))


def _give_up(which: ProgramId, failed: Failed, obstacle: str) -> TellGhost:
    if failed.loss:
        return TellGhost(which, Die(failed.loss + _because(obstacle).encode()))
    said = describe(failed) + _because(obstacle) if obstacle else ""
    return TellGhost(which, PassOn(said.encode()))


def _last_words(failed: Failed, obstacle: str) -> str:
    loss = failed.loss.decode(errors="replace")
    return (f"was lost: {loss}" if loss else f"failed: {describe(failed)}") + _because(obstacle)


def _because(obstacle: str) -> str:
    return f"; it cannot be run again, since {obstacle}" if obstacle else ""
