"""qdel: deletes jobs, or some of their tasks."""

from collections import deque

from spooler.dialects.call import Call
from spooler.dialects.gridengine import flags
from spooler.dialects.gridengine.errors import shown
from spooler.dialects.gridengine.job_rows import range_list
from spooler.dialects.gridengine.selection import BadJobList, Selector, malformed, parse_job_list
from spooler.dialects.gridengine.targets import (
    EVERY_JOB,
    chosen_tasks,
    in_turns,
    not_found,
    targets,
)
from spooler.dialects.options import Option, by_name
from spooler.model.attempt import Failure
from spooler.model.events import Cancel
from spooler.model.job import Job

FLAGS = by_name(
    Option("-f", "", "kill at once, with no warning"),
    Option("-u", "user_list", "all jobs of these users"),
    Option("JOB[.TASKS],...", "", "ids, names or patterns"),
    Option("-t", "task_id_range", "only these tasks of the job before it"),
)


@flags.with_help(FLAGS)
async def qdel(call: Call) -> int:
    force, users, operands = _read(call.arguments)
    if not users and not operands:
        call.out("ERROR! no option argument\n")
        call.err(flags.usage("qdel", FLAGS))
        return 1
    if "*" in users and not call.is_manager:
        call.out(f'denied: "{call.user.name}" must be manager to modify all jobs\n')
        return 1
    try:
        selectors = parse_job_list(operands) or [EVERY_JOB]
        found = [(selector, targets(call, selector, users)) for selector in selectors]
        for selector, jobs in found:
            if not jobs and (error := malformed(selector)):
                raise error
    except BadJobList as error:
        raise flags.failure(f"error: {error}") from None
    if not operands and not found[0][1]:
        call.out(shown(f"There is no job registered for the following users: {','.join(users)}\n"))
        return 1

    failed = False
    for selector, jobs in found:
        if not jobs:
            owners = users or ([] if selector.id else [call.user.name])
            call.out(shown(not_found(selector, owners) + "\n"))
            failed = True
        async for job in in_turns(call, jobs):
            failed |= not _delete(call, job, selector, force)
    return int(failed)


def _read(arguments: list[str]) -> tuple[bool, list[str], list[str]]:
    words, force, users, operands = deque(arguments), False, list[str](), list[str]()
    while words:
        word = words.popleft()
        if word == "-f":
            force = True
        elif word != "-u":
            operands += flags.listed([word]) if word[:1].isdigit() else [word]
        elif words:
            users += flags.listed([words.popleft()])
        else:
            raise flags.failure("-u option must have argument")
    return force, users, operands


def _delete(call: Call, job: Job, selector: Selector, force: bool) -> bool:
    user = call.user.name
    if not call.may_control(job):
        call.out(
            f'{user} - you do not have the necessary privileges to delete the job "{job.id}"\n'
        )
        return False
    tasks = chosen_tasks(call, job, selector)
    if selector.tasks and not tasks:
        first, last, step = selector.tasks
        if first == last:
            call.out(f'job "{job.id}" task "{first}" does not exist\n')
        else:
            call.out(f'job "{job.id}" task id range "{first}-{last}:{step}" comprises no tasks\n')
        return False

    lines = []
    for attempt in call.state.attempts_of(job, tasks):
        what = f"job-array task {job.label(attempt.id.task)}" if job.spec.array else f"job {job.id}"
        if force and call.is_manager:
            lines.append(f"{user} forced the deletion of {what}")
        elif attempt.failure is Failure.CANCELLED:
            lines.append(f"job {job.id} is already in deletion")
        else:
            lines.append(f"{user} has registered the {what} for deletion")
    if waiting := job.waiting & tasks:
        if selector.tasks is None:
            lines.append(f"{user} has deleted job {job.id}")
        elif len(waiting) == 1:
            lines.append(f"{user} has deleted job-array task {job.id}.{waiting.first or 1}")
        else:
            lines.append(
                f"{user} has deleted job-array tasks {range_list(waiting)} of job {job.id}"
            )
    call.apply(Cancel(job.id, tasks if selector.tasks else None, user, force))
    call.out("".join(f"{line}\n" for line in lines))
    return True
