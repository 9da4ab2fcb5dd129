"""Which tasks wait for other jobs, and which of them will wait in vain."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from spooler.core.state import State
from spooler.core.task_states import upstream
from spooler.model.events import DependencyHistory
from spooler.model.job import Condition, Dependency, Job, JobSpec
from spooler.model.refusal import Cycle, NoSuchJob, Refusal
from spooler.model.task_set import NO_TASKS, TaskSet

MAX_DEPENDENCIES = 100_000


class Verdict(NamedTuple):
    """With neither field, the dependency is met."""

    still_open: Dependency | None = None  # What remains to be waited for.
    never: str = ""  # Why it can no longer be met.


def check(state: State, job: Job, spec: JobSpec, histories: dict[int, DependencyHistory]) -> None:
    """Refuses dependencies that make no sense for a job, which may be new."""
    if len(spec.dependencies) > MAX_DEPENDENCIES:
        raise Refusal(f"a job waits for {MAX_DEPENDENCIES:,} others at most; use an array")
    # Nothing waits for a new job, except those that wait for a tree that it joins.
    awaited = job.id in state.jobs or any(map(state.dependents.get, job.ancestors))
    seen: set[int] = set()
    for dependency in spec.dependencies:
        if dependency.each_task and (spec.array is None or dependency.tree):
            raise Refusal("a task-by-task dependency joins two arrays; make both jobs arrays")
        if dependency.each_task and spec.any_dependency:
            raise Refusal("a task-by-task dependency cannot be one of several choices; drop those")
        known = dependency.job in state.jobs or dependency.job in histories
        if not known and dependency.condition is not Condition.ENDED:
            raise NoSuchJob(dependency.job)  # It has certainly ended, but nobody remembers how.
        for link in upstream(state, [dependency], seen) if awaited else [dependency]:
            itself = link.job == job.id and job.id in state.jobs
            if itself or (link.tree and link.job in job.ancestors):
                raise Cycle(job.id, dependency.job)


def bind(state: State, job: Job, histories: dict[int, DependencyHistory]) -> None:
    """Works out afresh which of the job's dependencies are still open."""
    unbind(state, job)
    job.stuck, job.stuck_reason = NO_TASKS, ""
    verdicts = []
    for dependency in dict.fromkeys(job.spec.dependencies):
        known = histories.get(dependency.job, DependencyHistory(started=False))
        if dependency.each_task:
            _mark_counterparts_so_far(state, job, dependency, known)
        failed = known.tree_failed if dependency.tree else bool(known.failed)
        if dependency.task is not None:
            failed = dependency.task in known.failed
        verdicts.append(_judge(state, dependency, known.started, failed))
    _conclude(job, verdicts, [])
    index(state, job)


def index(state: State, job: Job) -> None:
    for dependency in job.unmet:
        state.dependents[dependency.job].add(job.id)
        if dependency.each_task or dependency.task is not None:
            state.followed.add(dependency.job)


def unbind(state: State, job: Job) -> None:
    for other in {dependency.job for dependency in job.unmet}:
        _unlink(state, job, other)
    job.unmet = ()


def on_progress(state: State, other: Job, ended: TaskSet, failed: bool) -> Iterator[Job]:
    """A job has started tasks, or ended some. Yields the jobs that this concerns."""
    first_start, first_failure = other.started == state.now, failed and other.failed == len(ended)
    if not (first_start or first_failure or other.ended or other.id in state.followed):
        return  # A large array may have thousands of dependants.
    for root in (other.id, *(other.ancestors if ended else ())):
        for job in [state.jobs[each] for each in sorted(state.dependents.get(root, ()))]:
            before = job.unmet
            mine = [d for d in before if d.job == root and (d.tree or root == other.id)]
            verdicts = []
            for dependency in mine:
                if dependency.each_task:
                    _mark_counterparts(job, dependency, ended, failed)
                started = root != other.id or other.started > 0
                has_failed = other.failed > 0
                if dependency.task is not None:
                    has_failed = failed and dependency.task in ended
                verdicts.append(_judge(state, dependency, started, has_failed))
            changed = [verdict.still_open for verdict in verdicts] != mine
            if changed:
                _conclude(job, verdicts, [d for d in before if d.job != root or d not in mine])
                for done in {d.job for d in before} - {d.job for d in job.unmet}:
                    _unlink(state, job, done)
            if changed or any(dependency.each_task for dependency in mine):
                yield job


def _judge(state: State, dependency: Dependency, started: bool, failed: bool) -> Verdict:
    other, task = state.jobs.get(dependency.job), dependency.task
    live = other is not None or (dependency.tree and dependency.job in state.descendants)
    name = f"job {dependency.job}"
    if task is not None:
        name += f".{task}"
        waits = other is not None and task in other.waiting
        live = waits or task in state.running.get(dependency.job, ())
        started = started and not waits
    if dependency.each_task:
        return Verdict(dependency if live else None)
    match dependency.condition:
        case Condition.STARTED if started:
            return Verdict()
        case Condition.STARTED if not live:
            return Verdict(never=f"{name} was to start first, but was cancelled")
        case Condition.SUCCEEDED if failed:
            return Verdict(never=f"{name} was to succeed first, but failed")
        case Condition.FAILED if failed:
            dependency = replace(dependency, condition=Condition.ENDED)
        case Condition.FAILED if not live:
            return Verdict(never=f"{name} was to fail first, but succeeded")
    return Verdict(dependency if live else None)


def _conclude(job: Job, verdicts: list[Verdict], unjudged: list[Dependency]) -> None:
    job.unmet = (*unjudged, *(each.still_open for each in verdicts if each.still_open))
    never = [each.never for each in verdicts if each.never]
    if job.spec.any_dependency and Verdict() in verdicts:
        job.unmet = ()
    elif never and not (job.spec.any_dependency and job.unmet):
        _mark_stuck(job, job.waiting, never[-1])


def _mark_counterparts_so_far(
    state: State, job: Job, dependency: Dependency, history: DependencyHistory
) -> None:
    other = state.jobs.get(dependency.job)
    ended = other.spec.tasks - state.unfinished(other) if other else job.spec.tasks
    _mark_counterparts(job, dependency, history.failed, failed=True)
    _mark_counterparts(job, dependency, ended - ended.overlapping(history.failed), failed=False)


def _mark_counterparts(job: Job, dependency: Dependency, ended: TaskSet, failed: bool) -> None:
    if dependency.condition is (Condition.SUCCEEDED if failed else Condition.FAILED):
        outcome = "succeed first, but failed" if failed else "fail first, but succeeded"
        why = f"the same task of job {dependency.job} was to {outcome}"
        _mark_stuck(job, job.waiting.overlapping(ended), why)


def _mark_stuck(job: Job, tasks: TaskSet, why: str) -> None:
    if tasks:
        job.stuck |= tasks
        job.stuck_reason = why


def _unlink(state: State, job: Job, other: int) -> None:
    state.dependents[other].discard(job.id)
    if not state.dependents[other]:
        del state.dependents[other]
        state.followed.discard(other)
