"""An attempt's way through its steps: prep scripts, the job, the sweep, and clean-up scripts."""

from signal import SIGKILL, SIGSTOP, SIGTERM

from nodeagent.protocol.attempt import Elastic, Ending, Fault, Permit, Share
from nodeagent.protocol.messages import Admit, Forget, LeftRunning, Signal, StepEnded, Sweep, Swept
from spooler.core import elastic, health, job_rules, node_scripts, outcome, records, scratch, tasks
from spooler.core.effects import (
    DropAttempt,
    Effects,
    Mail,
    SaveAttempt,
    SaveJob,
    SaveRecord,
    Send,
    StartStep,
)
from spooler.core.records import log_event
from spooler.core.state import State
from spooler.model.attempt import (
    Attempt,
    Disposition,
    Failure,
    KeptScratch,
    Leftovers,
    Stage,
    Step,
    StepEnd,
)
from spooler.model.job import Job, MailWhen, Placement
from spooler.model.user_log import LogEventKind

# A site that ends a pilot may hit its jobs before its agent. So the Sweep after a failure there is
# held for this long, and if the pilot goes meanwhile, it takes the blame.
DELAY_AFTER_KILL, DELAY_AFTER_STATUS = 1, 0.2


def enter(state: State, job: Job, attempt: Attempt) -> None:
    state.running.setdefault(job.id, {})[attempt.id.task] = attempt
    for host in _hosts(attempt):
        state.hosted[host].add(attempt.id)
    if Step(Stage.JOB, state.site.master) in attempt.steps:
        state.scripts.add(attempt.id)
    if attempt.preparing:
        state.preparing.add(attempt.id)
    state.scheduler.occupy(job, attempt)
    if attempt.elastic:
        elastic.enter(state, job, attempt)


def permit(state: State, attempt: Attempt) -> Permit:
    job = state.jobs[attempt.id.job]
    shares, terms = attempt.grant.shares, None
    if attempt.elastic and not attempt.elastic.closed:
        shares = tuple(Share(node, ()) for node in attempt.elastic.visited)
        terms = Elastic(attempt.elastic.slots, elastic.default_need(job))
    outermost = job  # A `bpspool run` inside a job has the files of that job.
    while outermost.spec.attached_to and outermost.parent in state.jobs:
        outermost = state.jobs[outermost.parent]
    hosts = job.spec.attached_to, "" if outermost.parent else outermost.spec.attached_to
    client_host, files_host = ("" if host == state.site.master else host for host in hosts)
    return Permit(
        *(attempt.id, job.owner, shares, attempt.rerunnable),
        client_host=client_host,
        files_host=files_host,
        elastic=terms,
        memory_warning=job.spec.needs_of(attempt.id.task).memory_warning,
    )


def begin(state: State, attempt: Attempt) -> Effects:
    """Starts the current step, or leaves that to its host's next Hello."""
    if attempt.current.stage is Stage.CLAIM:
        renew(state, attempt)
        yield SaveAttempt(attempt)
        return
    host = state.nodes.get(attempt.current.host)
    if host is None or not (host.up or host.name == state.site.master):
        yield from lose(state, attempt)
        return
    if host.connected and host.hello:
        attempt.epoch = host.hello.epoch
        if host.name != state.site.master:
            yield Send(state.site.master, Admit(permit(state, attempt)))
        yield StartStep(attempt.id, attempt.step)
        if attempt.suspended and attempt.current.stage is Stage.JOB:
            yield Send(host.name, Signal(attempt.id, attempt.step, SIGSTOP))
    yield SaveAttempt(attempt)


def after_prologs(state: State, attempt: Attempt) -> Effects:
    """Those of all its nodes have passed, or the attempt has failed meanwhile."""
    if attempt.failure:
        yield from _conclude(state, attempt)
        return
    attempt.awaits_prologs = False
    state.demands_due.update([attempt.id] if attempt.elastic else ())
    yield SaveJob(state.jobs[attempt.id.job])  # The client of an attached job watches it.
    yield from begin(state, attempt)


def renew(state: State, claim: Attempt) -> None:
    claim.signal_at = state.now + state.jobs[claim.id.job].spec.lease
    if claim.grant.run_time:
        claim.signal_at = min(claim.signal_at, claim.started + claim.grant.run_time)
    tasks.set_alarm(state, claim.id.job, max(claim.signal_at, state.now + 0.001))


def on_step_ended(state: State, node: str, report: StepEnded) -> Effects:
    attempt = state.attempt(report.attempt)
    if attempt is None:
        yield Send(node, Forget(report.attempt))
    elif (attempt.step, attempt.current.host) == (report.step, node) and not attempt.sweeping:
        attempt.usage += report.usage
        attempt.peak_programs = max(attempt.peak_programs, report.peak_programs)
        attempt.exports += report.exports + b"\n" if report.exports else b""
        if attempt.current.stage is Stage.JOB:
            attempt.killed = _true_names(attempt, report.killed)
        if report.kept:
            attempt.kept = KeptScratch(report.kept, node)
        if report.ending.fault is Fault.LOST and _has_rebooted(state, attempt):
            yield from lose(state, attempt, f"{node} was restarted")
        else:
            yield from ended(state, attempt, report.ending)


def on_left_running(state: State, node: str, report: LeftRunning) -> Effects:
    attempt = state.attempt(report.attempt)
    if not attempt or attempt.leftovers or attempt.sweeping:
        return
    if (attempt.step, attempt.current.host) == (report.step, node):
        attempt.leftovers = Leftovers(
            _true_names(attempt, report.programs), report.ending, state.now
        )
        yield SaveAttempt(attempt)
        yield SaveJob(state.jobs[attempt.id.job])  # That client watches the job.


def _true_names(attempt: Attempt, names: tuple[str, ...]) -> tuple[str, ...]:
    """Where the whole script has moved, its warden sees only the script's own ghost."""
    has_moved = attempt.placement is Placement.NODE and attempt.host != attempt.current.host
    return (f"programs on {attempt.host}",) if names and has_moved else names


def on_swept(state: State, node: str, report: Swept) -> Effects:
    attempt = state.attempt(report.attempt)
    if (
        attempt
        and attempt.step == report.step
        and node in attempt.sweeping
        and not attempt.in_epilog
    ):
        attempt.moved_usage[node] = report.usage
        attempt.lost -= {node}
        yield from swept(state, attempt, node)


def lose(state: State, attempt: Attempt, why: str = "") -> Effects:
    """Nobody will ever report the current step."""
    host = attempt.current.host
    if attempt.epoch and not attempt.kept:
        attempt.kept = KeptScratch(b"", host, unreported=attempt.id)
    if attempt.epoch and not _is_up(state, host):
        attempt.lost |= {host}
    yield from ended(state, attempt, Ending(fault=Fault.LOST, detail=why or f"{host} was lost"))


def lose_to_restore(state: State, attempt: Attempt) -> Effects:
    """It went on after the backup was taken. Its agents would not run its steps a second time."""
    if not attempt.failure and (attempt.ending is None or state.jobs[attempt.id.job].spec.staged):
        again = attempt.rerunnable or outcome.is_unstarted(attempt)
        why = "the spooler was restored from a backup, which does not say how this run ended"
        outcome.fail(
            attempt, Failure.NODE_LOST, why, Disposition.RUN_AGAIN if again else Disposition.END
        )
    attempt.peak_programs = attempt.peak_programs or 1  # Programs may have moved unreported.
    yield from _conclude(state, attempt)


def ended(state: State, attempt: Attempt, ending: Ending) -> Effects:
    unfinished_clean_up = ending.fault is Fault.LOST and attempt.current.stage.cleans_up
    if unfinished_clean_up and _has_rebooted(state, attempt):
        # It comes again as a step of its own, since an agent never starts one number twice.
        attempt.steps = (*attempt.steps[: attempt.step + 1], *attempt.steps[attempt.step :])
        yield from _advance(state, attempt)
        return
    yield from outcome.judge(state, attempt, ending)
    attempt.signal_at = 0
    if len(attempt.steps) > 1:
        attempt.step_ends += (StepEnd(attempt.current, ending, state.now),)
    if ending.fault is Fault.LOST:
        attempt.peak_programs = attempt.peak_programs or 1  # Programs may have moved unreported.
    sweeps = attempt.current.stage is Stage.JOB or _next_step(attempt) is None
    if sweeps:
        elastic.close(state, attempt)
    sweep_delay = _sweep_delay(attempt, ending)
    if sweeps and (attempt.peak_programs or sweep_delay):
        hosts = set(attempt.grant.nodes)
        if ending.fault is Fault.LOST:
            hosts.add(attempt.current.host)  # Its Run may have crossed the Hello that lacked it.
        attempt.sweeping = frozenset(host for host in hosts if _is_up(state, host))
    if attempt.sweeping:
        yield SaveAttempt(attempt)
        for node in sorted(attempt.sweeping):
            yield Send(node, Sweep(attempt.id, attempt.step, sweep_delay))
    else:
        yield from _advance(state, attempt)


def _sweep_delay(attempt: Attempt, ending: Ending) -> float:
    ran_there = attempt.peak_programs or attempt.current.host in attempt.grant.nodes
    if not (attempt.on_pilot and ran_there) or attempt.failure or ending == Ending():
        return 0
    killed = (ending.signal or ending.status - 128) in (SIGTERM, SIGKILL)
    return DELAY_AFTER_KILL if killed else DELAY_AFTER_STATUS


def swept(state: State, attempt: Attempt, node: str) -> Effects:
    attempt.sweeping -= {node}
    if attempt.sweeping:
        yield SaveAttempt(attempt)
    else:
        yield from _advance(state, attempt)


def _has_rebooted(state: State, attempt: Attempt) -> bool:
    hello = state.nodes[attempt.current.host].hello
    return hello is not None and hello.epoch != attempt.epoch


def _next_step(attempt: Attempt) -> int | None:
    """After a failure only clean-up is left, and only for what was reached."""
    if attempt.awaits_prologs or attempt.in_epilog:
        return None
    for index in range(attempt.step + 1, len(attempt.steps)):
        stage = attempt.steps[index].stage
        unreached = stage is Stage.PE_STOP and attempt.current.stage is Stage.PROLOG
        if attempt.failure is None or (stage.cleans_up and not unreached):
            return index
    return None


def _advance(state: State, attempt: Attempt) -> Effects:
    following = _next_step(attempt)
    if following is None:
        yield from _conclude(state, attempt)
    else:
        attempt.step, attempt.epoch = following, ""
        yield from begin(state, attempt)


def _conclude(state: State, attempt: Attempt) -> Effects:
    job, task = state.jobs[attempt.id.job], attempt.id.task
    elastic.close(state, attempt)
    yield from node_scripts.send_epilogs(state, attempt)
    if attempt.sweeping:
        return
    reason = job_rules.judge(state, job, attempt)
    outcome.settle_disposition(job, attempt)
    record = scratch.with_kept(state, job, attempt, records.of_attempt(job, attempt, state.now))
    _leave(state, job, attempt)
    yield DropAttempt(attempt.id)
    yield SaveRecord(record)
    yield from log_event(
        state, job, record.tasks, LogEventKind.ACCOUNTED, attempt.grant, record=record
    )
    touched = _hosts(attempt) if attempt.peak_programs else {step.host for step in attempt.steps}
    for host in sorted(touched | {state.site.master}):
        yield from scratch.forget(state, job, attempt, record, host)
    yield from health.watch_node(state, job, attempt, record)

    if attempt.disposition is Disposition.END:
        yield from tasks.progressed(state, job, record.tasks, failed=not record.succeeded)
    else:
        job.waiting |= record.tasks
        job.attempts_made[task] = attempt.id.ordinal
        if attempt.failure in (Failure.NODE_LOST, Failure.PREEMPTED, Failure.HOST):
            job.interrupted |= {task}
        if attempt.disposition is Disposition.AWAIT_REPAIR:
            job.errors[task] = attempt.detail
            if reason:
                yield from job_rules.hold_for(state, job, reason)
        job_rules.note_run(state, job, attempt, record)
        yield from tasks.progressed(state, job)
    if job.spec.mail_on:
        is_due = job.ended or not job.spec.mail_once
        failed = job.failed if job.spec.mail_once else not record.succeeded
        matching = {
            MailWhen.REQUEUE: attempt.disposition is Disposition.RUN_AGAIN,
            MailWhen.TIME_LIMIT: attempt.failure is Failure.TIMEOUT,
            MailWhen.ABORT: is_due and attempt.failure,
            MailWhen.FAIL: is_due and failed,
            MailWhen.END: is_due,
        }
        if wanted := [when for when in matching if matching[when] and when in job.spec.mail_on]:
            yield Mail(job, task, wanted[0], record)


def _leave(state: State, job: Job, attempt: Attempt) -> None:
    del state.running[job.id][attempt.id.task]
    if not state.running[job.id]:
        del state.running[job.id]
    for host in _hosts(attempt):
        state.hosted[host].remove(attempt.id)
        if attempt.on_pilot and host in state.nodes:
            state.last_busy[host] = state.now
    state.scripts.discard(attempt.id)
    state.preparing.discard(attempt.id)
    state.lenders.pop(attempt.id, None)
    if attempt.elastic:
        elastic.leave(state, attempt)
    state.scheduler.release(job, attempt, state.now)


def _is_up(state: State, host: str) -> bool:
    return host in state.nodes and state.nodes[host].up


def _hosts(attempt: Attempt) -> set[str]:
    return {*attempt.grant.nodes, *(step.host for step in attempt.steps)}
