"""Works out the state of each task. Every listing and every job's own rules start from here.

No state is stored, since an array of a million tasks is kept as a few sets.
"""

from collections.abc import Iterable, Iterator

from spooler.core.read_only import ReadOnlyState
from spooler.model.attempt import Attempt, Failure
from spooler.model.job import Condition, Dependency, Job
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.model.task_state import TaskState

TaskStates = dict[TaskState, TaskSet]  # No set is empty, and no task is in two.


def states(state: ReadOnlyState, job: Job) -> TaskStates:
    """Of all the job's tasks that have not ended."""
    running: dict[TaskState, list[int]] = {}
    for task, attempt in state.running.get(job.id, {}).items():
        running.setdefault(attempt_state(job, attempt), []).append(task)
    found = waiting_states(state, job)
    for each, tasks in running.items():
        found[each] = TaskSet.of(tasks, job.waiting.step)
    return found


def waiting_states(state: ReadOnlyState, job: Job) -> TaskStates:
    """The part of `states` whose cost does not grow with the tasks that run."""
    if not job.waiting:
        return {}
    found = {TaskState.WAITING: job.waiting}
    if job.spec.not_before > state.now:
        found = _mark(found, TaskState.DEFERRED, job.waiting)
    if job.holds:
        found = _mark(found, TaskState.HELD, job.held)
    if job.errors:
        found = _mark(found, TaskState.ERROR, TaskSet.of(job.errors, job.waiting.step))
    if job.unmet or job.stuck:
        found = _mark(found, TaskState.BLOCKED, blocked(state, job))
        found = _mark(found, TaskState.STUCK, job.stuck)
    return found


def attempt_state(job: Job, attempt: Attempt) -> TaskState:
    """The state of one task that runs."""
    found, task = TaskState.RUNNING, attempt.id.task
    if attempt.suspended:
        found |= TaskState.SUSPENDED
    if job.holds and any(task in held for held in job.holds.values()):
        found |= TaskState.HELD
    if attempt.failure is Failure.HELD or (job.hold_reasons and job.hold_reason(task)):
        found |= TaskState.STOPPING
    if attempt.cancelled or attempt.failure is Failure.CANCELLED:
        found |= TaskState.CANCELLED
    return found


def state_of(found: TaskStates, task: int) -> TaskState:
    return next(each for each, tasks in found.items() if task in tasks)


def having(found: TaskStates, flags: TaskState) -> TaskSet:
    """The tasks that have any of these flags."""
    chosen = NO_TASKS
    for each, tasks in found.items():
        if each & flags:
            chosen |= tasks
    return chosen


def _mark(found: TaskStates, flag: TaskState, marked: TaskSet) -> TaskStates:
    split = {}
    for each, tasks in found.items():
        rest = NO_TASKS if tasks == marked else tasks - marked
        if rest:
            split[each] = rest
        if rest != tasks:
            split[each | flag] = tasks - rest if rest else tasks
    return split


def blocked(state: ReadOnlyState, job: Job) -> TaskSet:
    """The waiting tasks that dependencies hold back."""
    tasks = job.stuck & job.waiting if job.stuck else NO_TASKS
    for dependency in job.unmet:
        if not dependency.each_task:
            return job.waiting
        if other := state.jobs.get(dependency.job):
            starts = dependency.condition is Condition.STARTED
            tasks |= job.waiting.overlapping(other.waiting if starts else state.unfinished(other))
    return tasks


def never_met(state: ReadOnlyState, job: Job) -> str:
    """Why some of its tasks can never start as things stand, also through other jobs; or ""."""
    if job.stuck & job.waiting:
        return job.stuck_reason
    for dependency in upstream(state, job.unmet, set()):
        other = state.jobs.get(dependency.job)
        if other and other.stuck & other.waiting:
            return f"it waits for job {other.id}, which never starts: {other.stuck_reason}"
    return ""


def upstream(
    state: ReadOnlyState, start: Iterable[Dependency], seen: set[int]
) -> Iterator[Dependency]:
    """These dependencies, and all that the jobs they name have in turn."""
    frontier = list(start)
    while frontier:
        dependency = frontier.pop()
        yield dependency
        tree = state.descendants.get(dependency.job, ()) if dependency.tree else ()
        for member in (dependency.job, *tree):
            if member in state.jobs and member not in seen:
                seen.add(member)
                frontier.extend(state.jobs[member].unmet)
