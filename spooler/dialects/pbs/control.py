"""qdel, qhold and qrls."""

from collections.abc import Callable, Iterable

from spooler.dialects.call import Call
from spooler.dialects.options import Given
from spooler.dialects.pbs.ids import UNKNOWN_JOB, Named, live_job, parse_tasks
from spooler.dialects.pbs.words import options_of
from spooler.model.events import Cancel, ClearError, Event, ReleaseHold, SetHold
from spooler.model.job import Hold, Job
from spooler.model.refusal import NotPermitted, Refusal
from spooler.model.task_set import TaskSet

UNAUTHORIZED = 159
_HOLDS = {hold[0]: hold for hold in Hold}

Act = Callable[[int, TaskSet | None, str], Iterable[Event]]


async def qdel(call: Call) -> int:
    options, ids = options_of(call.arguments, "pt:W:")
    if any(letter == "W" and value != "force" for letter, value, _ in options):
        raise Refusal("-W takes only the word force; a job is killed with no delay")
    force = any(option.name in "pW" for option in options)
    if ids in (["all"], ["ALL"]):
        mine = (job for job in call.state.jobs.values() if job.owner.uid == call.user.uid)
        if not (ids := [str(job.id) for job in mine][::-1]):
            return 0
    return _each(call, ids, options, lambda job, tasks, by: [Cancel(job, tasks, by, force)])


async def qhold(call: Call) -> int:
    options, ids = options_of(call.arguments, "h:t:")
    holds = _holds(options)
    return _each(
        call, ids, options, lambda job, tasks, by: [SetHold(job, tasks, by, h) for h in holds]
    )


async def qrls(call: Call) -> int:
    """A task that could not start, as for a missing directory, shows as held, and is freed too."""
    options, ids = options_of(call.arguments, "h:t:")
    holds = _holds(options)

    def release(job: int, tasks: TaskSet | None, by: str) -> list[Event]:
        cleared = [ClearError(job, tasks, by)] if call.state.jobs[job].errors else []
        return [*(ReleaseHold(job, tasks, by, hold) for hold in holds), *cleared]

    return _each(call, ids, options, release)


def _holds(options: list[Given]) -> list[Hold]:
    letters = "".join(value for letter, value, _ in options if letter == "h") or "u"
    if not set(letters) <= _HOLDS.keys():
        raise Refusal(f'"-h {letters}": write some of u, o and s')
    return [_HOLDS[letter] for letter in letters]


def _each(call: Call, ids: list[str], options: list[Given], act: Act) -> int:
    if not ids:
        raise Refusal("no job is named; give one or more ids")
    ranges = [parse_tasks(value) for letter, value, _ in options if letter == "t"]
    found = [live_job(call, text) for text in ids]  # All first: deleting one may delete others.
    status = 0 if all(found) else UNKNOWN_JOB
    for job, tasks in filter(None, found):
        if ranges:
            tasks = Named(job.id, ranges[-1]).among(tasks or job.spec.tasks)
        status = _apply(call, job, act(job.id, tasks, call.user.name)) or status
    return status


def _apply(call: Call, job: Job, events: Iterable[Event]) -> int:
    try:
        for event in events if job.id in call.state.jobs else ():
            call.apply(event)
    except NotPermitted as refusal:
        call.err(f"{call.command}: Unauthorized Request: {refusal}\n")
        return UNAUTHORIZED
    return 0
