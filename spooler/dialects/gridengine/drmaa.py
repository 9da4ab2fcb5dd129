"""Answers libdrmaa.so (`spooler/native/drmaa/`), which runs the client as `bpspool-drmaa`.

A request comes on standard input, so that no value shows in `ps`. It is a verb and its arguments,
each with a NUL after it. An answer has the same form: DRMAA's error code, then the results or the
cause, and last an empty text.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from enum import IntEnum

from nodeagent.protocol.text import printable
from spooler.core import task_states
from spooler.dialects.call import Call
from spooler.dialects.gridengine import drmaa_template, options, submission
from spooler.dialects.gridengine.drmaa_template import BadAttribute
from spooler.dialects.gridengine.errors import Rejection, UsageError
from spooler.dialects.gridengine.targets import in_turns
from spooler.model.attempt import Disposition, Record
from spooler.model.events import Cancel, ReleaseHold, Resume, SetHold, Suspend
from spooler.model.job import Hold, Job
from spooler.model.refusal import NoSuchJob, NotPermitted, Refusal
from spooler.model.task_state import TaskState


class ErrorCode(IntEnum):
    SUCCESS = 0
    AUTH_FAILURE = 3
    INVALID_ARGUMENT = 4
    INVALID_ATTRIBUTE_FORMAT = 13
    DENIED = 17
    INVALID_JOB = 18
    NOT_SUSPENDED = 19
    NOT_RUNNING = 20


class DrmaaError(Exception):
    def __init__(self, code: ErrorCode, text: str) -> None:
        super().__init__(text)
        self.code = code


QUEUED, SYSTEM_HOLD, USER_HOLD = 0x10, 0x11, 0x12  # Two holds give both their bits.
RUNNING, SUSPENDED, DONE, FAILED = 0x20, 0x22, 0x30, 0x40
EXITED, SIGNALLED, ABORTED = 0x100, 0x200, 0x400  # As in native/drmaa/codes.c.

_ACTIONS = (Suspend, Resume, SetHold, ReleaseHold, Cancel)
_JOB_ID = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,10}))?")
_LAST_TASK = 2**31


async def drmaa(call: Call) -> int:
    try:
        verb, *arguments = os.fsdecode(await call.read_file(None)).split("\0")[:-1]
        code, answer = ErrorCode.SUCCESS, await _VERBS[verb](call, arguments)
    except (DrmaaError, BadAttribute, Refusal, UsageError, OSError) as error:
        cure = error.hint if isinstance(error, UsageError | Rejection) else ""
        cause = " ".join("; ".join(filter(None, (str(error), cure))).split())
        code, answer = _code_of(error), [printable(cause)]
    call.out("\0".join((str(code), *answer, "", "")))
    return 0


def _code_of(error: Exception) -> ErrorCode:
    match error:
        case DrmaaError():
            return error.code
        case BadAttribute():
            return ErrorCode.INVALID_ATTRIBUTE_FORMAT
        case NotPermitted():
            return ErrorCode.AUTH_FAILURE
        case NoSuchJob():
            return ErrorCode.INVALID_JOB
    return ErrorCode.DENIED


async def _system(call: Call, arguments: list[str]) -> list[str]:
    return [f"{options.VERSION} (bpspool)"]


async def _submit(call: Call, arguments: list[str]) -> list[str]:
    first, last, step = map(int, arguments[0].split())
    order, script = await drmaa_template.order_of(call, arguments[1:])
    order.request.tasks = (first, last, step) if first else None
    spec, payload = await submission.prepare(call, order, script)
    submission.only_checks(call, order, spec)
    payload = await submission.mark_directories(call, payload)
    return [str(call.submit(spec, payload, held=order.held).id)]


def _find(call: Call, name: str) -> tuple[Job, int]:
    """The job, live or ended, and the task of an id such as 12 or 12.3."""
    found = _JOB_ID.fullmatch(name)
    job = found and (call.state.jobs.get(int(found[1])) or call.history.job(int(found[1])))
    if not found or not job or int(found[2] or 0) not in job.spec.tasks:
        cure = "give an id that drmaa_run_job or drmaa_run_bulk_jobs returned"
        raise DrmaaError(ErrorCode.INVALID_JOB, f'there is no job "{name[:80]}"; {cure}')
    return job, int(found[2] or 0)


def _state(call: Call, job: Job, task: int) -> TaskState | None:
    """None if it has ended."""
    if attempt := call.state.running.get(job.id, {}).get(task):
        return task_states.attempt_state(job, attempt)
    if job.id in call.state.jobs and task in job.waiting:
        return task_states.state_of(task_states.waiting_states(call.state, job), task)
    return None


async def _status(call: Call, arguments: list[str]) -> list[str]:
    job, task = _find(call, arguments[0])
    state = _state(call, job, task)
    if state is None:
        ends = (record for _, record in _final_records(call, job.id, 0) if task in record.tasks)
        return [str(DONE if (end := next(ends, None)) and _outcome(end) & EXITED else FAILED)]
    if state & TaskState.RUNNING:
        return [str(SUSPENDED if state & TaskState.SUSPENDED else RUNNING)]
    holds = {hold for hold, tasks in job.holds.items() if task in tasks}
    by_system = holds - {Hold.USER} or state & (TaskState.BLOCKED | TaskState.ERROR)
    return [str(QUEUED | (Hold.USER in holds) * USER_HOLD | bool(by_system) * SYSTEM_HOLD)]


def _action(number: str) -> type[Suspend | Resume | SetHold | ReleaseHold | Cancel]:
    if int(number) not in range(len(_ACTIONS)):
        cure = "give one of the DRMAA_CONTROL_ constants"
        raise DrmaaError(ErrorCode.INVALID_ARGUMENT, f"there is no action {number}; {cure}")
    return _ACTIONS[int(number)]


async def _control(call: Call, arguments: list[str]) -> list[str]:
    action, name = _action(arguments[0]), arguments[1]
    job, task = _find(call, name)
    state = _state(call, job, task)
    if state is None:
        raise DrmaaError(ErrorCode.INVALID_JOB, f"job {name} has ended")
    if action is Suspend and not state & TaskState.RUNNING:
        raise DrmaaError(ErrorCode.NOT_RUNNING, f"job {name} does not run; hold it instead")
    if action is Resume and not state & TaskState.RUNNING:
        raise DrmaaError(ErrorCode.NOT_SUSPENDED, f"job {name} has not started; release it instead")
    call.apply(action(job.id, job.spec.tasks.one(task) if task else None, call.user.name))
    return []


async def _control_all(call: Call, arguments: list[str]) -> list[str]:
    action = _action(arguments[0])
    jobs = [job for name in arguments[1:] if (job := call.state.jobs.get(int(name)))]
    async for job in in_turns(call, jobs):
        call.apply(action(job.id, None, call.user.name))
    return []


async def _ended(call: Call, arguments: list[str]) -> list[str]:
    """Each argument is a job, and the position in its records up to which the library knows."""
    rows: list[str] = []
    for count, argument in enumerate(arguments, 1):
        job, position = map(int, argument.split())
        rows += _ends(call, job, position)
        if not count % 200:
            await call.flush()
    return rows


async def _wait(call: Call, arguments: list[str]) -> list[str]:
    """Like `_ended`, but answers only when there is news."""
    jobs = [int(argument.split()[0]) for argument in arguments]
    while True:
        before = [_progress(call, job) for job in jobs]
        if rows := await _ended(call, arguments):
            return rows
        while before == [_progress(call, job) for job in jobs]:
            await call.changed(*jobs)


def _progress(call: Call, job: int) -> int | None:
    """Changes whenever one of its tasks ends."""
    live = call.state.jobs.get(job)
    return len(live.waiting) + len(call.state.running.get(job, ())) if live else None


def _final_records(call: Call, job: int, position: int) -> Iterator[tuple[int, Record]]:
    while records := call.history.records(job, after=position, limit=500):
        position = records[-1][0]
        yield from (each for each in records if each[1].disposition is Disposition.END)


def _ends(call: Call, job: int, known: int) -> Iterator[str]:
    """The rows that native/drmaa/waiting.c reads."""
    for position, record in _final_records(call, job, known):
        result = f"{_outcome(record)} {_usage(record)}"
        for first, stop in record.tasks.runs:
            yield f"{job} {position} {first} {stop - record.tasks.step} {result}"
    if job not in call.state.jobs:  # Whatever the history has forgotten must not be waited for.
        yield f"{job} {known} 0 {_LAST_TASK} {ABORTED | 1} "


def _outcome(record: Record) -> int:
    ending = record.ending
    if ending and ending.signal:
        return SIGNALLED | ending.signal
    if ending and (ending.status or record.failure is None):
        return EXITED | ending.status
    return ABORTED | 1


def _usage(record: Record) -> str:
    usage, wall = record.usage, record.ended - (record.started or record.ended)
    figures = {
        "submission_time": record.submitted,
        "start_time": record.started,
        "end_time": record.ended,
        "ru_wallclock": wall,
        "ru_utime": usage.user_seconds,
        "ru_stime": usage.system_seconds,
        "ru_maxrss": usage.peak_memory >> 10,
        "cpu": usage.user_seconds + usage.system_seconds,
        "maxvmem": usage.peak_memory,
        "exit_status": record.status,
        "signal": record.ending.signal if record.ending else 0,
    }
    return " ".join(f"{name}={value:.4f}" for name, value in figures.items())


_VERBS: dict[str, Callable[[Call, list[str]], Awaitable[list[str]]]] = {
    "system": _system,
    "submit": _submit,
    "status": _status,
    "control": _control,
    "control_all": _control_all,
    "ended": _ended,
    "wait": _wait,
}
