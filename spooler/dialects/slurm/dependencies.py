"""Reads --dependency, and says which of a job's dependencies remain."""

from collections.abc import Iterator

from spooler.dialects.call import Call
from spooler.dialects.slurm import ids
from spooler.dialects.slurm.errors import Unsubmittable
from spooler.model.job import Condition, Dependency, Job

MAX_TASKS = 10_000  # Of an array, that are named one by one.
_KINDS = {
    "after": Condition.STARTED,
    "afterok": Condition.SUCCEEDED,
    "afternotok": Condition.FAILED,
    "afterany": Condition.ENDED,
}
_NAMES = {condition: kind for kind, condition in _KINDS.items()}
_KINDS |= {"aftercorr": Condition.SUCCEEDED, "afterburstbuffer": Condition.ENDED}


def problem(cure: str) -> Unsubmittable:
    return Unsubmittable("Job dependency problem", cure=cure)


def read(call: Call, text: str, name: str, altered: Job | None = None) -> tuple[Dependency, ...]:
    """`name` is the job's own. A job that is `altered` is a singleton after older ones alone."""
    if "?" in text and ("," in text or "singleton" in text):
        raise problem('"?" cannot be mixed with "," or with singleton; use one of them')
    found: list[Dependency] = []
    for part in filter(None, text.replace("?", ",").split(",") if text != "0" else ()):
        kind, *jobs = (f"afterany:{part}" if part[0].isdigit() else part).lower().split(":")
        if kind == "singleton" and not jobs:
            namesakes = call.state.named.get(
                ((altered.owner if altered else call.user).uid, name), ()
            )
            found += [Dependency(n) for n in sorted(namesakes) if not altered or n < altered.id]
        elif kind in _KINDS and any(jobs):
            found += [each for job in filter(None, jobs) for each in _on(call, kind, job)]
        else:
            raise problem(f'"{part}": write singleton, or KIND:ID with one of {", ".join(_KINDS)}')
    return tuple(found)


def _on(call: Call, kind: str, text: str) -> Iterator[Dependency]:
    try:
        target = ids.find(call, text)
    except ValueError:
        cure = "a delay is not supported; use --begin" if "+" in text else "write a job's id"
        raise problem(f'"{kind}:{text}": {cure}') from None
    if target is None or target.step:
        raise problem(f"there is no job {text}; `sacct -X` lists yours")
    if target.tasks is None:
        each_task = kind == "aftercorr" and target.job.spec.array is not None
        yield Dependency(target.job.id, _KINDS[kind], each_task)
    elif len(target.tasks) > MAX_TASKS:
        raise problem(f"name up to {MAX_TASKS:,} tasks, or the whole array")
    else:
        yield from (Dependency(target.job.id, _KINDS[kind], task=task) for task in target.tasks)


def remaining(call: Call, job: Job) -> str:
    unmet = {(each.job, each.task) for each in job.unmet}
    words = []
    for each in job.spec.dependencies if unmet or job.stuck else ():
        if (each.job, each.task) in unmet:
            words.append(f"{_written(call, each)}(unfulfilled)")
        elif job.stuck and _has_failed(call, each):
            words.append(f"{_written(call, each)}(failed)")
    return ("?" if job.spec.any_dependency else ",").join(words) or "(null)"


def _job_of(call: Call, dependency: Dependency) -> Job | None:
    return call.state.jobs.get(dependency.job) or call.history.job(dependency.job)


def _written(call: Call, dependency: Dependency) -> str:
    other = _job_of(call, dependency)
    tasks = "_*" if other and other.spec.array else ""
    kind = "aftercorr" if dependency.each_task else _NAMES[dependency.condition]
    return f"{kind}:{dependency.job}{tasks if dependency.task is None else f'_{dependency.task}'}"


def _has_failed(call: Call, dependency: Dependency) -> bool:
    if not (other := _job_of(call, dependency)):
        return False
    return {
        Condition.STARTED: not other.started,
        Condition.SUCCEEDED: other.failed > 0,
        Condition.FAILED: other.failed == 0,
    }.get(dependency.condition, False)
