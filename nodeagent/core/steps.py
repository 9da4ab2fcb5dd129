"""The life of an attempt on one host: its steps, its sweeps, and its end."""

from collections.abc import Iterator
from signal import SIGKILL

from msgspec.structs import replace

from nodeagent.core.effects import (
    Authorise,
    Deliver,
    Effect,
    Erase,
    Kill,
    Release,
    Remember,
    Send,
    Start,
)
from nodeagent.core.events import (
    Attached,
    Emptied,
    KeeperEnded,
    KeeperStarted,
    Measured,
    ProgramEnded,
    Restarted,
)
from nodeagent.core.state import NEVER, Attempt, State, Step
from nodeagent.protocol.attempt import Ending, Fault, Permit, User
from nodeagent.protocol.messages import (
    Admit,
    Forfeited,
    Forget,
    OutOfMemory,
    Run,
    Signal,
    StepEnded,
    Sweep,
    Swept,
)

ATTACH_SECONDS = 30
TIMEOUT_GRACE = 3  # The warden keeps the timeout, unless its user has stopped it.


def killed(fault: Fault, detail: str) -> Ending:
    return Ending(signal=int(SIGKILL), fault=fault, detail=detail)


def user_refusal(state: State, user: User) -> str | None:
    if state.hello.uid in (0, user.uid):
        return None
    return (
        f"the agent on {state.node} runs as uid {state.hello.uid} and cannot serve {user.name}; "
        "start it as root"
    )


def must_wait(state: State, permit: Permit) -> bool:
    """Whether its ghosts wait for the spooler's word, so that their script sees no failure."""
    attempt = state.attempts.get(permit.id)
    return permit.rerunnable and (
        state.lease_lapsed or bool(attempt and (attempt.lapsed or attempt.forfeited))
    )


def keeper_refusal(state: State, permit: Permit) -> str | None:
    attempt = state.attempts.get(permit.id)
    if permit.id in state.forgotten or (attempt and (attempt.killing or attempt.forgotten)):
        return f"attempt {permit.id} is ending"
    if permit.rerunnable and state.lease_lapsed:
        return f"{state.node} has lost touch with the master"
    return user_refusal(state, permit.deputy or permit.owner)


def on_run(state: State, run: Run, now: float) -> Iterator[Effect]:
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


def on_admit(state: State, admit: Admit, now: float) -> Iterator[Effect]:
    if admit.permit.id not in state.forgotten:
        yield Remember(_hold(state, admit.permit))
        yield Authorise(admit.permit)


def on_signal(state: State, message: Signal, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(message.attempt)
    if not attempt or (attempt.step or 0) > message.step:
        return
    if message.signal == SIGKILL:
        yield from kill(attempt)
    else:
        yield Deliver(message.attempt, message.signal)


def on_sweep(state: State, sweep: Sweep, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(sweep.attempt)
    if not attempt:
        yield Send(Swept(sweep.attempt, sweep.step))
    elif sweep.step <= attempt.swept or sweep.step < (attempt.step or 0):
        yield from _answer_sweep(attempt, sweep.step)
    else:
        attempt.sweep_asked = max(sweep.step, attempt.sweep_asked or 0)
        yield from kill(attempt)


def on_forget(state: State, forget: Forget, now: float) -> Iterator[Effect]:
    if attempt := state.attempts.get(forget.attempt):
        attempt.forgotten, attempt.queued = True, None
        yield from kill(attempt)
    elif forget.attempt not in state.forgotten:
        yield from _erase(state, forget, now)


def on_attached(state: State, event: Attached, now: float) -> Iterator[Effect]:
    attempt = state.attempts[event.attempt]
    if attempt.running:
        attempt.running.attach_by = NEVER
        yield Remember(attempt)


def on_program_ended(state: State, event: ProgramEnded, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt or attempt.step != event.step or not attempt.running or attempt.running.outcome:
        return
    step = attempt.running
    if event.scratch_removed:
        attempt.scratch.pop(step.scratch, None)
    ending, usage = event.ending, event.usage
    # A program that ended by itself before the kill reached it keeps its own ending.
    if step.verdict and (ending.signal == SIGKILL or step.verdict.fault is Fault.MEMORY):
        ending = step.verdict
    elif event.outage and ending.status and not ending.fault:
        ending = replace(ending, fault=Fault.LOST, detail=f"a moved program failed: {event.outage}")
    if attempt.peak_memory > usage.peak_memory:
        usage = replace(usage, peak_memory=attempt.peak_memory)
    step.outcome = StepEnded(
        event.attempt, event.step, ending, usage, event.peak_programs, event.exports
    )
    if step.sweeps or attempt.killing or ending.fault is Fault.LOST:
        yield Remember(attempt)
        yield from kill(attempt)
    else:
        yield from _conclude(attempt, now)


def on_emptied(state: State, event: Emptied, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt:
        return
    attempt.killing = attempt.lapsed = False
    if attempt.forgotten:
        del state.attempts[event.attempt]
        yield from _erase(state, event, now)
        yield Release(event.attempt, attempt.scratch)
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


def on_keeper_started(state: State, event: KeeperStarted, now: float) -> Iterator[Effect]:
    if event.permit.id not in state.attempts:
        yield Remember(_hold(state, event.permit))


def on_keeper_ended(state: State, event: KeeperEnded, now: float) -> Iterator[Effect]:
    if attempt := state.attempts.get(event.attempt):
        attempt.moved_usage += event.usage
        overdue = attempt.permit.rerunnable and not state.is_master and now >= state.lease_end
        if attempt.lapsed or overdue:  # A keeper does not need the agent to keep to the lease.
            attempt.forfeited = True
            yield Send(Forfeited(event.attempt))
        yield Remember(attempt)


def on_measured(state: State, event: Measured, now: float) -> Iterator[Effect]:
    attempt = state.attempts.get(event.attempt)
    if not attempt:
        return
    attempt.peak_memory = max(attempt.peak_memory, event.memory)
    if event.over_limit:
        attempt.out_of_memory = attempt.peak_memory
        yield Send(OutOfMemory(event.attempt, attempt.out_of_memory))
        detail = f"out of memory on {state.node}, at {attempt.out_of_memory >> 20} MB"
        yield from condemn(attempt, killed(Fault.MEMORY, detail))


def on_restarted(state: State, event: Restarted, now: float) -> Iterator[Effect]:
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


def enforce_deadlines(attempt: Attempt, now: float) -> Iterator[Effect]:
    step = attempt.running
    if not step or attempt.killing:
        return
    if now >= step.attach_by:
        detail = f"no client attached within {ATTACH_SECONDS} s"
        yield from condemn(attempt, killed(Fault.DETACHED, detail))
    elif now >= step.timeout_at:
        yield from condemn(attempt, killed(Fault.TIMEOUT, "it ran past its time limit"))


def condemn(attempt: Attempt, verdict: Ending) -> Iterator[Effect]:
    if attempt.running and not attempt.running.verdict:
        attempt.running.verdict = verdict
    yield Remember(attempt)
    yield from kill(attempt)


def kill(attempt: Attempt) -> Iterator[Effect]:
    if not attempt.killing:
        attempt.killing = True
        yield Kill(attempt.permit.id)


def report(attempt: Attempt, now: float) -> Iterator[Effect]:
    attempt.reported_at = now
    if attempt.forfeited:
        yield Send(Forfeited(attempt.permit.id))
    if attempt.out_of_memory:
        yield Send(OutOfMemory(attempt.permit.id, attempt.out_of_memory))
    if attempt.result:
        yield Send(attempt.result)


def _hold(state: State, permit: Permit) -> Attempt:
    if permit.id not in state.attempts:
        state.attempts[permit.id] = Attempt(permit)
    return state.attempts[permit.id]


def _start(state: State, attempt: Attempt, run: Run, now: float) -> Iterator[Effect]:
    launch, owner = run.launch, run.permit.owner
    attempt.running = step = Step(run.sweeps, attempt.step, launch.scratch)
    attempt.permit, attempt.step, attempt.result = run.permit, run.step, None
    attempt.out_of_memory = attempt.peak_memory = 0
    if refusal := user_refusal(state, owner) or user_refusal(state, launch.user or owner):
        ending = Ending(status=1, fault=Fault.HOST, detail=refusal)
        step.outcome = StepEnded(run.permit.id, run.step, ending)
        yield from _conclude(attempt, now)
        return
    if launch.scratch:
        attempt.scratch[launch.scratch] = launch.user or owner
    if launch.timeout:
        step.timeout_at = now + launch.timeout + TIMEOUT_GRACE
    if launch.attached:
        step.attach_by = now + ATTACH_SECONDS
    yield Remember(attempt)
    yield Authorise(run.permit)
    yield Start(run)


def _conclude(attempt: Attempt, now: float) -> Iterator[Effect]:
    assert attempt.running and attempt.running.outcome
    attempt.result, attempt.running = attempt.running.outcome, None
    yield Remember(attempt)
    yield from report(attempt, now)


def _answer_sweep(attempt: Attempt, step: int) -> Iterator[Effect]:
    usage = attempt.moved_usage
    if attempt.forfeited:
        yield Send(Forfeited(attempt.permit.id))
    if attempt.out_of_memory:
        yield Send(OutOfMemory(attempt.permit.id, attempt.out_of_memory))
    if attempt.step is None and attempt.peak_memory > usage.peak_memory:
        usage = replace(usage, peak_memory=attempt.peak_memory)
    yield Send(Swept(attempt.permit.id, step, usage))


def _erase(state: State, cause: Forget | Emptied, now: float) -> Iterator[Effect]:
    state.forgotten[cause.attempt] = now
    yield Erase(cause.attempt, now)
