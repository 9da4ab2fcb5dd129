"""A job's life in the state: it enters, its tasks become ready and end, and it retires."""

import heapq

from msgspec.structs import replace

from spooler.core import dependency, job_rules, lending
from spooler.core.effects import Effects, Mail, RetireJob, SaveJob
from spooler.core.state import State
from spooler.core.task_states import blocked
from spooler.model.job import Job, MailWhen
from spooler.model.task_set import NO_TASKS, TaskSet

TIMELINE_LINES = 30
PART_SECONDS = 10  # Between looks for a part that has become possible.


def enter(state: State, job: Job) -> None:
    state.jobs[job.id] = job
    state.named[job.owner.uid, job.spec.name].add(job.id)
    state.jobs_of[job.owner.uid] += 1
    state.owned.setdefault((job.owner.name, job.group), {})[job.id] = job
    if job.stuck:
        state.stuck.add(job.id)
    for ancestor in job.ancestors:
        state.descendants[ancestor].add(job.id)
    set_alarm(state, job.id, job.spec.not_before)
    if job.spec.job_rules and job.spec.job_rules.periodic and not job.fault:
        state.periodic.add(job.id)


def set_alarm(state: State, job: int, time: float) -> None:
    if time > state.now:
        heapq.heappush(state.alarms, (time, job))


def ready(state: State, job: Job) -> TaskSet:
    """The tasks that are just WAITING. Every start asks, so it leaves out the other states."""
    if job.spec.not_before > state.now:
        return NO_TASKS
    tasks = job.waiting
    for held in job.holds.values():
        tasks -= held
    if tasks and job.errors:
        tasks -= TaskSet.of(job.errors, tasks.step)
    if tasks and (job.unmet or job.stuck):
        tasks -= blocked(state, job)
    return tasks


def next_up(state: State, job: Job) -> TaskSet:
    """The ready tasks that have the job's present needs."""
    if not job.spec.parts:
        return ready(state, job)
    return ready(state, job) & (job.part or job.spec.parts[0].tasks)


def startable(state: State, job: Job) -> int:
    count = len(next_up(state, job))
    if job.spec.max_running:
        count = min(count, max(0, job.spec.max_running - len(state.running.get(job.id, ()))))
    return count


def offer(state: State, job: Job) -> None:
    if job.fault:  # It is held, and the scheduler may be what fails on it.
        return
    if job.spec.parts and (tasks := ready(state, job)) and not _choose_part(state, job, tasks):
        alarm = (state.now // PART_SECONDS + 1) * PART_SECONDS, job.id
        if alarm not in state.alarms:
            heapq.heappush(state.alarms, alarm)
    state.scheduler.offer(job, startable(state, job), len(job.ancestors))


def changed(state: State, job: Job) -> Effects:
    offer(state, job)
    if job.stuck:
        state.stuck.add(job.id)
        if job.spec.cancel_if_stuck:
            state.to_cancel.add(job.id)
        if MailWhen.STUCK in job.spec.mail_on and not job.stuck_mailed:
            job.stuck_mailed = True
            yield Mail(job, job.stuck.first, MailWhen.STUCK)
    yield SaveJob(job)


def add_to_timeline(state: State, job: Job, text: str) -> None:
    job.timeline = (*job.timeline[1 - TIMELINE_LINES :], (state.now, text))


def progressed(state: State, job: Job, ended: TaskSet = NO_TASKS, failed: bool = False) -> Effects:
    """Some of its tasks have started or, if `ended` says so, are over for good."""
    if failed:
        job.failed += len(ended)
    if ended and job.holds:
        job.holds = {hold: rest for hold, held in job.holds.items() if (rest := held - ended)}
    if ended and job.exits:
        job.exits = {task: count for task, count in job.exits.items() if task not in ended}
    if ended and job.last_runs:
        job.last_runs = {task: run for task, run in job.last_runs.items() if task not in ended}
    job_rules.forget_reasons(job, ended)
    if job.waiting or job.id in state.running:
        yield from changed(state, job)
    else:
        yield from _retire(state, job)
    for dependent in dependency.on_progress(state, job, ended, failed):
        yield from changed(state, dependent)


def forget_name(state: State, job: Job) -> None:
    key = job.owner.uid, job.spec.name
    state.named[key].remove(job.id)
    if not state.named[key]:
        del state.named[key]


def _retire(state: State, job: Job) -> Effects:
    job.ended = state.now
    state.scheduler.offer(job, 0, len(job.ancestors))
    dependency.unbind(state, job)
    forget_name(state, job)
    state.jobs_of[job.owner.uid] -= 1
    del state.owned[job.owner.name, job.group][job.id]
    state.stuck.discard(job.id)
    for ancestor in job.ancestors:
        state.descendants[ancestor].remove(job.id)
        if not state.descendants[ancestor]:
            del state.descendants[ancestor]
            lending.on_childless(state, ancestor)
    del state.jobs[job.id]
    yield RetireJob(job)


def _choose_part(state: State, job: Job, ready: TaskSet) -> bool:
    """Gives the job the needs of the first ready part that could run, and says if there is one.

    An array whose tasks ask for different things goes before the scheduler one part at a time.
    """
    for part in job.spec.parts:
        if part.tasks & ready and state.scheduler.could_ever_run(job.owner, job.group, part.needs):
            job.spec = replace(job.spec, needs=part.needs, priority=part.priority)
            job.part = part.tasks
            return True
    return False
