"""A job's life in the state: it enters, its tasks become ready and end, and it retires."""

import heapq

from spooler.core import conduct, dependency, lending, parts
from spooler.core.effects import Effects, RetireJob, SaveJob
from spooler.core.state import State
from spooler.model.job import Job
from spooler.model.task_set import NO_TASKS, TaskSet

STORY_LINES = 30
PART_SECONDS = 10  # Between looks for a part that has become possible.


def enter(state: State, job: Job) -> None:
    state.jobs[job.id] = job
    state.named[job.owner.uid, job.spec.name].add(job.id)
    state.jobs_of[job.owner.uid] += 1
    state.owned.setdefault((job.owner.name, job.group), {})[job.id] = job
    if job.doomed:
        state.doomed.add(job.id)
    for ancestor in job.ancestors:
        state.descendants[ancestor].add(job.id)
    set_alarm(state, job.id, job.spec.not_before)
    if job.spec.conduct and job.spec.conduct.periodic:
        state.periodic.add(job.id)


def set_alarm(state: State, job: int, time: float) -> None:
    if time > state.now:
        heapq.heappush(state.alarms, (time, job))


def ready(state: State, job: Job) -> TaskSet:
    """The tasks that wait for nothing but a grant."""
    if job.spec.not_before > state.now:
        return NO_TASKS
    tasks = job.waiting
    for held in job.holds.values():
        tasks -= held
    if tasks and job.errors:
        tasks -= TaskSet.of(job.errors, tasks.step)
    if tasks and (job.unmet or job.doomed):
        tasks -= dependency.blocked(state, job)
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
    if job.spec.parts and (tasks := ready(state, job)) and not parts.choose(state, job, tasks):
        alarm = (state.now // PART_SECONDS + 1) * PART_SECONDS, job.id
        if alarm not in state.alarms:
            heapq.heappush(state.alarms, alarm)
    state.scheduler.offer(job, startable(state, job), len(job.ancestors))


def changed(state: State, job: Job) -> Effects:
    offer(state, job)
    if job.doomed:
        state.doomed.add(job.id)
        if job.spec.cancel_if_stuck:
            state.stuck.add(job.id)
    yield SaveJob(job)


def tell(state: State, job: Job, text: str) -> None:
    job.story = (*job.story[1 - STORY_LINES :], (state.now, text))


def progressed(state: State, job: Job, ended: TaskSet = NO_TASKS, failed: bool = False) -> Effects:
    """Some of its tasks have started or, if `ended` says so, are over for good."""
    if failed:
        job.failed += len(ended)
    if ended and job.holds:
        job.holds = {hold: rest for hold, held in job.holds.items() if (rest := held - ended)}
    if ended and job.exits:
        job.exits = {task: count for task, count in job.exits.items() if task not in ended}
    conduct.forget_reasons(job, ended)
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
    state.doomed.discard(job.id)
    for ancestor in job.ancestors:
        state.descendants[ancestor].remove(job.id)
        if not state.descendants[ancestor]:
            del state.descendants[ancestor]
            lending.on_childless(state, ancestor)
    del state.jobs[job.id]
    yield RetireJob(job)
