"""Which tasks wait for other jobs, and which of them will wait in vain."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spooler.core.state import State
from spooler.model.events import Past
from spooler.model.job import Condition, Dependency, Job, JobSpec
from spooler.model.refusal import Cycle, NoSuchJob, Refusal
from spooler.model.task_set import NO_TASKS, TaskSet

MAX_DEPENDENCIES = 100_000


def blocked(state: State, job: Job) -> TaskSet:
    """The waiting tasks that dependencies hold back."""
    tasks = job.doomed & job.waiting if job.doomed else NO_TASKS
    for dependency in job.unmet:
        if not dependency.each_task:
            return job.waiting
        if other := state.jobs.get(dependency.job):
            starts = dependency.condition is Condition.STARTED
            tasks |= job.waiting.overlapping(other.waiting if starts else state.unfinished(other))
    return tasks


def never_met(state: State, job: Job) -> str:
    """Why some of its tasks can never start as things stand, also through other jobs; or ""."""
    if job.doomed & job.waiting:
        return job.doom
    for dependency in _upstream(state, job.unmet, set()):
        other = state.jobs.get(dependency.job)
        if other and other.doomed & other.waiting:
            return f"it waits for job {other.id}, which never starts: {other.doom}"
    return ""


def check(state: State, job: Job, spec: JobSpec, past: dict[int, Past]) -> None:
    """Refuses dependencies that make no sense for a job, which may be new."""
    if len(spec.dependencies) > MAX_DEPENDENCIES:
        raise Refusal(f"a job waits for {MAX_DEPENDENCIES:,} others at most; use an array")
    # Nothing waits for a new job, except those that wait for a tree that it joins.
    awaited = job.id in state.jobs or any(map(state.dependents.get, job.ancestors))
    seen: set[int] = set()
    for dependency in spec.dependencies:
        if dependency.each_task and (spec.array is None or dependency.tree):
            raise Refusal("a task-by-task dependency joins two arrays; make both jobs arrays")
        known = dependency.job in state.jobs or dependency.job in past
        if not known and dependency.condition is not Condition.ENDED:
            raise NoSuchJob(dependency.job)  # It has certainly ended, but nobody remembers how.
        for link in _upstream(state, [dependency], seen) if awaited else [dependency]:
            itself = link.job == job.id and job.id in state.jobs
            if itself or (link.tree and link.job in job.ancestors):
                raise Cycle(job.id, dependency.job)


def bind(state: State, job: Job, past: dict[int, Past]) -> None:
    """Works out afresh which of the job's dependencies are still open."""
    unbind(state, job)
    job.doomed, job.doom = NO_TASKS, ""
    unmet = []
    for dependency in dict.fromkeys(job.spec.dependencies):
        known = past.get(dependency.job, Past(started=False))
        if dependency.each_task:
            _doom_counterparts_so_far(state, job, dependency, known)
        failed = known.tree_failed if dependency.tree else bool(known.failed)
        if still_open := _judge(state, job, dependency, known.started, failed):
            unmet.append(still_open)
    job.unmet = tuple(unmet)
    index(state, job)


def index(state: State, job: Job) -> None:
    for dependency in job.unmet:
        state.dependents[dependency.job].add(job.id)
        if dependency.each_task:
            state.followed.add(dependency.job)


def unbind(state: State, job: Job) -> None:
    for other in {dependency.job for dependency in job.unmet}:
        _unlink(state, job, other)
    job.unmet = ()


def on_progress(state: State, other: Job, ended: TaskSet, failed: bool) -> Iterator[Job]:
    """Takes note that a job has started tasks, or ended some. Yields the jobs that it concerns."""
    first_start, first_failure = other.started == state.now, failed and other.failed == len(ended)
    if not (first_start or first_failure or other.ended or other.id in state.followed):
        return  # A large array may have thousands of dependants.
    for root in (other.id, *(other.ancestors if ended else ())):
        for job in [state.jobs[each] for each in sorted(state.dependents.get(root, ()))]:
            before = job.unmet
            mine = [d for d in before if d.job == root and (d.tree or root == other.id)]
            kept = []
            for dependency in mine:
                if dependency.each_task:
                    _doom_counterparts(job, dependency, ended, failed)
                started = root != other.id or other.started > 0
                if still_open := _judge(state, job, dependency, started, other.failed > 0):
                    kept.append(still_open)
            if kept != mine:
                job.unmet = (*(d for d in before if d.job != root or d not in mine), *kept)
                if not any(dependency.job == root for dependency in job.unmet):
                    _unlink(state, job, root)
            if kept != mine or any(dependency.each_task for dependency in mine):
                yield job


def _judge(
    state: State, job: Job, dependency: Dependency, started: bool, failed: bool
) -> Dependency | None:
    """What remains to be waited for. Dooms the job if the dependency can no longer be met."""
    other = dependency.job
    live = other in state.jobs or (dependency.tree and other in state.descendants)
    if dependency.each_task:
        return dependency if live else None
    match dependency.condition:
        case Condition.STARTED if started:
            return None
        case Condition.STARTED if not live:
            _doom(job, job.waiting, f"job {other} was to start first, but was cancelled")
        case Condition.SUCCEEDED if failed:
            _doom(job, job.waiting, f"job {other} was to succeed first, but failed")
            return None
        case Condition.FAILED if failed:
            dependency = replace(dependency, condition=Condition.ENDED)
        case Condition.FAILED if not live:
            _doom(job, job.waiting, f"job {other} was to fail first, but succeeded")
    return dependency if live else None


def _doom_counterparts_so_far(state: State, job: Job, dependency: Dependency, past: Past) -> None:
    other = state.jobs.get(dependency.job)
    ended = other.spec.tasks - state.unfinished(other) if other else job.spec.tasks
    _doom_counterparts(job, dependency, past.failed, failed=True)
    _doom_counterparts(job, dependency, ended - ended.overlapping(past.failed), failed=False)


def _doom_counterparts(job: Job, dependency: Dependency, ended: TaskSet, failed: bool) -> None:
    if dependency.condition is (Condition.SUCCEEDED if failed else Condition.FAILED):
        outcome = "succeed first, but failed" if failed else "fail first, but succeeded"
        why = f"the same task of job {dependency.job} was to {outcome}"
        _doom(job, job.waiting.overlapping(ended), why)


def _doom(job: Job, tasks: TaskSet, why: str) -> None:
    if tasks:
        job.doomed |= tasks
        job.doom = why


def _unlink(state: State, job: Job, other: int) -> None:
    state.dependents[other].discard(job.id)
    if not state.dependents[other]:
        del state.dependents[other]
        state.followed.discard(other)


def _upstream(state: State, start: Iterable[Dependency], seen: set[int]) -> Iterator[Dependency]:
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
