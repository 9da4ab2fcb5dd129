"""The life of an attempt on one host: its steps, its sweeps, and its end."""

from collections.abc import Iterator
from signal import SIGKILL

from msgspec.structs import replace

from nodeagent.core.effects import (
    Allot,
    Authorise,
    Deliver,
    Effect,
    Erase,
    Kill,
    Release,
    Remember,
    SendToSpooler,
    Start,
    TellTimeout,
)
from nodeagent.core.events import (
    Attached,
    Emptied,
    KeeperEnded,
    KeeperStarted,
    Measured,
    ProgramEnded,
    ProgramFailed,
    Restarted,
)
from nodeagent.core.state import NEVER, AgentState, HeldAttempt, RunningStep
from nodeagent.protocol.attempt import Ending, Fault, Permit, Share, User
from nodeagent.protocol.messages import (
    Admit,
    Forget,
    Grants,
    KilledForLease,
    LeftRunning,
    OutOfMemory,
    OverSoftLimit,
    ProgramLost,
    Run,
    SetTimeout,
    Signal,
    StepEnded,
    Sweep,
    Swept,
)

ATTACH_SECONDS = 30
TIMEOUT_GRACE = 3  # The warden keeps the timeout, unless its user has stopped it.


def killed(fault: Fault, detail: str) -> Ending:
    return Ending(signal=int(SIGKILL), fault=fault, detail=detail)


def user_refusal(state: AgentState, user: User) -> str | None:
    if state.hello.uid in (0, user.uid):
        return None
    return (
        f"the agent on {state.node} runs as uid {state.hello.uid} and cannot serve {user.name}; "
        "start it as root"
    )


def keeper_refusal(state: AgentState, permit: Permit) -> str | None:
    attempt = state.attempts.get(permit.id)
    if permit.id in state.forgotten or (attempt and (attempt.killing or attempt.forgotten)):
        return f"attempt {permit.id} is ending"
    if state.lease_lapsed:
        return f"{state.node} has lost touch with the master"
    return None


def on_run(state: AgentState, run: Run, now: float) -> Iterator[Effect]:
    # A Run that is passed over comes again, after the next Hello.
    if run.permit.id in state.forgotten or state.lease_lapsed or not state.settings.welcome:
        return
    attempt = _hold(state, run.permit)
    if attempt.forgotten or run.step <= attempt.swept:
        return
    if attempt.step is not None and run.step <= attempt.step:
        if run.step == attempt.step:
            yield from report(attempt, now)
    elif attempt.running or attempt.killing:
        if not attempt.queued or attempt.queued.step < run.step:
            attempt.queued = run
        yield from kill(attempt)
    else:
        yield from _start(state, attempt, run, now)


def on_admit(state: AgentState, admit: Admit, now: float) -> Iterator[Effect]:
    if admit.permit.id not in state.forgotten:
        yield Remember(_hold(state, admit.permit))
        yield Authorise(admit.permit)


def on_grants(state: AgentState, news: Grants, now: float) -> Iterator[Effect]:
    """The nodes go into the journal: the next agent must serve them even if no spooler runs."""
    attempt = state.attempts.get(news.attempt)
    if not attempt or not attempt.permit.elastic:
        return
    known = {share.node for share in attempt.permit.shares}
    if new := [Share(node, ()) for node in news.nodes if node not in known]:
        attempt.permit = replace(attempt.permit, shares=(*attempt.permit.shares, *new))
        yield Remember(attempt)
        yield Authorise(attempt.permit)
    yield Allot(news)


def on_signal(state: AgentState, message: Signal, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(message.attempt)
    if not attempt or (attempt.step or 0) > message.step:
        return
    if message.signal == SIGKILL:
        yield from kill(attempt)
    else:
        yield Deliver(message.attempt, message.signal, message.alone)


def on_set_timeout(state: AgentState, message: SetTimeout, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(message.attempt)
    if not (attempt and attempt.running and attempt.step == message.step):
        return
    step = attempt.running
    if step.timeout and (message.seconds or NEVER) > step.timeout:
        step.timeout_at += (message.seconds or NEVER) - step.timeout
        step.timeout = message.seconds
        yield Remember(attempt)
    yield TellTimeout(message.attempt, step.timeout)


def on_sweep(state: AgentState, sweep: Sweep, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(sweep.attempt)
    if not attempt:
        yield SendToSpooler(Swept(sweep.attempt, sweep.step))
    elif sweep.step <= attempt.swept or sweep.step < (attempt.step or 0):
        yield from _answer_sweep(attempt, sweep.step)
    else:
        attempt.sweep_asked = max(sweep.step, attempt.sweep_asked or 0)
        yield from kill(attempt)


def on_forget(state: AgentState, forget: Forget, now: float) -> Iterator[Effect]:
    if attempt := state.attempts.get(forget.attempt):
        attempt.forgotten, attempt.queued = True, None
        if forget.keep_seconds is not None:
            attempt.keep_seconds = forget.keep_seconds
        if forget.kept:
            attempt.scratch[forget.kept] = attempt.permit.owner
        yield from kill(attempt)
    elif forget.attempt not in state.forgotten:
        yield from _erase(state, forget, now)


def on_attached(state: AgentState, event: Attached, now: float) -> Iterator[Effect]:
    attempt = state.attempts[event.attempt]
    if attempt.running:
        attempt.running.attach_by = NEVER
        yield Remember(attempt)


def on_left_running(state: AgentState, event: LeftRunning, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if attempt and attempt.running and not attempt.running.left_running:
        attempt.running.left_running = event  # After a restart, the warden's record gives it again.
        yield SendToSpooler(event)


def on_program_ended(state: AgentState, event: ProgramEnded, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt or attempt.step != event.step or not attempt.running or attempt.running.outcome:
        return
    step = attempt.running
    if event.scratch_removed:
        attempt.scratch.pop(step.scratch, None)
    ending, usage = event.ending, event.usage
    # A program that ended by itself before the kill reached it keeps its own ending.
    if step.kill_reason and (ending.signal == SIGKILL or step.kill_reason.fault is Fault.MEMORY):
        ending = step.kill_reason
    if attempt.peak_memory > usage.peak_memory:
        usage = replace(usage, peak_memory=attempt.peak_memory)
    step.outcome = StepEnded(
        event.attempt,
        event.step,
        ending,
        usage,
        event.peak_programs,
        event.exports,
        killed=event.killed,
        kept=step.scratch if event.scratch_kept else b"",
    )
    if step.sweeps or attempt.killing or ending.fault is Fault.LOST:
        yield Remember(attempt)
        yield from kill(attempt)
    else:
        yield from _conclude(attempt, now)


def on_emptied(state: AgentState, event: Emptied, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt:
        return
    attempt.killing = attempt.lapsed = False
    if attempt.forgotten:
        del state.attempts[event.attempt]
        yield from _erase(state, event, now)
        own = (path for path, user in attempt.scratch.items() if user == attempt.permit.owner)
        kept = dict.fromkeys(own, attempt.keep_seconds) if attempt.keep_seconds else {}
        yield Release(event.attempt, attempt.scratch, kept)
        return
    if attempt.running:
        yield from _conclude(attempt, now)
    if attempt.sweep_asked is not None:
        attempt.swept, attempt.sweep_asked = attempt.sweep_asked, None
        yield Remember(attempt)
        yield from _answer_sweep(attempt, attempt.swept)
    if run := attempt.queued:
        attempt.queued = None
        yield from on_run(state, run, now)


def on_keeper_started(state: AgentState, event: KeeperStarted, now: float) -> Iterator[Effect]:
    if event.permit.id not in state.attempts:
        yield Remember(_hold(state, event.permit))
        yield Authorise(event.permit)


def on_keeper_ended(state: AgentState, event: KeeperEnded, now: float) -> Iterator[Effect]:
    if attempt := state.attempts.get(event.attempt):
        attempt.moved_usage += event.usage
        overdue = not state.is_master and now >= state.lease_end
        if attempt.lapsed or overdue:  # A keeper does not need the agent to keep to the lease.
            attempt.killed_for_lease = True
            yield SendToSpooler(KilledForLease(event.attempt))
        yield Remember(attempt)


def on_program_failed(state: AgentState, event: ProgramFailed, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if attempt and not attempt.lost_program:
        attempt.lost_program = ProgramLost(event.attempt, event.fault, event.line)
        yield Remember(attempt)
        yield SendToSpooler(attempt.lost_program)


def on_measured(state: AgentState, event: Measured, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt:
        return
    shares = attempt.permit.shares
    here = [share for share in shares if share.node == state.node] or shares
    warning = attempt.permit.memory_warning * max(1, sum(len(share.slots) for share in here))
    if warning and attempt.peak_memory <= warning < event.memory:
        yield SendToSpooler(OverSoftLimit(event.attempt))
    attempt.peak_memory = max(attempt.peak_memory, event.memory)
    if event.over_limit:
        attempt.out_of_memory, attempt.host_was_full = attempt.peak_memory, event.host_is_full
        yield SendToSpooler(OutOfMemory(event.attempt, attempt.out_of_memory, event.host_is_full))
        detail = f"out of memory on {state.node}, at {attempt.out_of_memory >> 20} MB"
        yield from kill_step(attempt, killed(Fault.MEMORY, detail))


def on_restarted(state: AgentState, event: Restarted, now: float) -> Iterator[Effect]:
    yield from (Authorise(attempt.permit) for attempt in state.attempts.values())
    for attempt in state.attempts.values():
        step = attempt.running
        if step and not step.outcome and (attempt.permit.id, attempt.step) not in event.begun:
            # The holdings will lack it, so the spooler sends its Run again.
            attempt.step, attempt.running = step.previous, None
            yield Remember(attempt)
        if attempt.killing or (step and step.outcome):
            attempt.killing = True
            yield Kill(attempt.permit.id)


def enforce_deadlines(attempt: HeldAttempt, now: float) -> Iterator[Effect]:
    step = attempt.running
    if not step or attempt.killing:
        return
    if now >= step.attach_by:
        detail = f"no client attached within {ATTACH_SECONDS} s"
        yield from kill_step(attempt, killed(Fault.DETACHED, detail))
    elif now >= step.timeout_at:
        yield from kill_step(attempt, killed(Fault.TIMEOUT, "it ran past its time limit"))


def kill_step(attempt: HeldAttempt, kill_reason: Ending) -> Iterator[Effect]:
    if attempt.running and not attempt.running.kill_reason:
        attempt.running.kill_reason = kill_reason
    yield Remember(attempt)
    yield from kill(attempt)


def kill(attempt: HeldAttempt) -> Iterator[Effect]:
    if not attempt.killing:
        attempt.killing = True
        yield Kill(attempt.permit.id)


def report(attempt: HeldAttempt, now: float) -> Iterator[Effect]:
    attempt.reported_at = now
    yield from _report_losses(attempt)
    if attempt.result:
        yield SendToSpooler(attempt.result)


def _report_losses(attempt: HeldAttempt) -> Iterator[Effect]:
    """These precede the StepEnded or the Swept that lets the spooler judge the attempt."""
    if attempt.killed_for_lease:
        yield SendToSpooler(KilledForLease(attempt.permit.id))
    if attempt.out_of_memory:
        message = OutOfMemory(attempt.permit.id, attempt.out_of_memory, attempt.host_was_full)
        yield SendToSpooler(message)
    if attempt.lost_program:
        yield SendToSpooler(attempt.lost_program)


def _hold(state: AgentState, permit: Permit) -> HeldAttempt:
    if permit.id not in state.attempts:
        state.attempts[permit.id] = HeldAttempt(permit)
    return state.attempts[permit.id]


def _start(state: AgentState, attempt: HeldAttempt, run: Run, now: float) -> Iterator[Effect]:
    launch, owner = run.launch, run.permit.owner
    attempt.running = step = RunningStep(run.sweeps, attempt.step, launch.scratch)
    attempt.permit, attempt.step, attempt.result = run.permit, run.step, None
    attempt.out_of_memory = attempt.peak_memory = 0
    attempt.keep_seconds = run.keep_seconds
    if refusal := user_refusal(state, owner) or user_refusal(state, launch.user or owner):
        ending = Ending(status=1, fault=Fault.HOST, detail=refusal)
        step.outcome = StepEnded(run.permit.id, run.step, ending)
        yield from _conclude(attempt, now)
        return
    if launch.scratch:
        attempt.scratch[launch.scratch] = launch.user or owner
    if launch.timeout:
        step.timeout, step.timeout_at = launch.timeout, now + launch.timeout + TIMEOUT_GRACE
    if launch.attached:
        step.attach_by = now + ATTACH_SECONDS
    yield Remember(attempt)
    yield Authorise(run.permit)
    yield Start(run)


def _conclude(attempt: HeldAttempt, now: float) -> Iterator[Effect]:
    assert attempt.running and attempt.running.outcome
    attempt.result, attempt.running = attempt.running.outcome, None
    yield Remember(attempt)
    yield from report(attempt, now)


def _answer_sweep(attempt: HeldAttempt, step: int) -> Iterator[Effect]:
    usage = attempt.moved_usage
    yield from _report_losses(attempt)
    if attempt.step is None and attempt.peak_memory > usage.peak_memory:
        usage = replace(usage, peak_memory=attempt.peak_memory)
    yield SendToSpooler(Swept(attempt.permit.id, step, usage))


def _erase(state: AgentState, cause: Forget | Emptied, now: float) -> Iterator[Effect]:
    state.forgotten[cause.attempt] = now
    yield Erase(cause.attempt, now)
