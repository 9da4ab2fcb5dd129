"""Ending, suspending and resuming a running attempt, with a warning first where one is due."""

from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU

from nodeagent.protocol.attempt import AttemptId, Ending
from nodeagent.protocol.messages import Signal
from spooler.core import outcome, steps, tasks
from spooler.core.effects import Effects, Mail, SaveAttempt, Send
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure, Stage
from spooler.model.job import JobSpec, MailWhen


def notice(state: State, attempt: Attempt) -> float:
    """The seconds of warning that the job has asked for."""
    spec = state.jobs[attempt.id.job].spec
    if spec.job_rules:
        return spec.job_rules.grace
    queue = state.site.queues.get(attempt.grant.queue)
    return queue.notify_time if queue and spec.notify else spec.kill_wait


def end(
    state: State,
    attempt: Attempt,
    failure: Failure,
    why: str,
    disposition: Disposition,
    grace: float = 0,
) -> Effects:
    """Kills the step after `grace` seconds. Clean-up still runs, and is never cut short."""
    if attempt.current.stage is Stage.CLAIM:
        outcome.fail(attempt, failure, why, Disposition.END)
        yield from steps.ended(state, attempt, Ending())
        return
    if failure is Failure.CANCELLED:
        attempt.cancelled = why
    if not _can_be_signalled(attempt):
        yield SaveAttempt(attempt)
        return
    dying = attempt.failure is not None
    if not dying or failure is Failure.CANCELLED:
        outcome.fail(attempt, failure, why, disposition)
    if not grace or attempt.current.stage is not Stage.JOB:
        attempt.signal_at = 0
        yield _to_step(attempt, SIGKILL)
    elif not dying:
        yield from resume(state, attempt)
        yield from _warn(state, attempt, _warning(state.jobs[attempt.id.job].spec, failure), grace)
    yield SaveAttempt(attempt)


def suspend(state: State, attempt: Attempt) -> Effects:
    if attempt.suspended or attempt.failure or not _can_be_signalled(attempt):
        return
    attempt.suspended = attempt.was_suspended = True
    state.demands_due.add(attempt.id)
    job = state.jobs[attempt.id.job]
    if job.spec.notify and attempt.current.stage is Stage.JOB and (grace := notice(state, attempt)):
        yield from _warn(state, attempt, SIGUSR1, grace)
    yield from enforce(attempt)
    yield SaveAttempt(attempt)
    if MailWhen.SUSPEND in job.spec.mail_on:
        yield Mail(job, attempt.id.task, MailWhen.SUSPEND)


def resume(state: State, attempt: Attempt) -> Effects:
    if attempt.suspended:
        attempt.suspended, attempt.signal_at = False, 0
        state.demands_due.add(attempt.id)
        yield from _everywhere(attempt, SIGCONT)
        yield SaveAttempt(attempt)


def on_alarm(state: State, attempt: Attempt) -> Effects:
    if not 0 < attempt.signal_at <= state.now:
        return
    if attempt.current.stage is Stage.CLAIM:
        yield from end(state, attempt, Failure.TIMEOUT, "its lease ran out", Disposition.END)
    else:
        attempt.signal_at = 0
        yield from enforce(attempt)
        yield SaveAttempt(attempt)


def enforce(attempt: Attempt) -> Effects:
    """Sends the kill or the stop that is due, if any. It is safe to repeat."""
    if attempt.signal_at or not _can_be_signalled(attempt):
        return
    if attempt.failure:
        yield _to_step(attempt, SIGKILL)
    elif attempt.suspended and attempt.current.stage is Stage.JOB:
        yield from _everywhere(attempt, SIGSTOP)


def _can_be_signalled(attempt: Attempt) -> bool:
    stage = attempt.current.stage
    return not (attempt.sweeping or stage.cleans_up or stage is Stage.CLAIM)


def _warning(spec: JobSpec, failure: Failure) -> int:
    if spec.job_rules:
        cancelled = failure is Failure.CANCELLED
        return spec.job_rules.cancel_signal if cancelled else spec.job_rules.hold_signal
    return SIGUSR2 if spec.notify else SIGTERM


def _warn(state: State, attempt: Attempt, signal: int, grace: float) -> Effects:
    attempt.signal_at = state.now + grace
    tasks.set_alarm(state, attempt.id.job, attempt.signal_at)
    yield _to_step(attempt, signal)


def on_soft_limit(state: State, node: str, which: AttemptId) -> Effects:
    attempt = state.attempt(which)
    if attempt and which in state.hosted.get(node, ()) and attempt.current.stage is Stage.JOB:
        yield _to_step(attempt, SIGXCPU)


def _to_step(attempt: Attempt, signal: int) -> Send:
    return Send(attempt.current.host, Signal(attempt.id, attempt.step, signal))


def _everywhere(attempt: Attempt, signal: int) -> Effects:
    for host in dict.fromkeys((attempt.current.host, *attempt.grant.nodes)):
        yield Send(host, Signal(attempt.id, attempt.step, signal))
