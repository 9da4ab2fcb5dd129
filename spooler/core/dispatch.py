"""Turns the scheduler's decisions into attempts."""

from nodeagent.protocol import wire
from nodeagent.protocol.attempt import NUMBERS_PER_GENERATION, AttemptId
from spooler.core import (
    elastic,
    health,
    master_load,
    node_scripts,
    signals,
    steps,
    tasks,
    time_limits,
)
from spooler.core.effects import Effects, Mail
from spooler.core.records import log_event
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure, Grant, Stage, Step
from spooler.model.job import Job, MailWhen, Placement
from spooler.model.site import Queue
from spooler.model.user_log import LogEventKind
from spooler.schedule.hosts import queue_on
from spooler.schedule.scheduling_pass import StartProgram, StartTask


def dispatch(state: State) -> Effects:
    master = state.nodes.get(state.site.master)
    if master is None or not master.connected:
        return
    state.scheduler.admit_to_master(master_load.admission(state))
    elastic.before_pass(state)
    for decision in state.scheduler.decide(state.now):
        if isinstance(decision, StartProgram):
            elastic.start_program(state, decision.attempt, decision.need, decision.grant)
            continue
        if isinstance(decision, StartTask):
            yield from _start(state, state.jobs[decision.job], decision.grant)
            state.scheduler.admit_to_master(master_load.admission(state))
            continue
        for victim in filter(None, map(state.attempt, decision.attempts)):
            why = f"it made room for job {decision.job}"
            yield from signals.end(
                state, victim, Failure.PREEMPTED, why, Disposition.RUN_AGAIN, decision.grace
            )

    yield from elastic.after_pass(state)


def _start(state: State, job: Job, grant: Grant) -> Effects:
    if not (ready := tasks.next_up(state, job)):  # The clock was set back before its start time.
        tasks.offer(state, job)
        tasks.set_alarm(state, job.id, job.spec.not_before)
        return
    task = ready.first
    queue = _queue_of(state, grant)
    placement = _placement(state, job, grant)
    rerunnable = job.spec.rerunnable
    if rerunnable is None:
        rerunnable = bool(queue and queue.rerunnable and not job.spec.attached_to)
    ordinal = job.attempts_made.pop(task, 0) + 1
    attempt = Attempt(
        id=AttemptId(job.id, task, state.generation * NUMBERS_PER_GENERATION + ordinal),
        grant=grant,
        placement=placement,
        rerunnable=rerunnable,
        started=state.now,
        steps=_steps(state, job, grant, placement),
        protocol=wire.VERSION,
        resumes=task in job.interrupted,
        on_pilot=any(state.nodes[share.node].pilot for share in grant.shares),
    )
    if elastic.becomes_elastic(state, job, grant, placement):
        elastic.open_attempt(state, job, attempt)
    job.interrupted -= {task}
    job.waiting -= job.waiting.one(task)
    mails = MailWhen.BEGIN in job.spec.mail_on and not (job.spec.mail_once and job.started)
    job.started = job.started or state.now
    steps.enter(state, job, attempt)
    time_limits.watch(state, job, attempt)
    yield from tasks.progressed(state, job)
    yield from log_event(state, job, ready.one(task), LogEventKind.STARTED, grant)
    yield from health.on_start(state, job, attempt)
    if mails:
        yield Mail(job, task, MailWhen.BEGIN)
    yield from node_scripts.send_prologs(state, attempt)
    attempt.awaits_prologs = bool(attempt.preparing)
    if not attempt.awaits_prologs:
        yield from steps.begin(state, attempt)  # Last, since the job ends here if its host is gone.


def _queue_of(state: State, grant: Grant) -> Queue | None:
    """As it is on the grant's first node."""
    queue = state.site.queues.get(grant.queue)
    return queue_on(queue, grant.shares[0].node, state.site) if queue and grant.shares else queue


def _placement(state: State, job: Job, grant: Grant) -> Placement:
    if job.spec.elastic:
        return Placement.AUTO
    if not grant.shares or job.spec.lease:
        return Placement.MASTER
    return job.spec.placement or state.site.placement


def _steps(state: State, job: Job, grant: Grant, placement: Placement) -> tuple[Step, ...]:
    master = state.site.master
    if job.spec.lease:
        return (Step(Stage.CLAIM, master),)
    host = job.spec.attached_to or (grant.nodes[0] if placement is Placement.NODE else master)
    queue = _queue_of(state, grant) if grant.shares or job.spec.elastic else None
    environment = state.site.environments.get(grant.environment)
    own = (Stage.FETCH, Stage.JOB, Stage.DELIVER) if job.spec.staged else (Stage.JOB,)
    planned = (
        Step(Stage.PROLOG, master, queue.prolog if queue else ""),
        Step(Stage.PE_START, master, environment.start if environment else ""),
        *(Step(stage, host) for stage in own),
        Step(Stage.PE_STOP, master, environment.stop if environment else ""),
        Step(Stage.EPILOG, master, queue.epilog if queue else ""),
    )
    return tuple(step for step in planned if step.command or step.stage in own)
