"""Turns the scheduler's decisions into attempts."""

from nodeagent.protocol.attempt import AttemptId
from spooler.core import health, signals, steps, tasks
from spooler.core.effects import Effects, Mail
from spooler.core.notes import note
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Fate, Grant, Stage, Step
from spooler.model.job import Job, Occasion, Placement
from spooler.model.note import Happening
from spooler.schedule.scheduler import Start

FULL_MEMORY = 0.9


def dispatch(state: State) -> Effects:
    master = state.nodes.get(state.site.master)
    if master is None or not master.connected:
        return
    for decision in state.scheduler.decide(state.now):
        if isinstance(decision, Start):
            yield from _start(state, state.jobs[decision.job], decision.grant)
            continue
        for victim in filter(None, map(state.attempt, decision.attempts)):
            why = f"it made room for job {decision.job}"
            yield from signals.end(
                state, victim, Failure.PREEMPTED, why, Fate.RUN_AGAIN, decision.grace
            )


def _start(state: State, job: Job, grant: Grant) -> Effects:
    if not (ready := tasks.next_up(state, job)):  # The clock was set back before its start time.
        tasks.offer(state, job)
        tasks.set_alarm(state, job.id, job.spec.not_before)
        return
    task = ready.first
    queue = state.site.queues.get(grant.queue)
    placement, remark = _placement(state, job, grant)
    on_pilot = any(state.nodes[share.node].pilot for share in grant.shares)
    rerunnable = job.spec.rerunnable
    if rerunnable is None:
        rerunnable = on_pilot or bool(queue and queue.rerunnable and not job.spec.attached_to)
    attempt = Attempt(
        id=AttemptId(job.id, task, job.attempts_made.pop(task, 0) + 1),
        grant=grant,
        placement=placement,
        rerunnable=rerunnable,
        started=state.now,
        steps=_steps(state, job, grant, placement),
        resumes=task in job.interrupted,
        note=remark,
        on_pilot=on_pilot,
    )
    job.interrupted -= {task}
    job.waiting -= job.waiting.one(task)
    job.started = job.started or state.now
    steps.enter(state, job, attempt)
    yield from tasks.progressed(state, job)
    yield from note(state, job, ready.one(task), Happening.STARTED, grant)
    yield from health.on_start(state, job, attempt)
    if Occasion.BEGIN in job.spec.mail_on:
        yield Mail(job, task, Occasion.BEGIN)
    yield from steps.begin(state, attempt)  # Last, since the job ends here if its host is gone.


def _placement(state: State, job: Job, grant: Grant) -> tuple[Placement, str]:
    if not grant.shares or job.spec.lease:
        return Placement.MASTER, ""
    placement = job.spec.placement or state.site.placement
    if placement is Placement.AUTO and (why := _why_master_is_full(state)):
        return Placement.NODE, f"the master was full ({why}), so the script ran on its node"
    return placement, ""


def _why_master_is_full(state: State) -> str:
    master = state.nodes[state.site.master]
    if len(state.hosted.get(master.name, ())) >= state.site.master_scripts:
        return f"master.scripts is {state.site.master_scripts}"
    if 0 < FULL_MEMORY * master.heartbeat.staying_limit < master.heartbeat.staying_memory:
        return f"scripts used over {FULL_MEMORY:.0%} of their memory there"
    return ""


def _steps(state: State, job: Job, grant: Grant, placement: Placement) -> tuple[Step, ...]:
    master = state.site.master
    if job.spec.lease:
        return (Step(Stage.CLAIM, master),)
    host = job.spec.attached_to or (grant.nodes[0] if placement is Placement.NODE else master)
    queue = state.site.queues.get(grant.queue) if grant.shares else None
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
