"""qmod: suspends, resumes, reruns and repairs jobs; opens, closes and repairs queues."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.gridengine.flags import failure, listed, misuse, parse, with_help
from spooler.dialects.gridengine.instances import Instance, QueueFilter
from spooler.dialects.gridengine.selection import BadJobList, find_jobs, parse_selector
from spooler.dialects.options import Option, by_name
from spooler.model import events
from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

JobAct = Callable[[Call, Job, TaskSet, bool], bool]  # With -f; it says whether it succeeded.
QueueAct = Callable[[Call, Instance, bool], None]

FLAGS = by_name(
    Option("-c", "job_or_queue_list...", "clear the error state"),
    Option("-cj", "job_list...", "clear the error state of jobs"),
    Option("-cq", "queue_list...", "clear the error state of queues"),
    Option("-d", "queue_list...", "start no more jobs in these queues"),
    Option("-e", "queue_list...", "undo -d"),
    Option("-f", "", "rerun even a job that is not rerunnable"),
    Option("-r", "job_or_queue_list...", "end running jobs, and run them again"),
    Option("-rj", "job_list...", "end these jobs, and run them again"),
    Option("-rq", "queue_list...", "end the jobs in these queues, and run them again"),
    Option("-s", "job_or_queue_list...", "suspend"),
    Option("-sj", "job_list...", "suspend jobs"),
    Option("-sq", "queue_list...", "suspend queues, with their jobs"),
    Option("-us", "job_or_queue_list...", "resume"),
    Option("-usj", "job_list...", "resume jobs"),
    Option("-usq", "queue_list...", "resume queues, with their jobs"),
)


class _Operation(NamedTuple):
    on_job: JobAct | None
    on_queue: QueueAct | None


@with_help(FLAGS)
async def qmod(call: Call) -> int:
    flags = list(parse("qmod", FLAGS, call.arguments))
    force = any(flag == "-f" for flag, _ in flags)
    work = [(_ACTS[flag], target) for flag, words in flags for target in listed(words)]
    if not work:
        raise misuse("qmod", FLAGS, "ERROR! no option argument")
    results = [_carry_out(call, act, target, force) for act, target in work]
    return 0 if all(results) else 1


def _carry_out(call: Call, act: _Operation, target: str, force: bool) -> bool:
    if act.on_queue and (instances := QueueFilter(queues=[target]).select(call)):
        for instance in instances:
            if call.is_manager:
                act.on_queue(call, instance, force)
            else:
                _deny(call, f'queue "{instance.name}"')
        return call.is_manager
    if not act.on_job:
        _say(call, f'invalid queue "{target}"')
        return False
    try:
        selector = parse_selector(target)
    except BadJobList as error:
        raise failure(str(error)) from None
    jobs = find_jobs(call.state, selector, None if call.is_manager else call.user.uid)
    results = []
    for job in jobs:
        tasks = call.state.unfinished(job)
        if tasks := selector.among(tasks) if job.spec.array else tasks:
            allowed = call.may_control(job) or _deny(call, f'job "{job.id}"')
            results.append(allowed and act.on_job(call, job, tasks, force))
    if not results:
        _say(call, f'invalid queue or job "{selector.id or target}"')
    return bool(results) and all(results)


def _suspension(suspend: bool) -> JobAct:
    event, word = (events.Suspend, "suspended") if suspend else (events.Resume, "unsuspended")
    forced = "forced suspension of" if suspend else "forced enabling of"

    def act(call: Call, job: Job, tasks: TaskSet, force: bool) -> bool:
        user = call.user.name
        for attempt in _running(call, job, tasks):
            name = _named(job, attempt.id.task)
            if attempt.suspended == suspend and not force:
                _say(call, f"{user} - {name} is already {word}")
            else:
                call.apply(event(job.id, tasks.one(attempt.id.task), user))
                _say(call, f"{user} - {forced if force else word} {name}")
        return True

    return act


def _clear_job(call: Call, job: Job, tasks: TaskSet, force: bool) -> bool:
    in_error = [task for task in sorted(job.errors) if task in tasks]
    if not in_error:
        running = _running(call, job, tasks)
        for attempt in running:
            _say(call, f"{_named(job, attempt.id.task).capitalize()} is not in error state")
        return not running
    call.apply(events.ClearError(job.id, tasks, call.user.name))
    for task in in_error:
        _say(call, f"{call.user.name}@{call.host} cleared error state of {_named(job, task)}")
    return True


def _rerun_job(call: Call, job: Job, tasks: TaskSet, force: bool) -> bool:
    for attempt in _running(call, job, tasks):
        _rerun(call, attempt, force)
    return True


def _rerun_queue(call: Call, instance: Instance, force: bool) -> None:
    for attempt in _attempts_in(call, instance):
        _rerun(call, attempt, force)


def _rerun(call: Call, attempt: Attempt, force: bool) -> None:
    job, task = call.state.jobs[attempt.id.job], attempt.id.task
    name = _named(job, task)
    if job.spec.attached_to:
        _say(call, f"The {name} is interactive, and cannot run again.")
    elif attempt.rerunnable or force:
        call.apply(events.Requeue(job.id, job.spec.tasks.one(task), call.user.name))
        how = "Forced" if force else "Pushed"
        _say(call, f"{how} rescheduling of {name} on host {attempt.host}")
    else:
        _say(call, f"The {name} is running in queue none where jobs are not rerunable.")
        call.hint("add -f to run it again all the same")


def _switch(state: str, holds: Callable[[Instance], bool], **change: bool) -> QueueAct:
    def act(call: Call, instance: Instance, force: bool) -> None:
        if holds(instance):
            _say(
                call, f'Queue instance "{instance.name}" is already in the specified state: {state}'
            )
            return
        call.apply(replace(events.SwitchQueue(instance.queue.name, instance.node.name), **change))
        _say(call, f'{call.user.name}@{call.host} changed state of "{instance.name}" ({state})')

    return act


def _attempts_in(call: Call, instance: Instance) -> Iterator[Attempt]:
    for attempt in call.state.attempts_on(instance.node.name):
        if attempt.grant.queue == instance.queue.name and instance.node.name in attempt.grant.nodes:
            yield attempt


def _running(call: Call, job: Job, tasks: TaskSet) -> list[Attempt]:
    attempts = call.state.attempts_of(job, tasks)
    if not attempts:
        task = f"job-array task {job.id}.{tasks.first or 1}"
        _say(call, f"Modify operation can not be applied on {task} in pending/hold state")
    return attempts


def _named(job: Job, task: int) -> str:
    return f"{'job-array task' if job.spec.array else 'job'} {job.label(task)}"


def _deny(call: Call, what: str) -> bool:
    _say(call, f"{call.user.name} - you have no permission to modify {what}")
    return False


def _say(call: Call, text: str) -> None:
    call.out(f"{printable(text)}\n")


_BOTH = {
    "-c": _Operation(_clear_job, _switch("no error", lambda q: not q.in_error, clear_error=True)),
    "-r": _Operation(_rerun_job, _rerun_queue),
    "-s": _Operation(
        _suspension(True), _switch("suspended", lambda q: q.suspended, suspended=True)
    ),
    "-us": _Operation(
        _suspension(False), _switch("unsuspended", lambda q: not q.suspended, suspended=False)
    ),
}
_ACTS = {
    **_BOTH,
    **{f"{flag}j": _Operation(act.on_job, None) for flag, act in _BOTH.items()},
    **{f"{flag}q": _Operation(None, act.on_queue) for flag, act in _BOTH.items()},
    "-d": _Operation(None, _switch("disabled", lambda q: q.disabled, disabled=True)),
    "-e": _Operation(None, _switch("enabled", lambda q: not q.disabled, disabled=False)),
}
