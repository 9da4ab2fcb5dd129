"""Applies a job's own rules to an attempt that is over, and keeps the reasons for its holds."""

from msgspec.structs import replace

from spooler import classad
from spooler.classad import Ad
from spooler.core import outcome
from spooler.core.effects import Effects
from spooler.core.notes import note
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Fate, Stage
from spooler.model.conduct import HoldReason, HoldRule
from spooler.model.job import Job
from spooler.model.note import Happening
from spooler.model.task_set import TaskSet
from spooler.schedule.ads import expression

# HTCondor's numbers for the causes of a hold.
BY_USER, BY_RULE, AT_SUBMISSION = 1, 3, 15
_CODES = {
    Failure.ERROR: BY_RULE,
    Failure.PROGRAM: 6,
    Failure.OUTPUT: 7,
    Failure.INPUT: 8,
    Failure.DIRECTORY: 14,
    Failure.MEMORY: 34,
    Failure.TIMEOUT: 47,
}
_TRANSFER_CODES = {Stage.DELIVER: 12, Stage.FETCH: 13}
_ERRNO = {"No such file or directory": 2, "Exec format error": 8, "Permission denied": 13}
_KEPT = (Failure.PROGRAM, Failure.TIMEOUT, Failure.MEMORY)


def ad_of(job: Job, task: int, attempt: Attempt | None, now: float, **more: object) -> Ad:
    """What a rule can read about a task."""
    reason = job.hold_reason(task)
    held = reason is not None or task in job.errors or task in job.held
    entered = reason.time if reason else attempt.started if attempt else job.submitted
    known = {
        "ClusterId": job.id,
        "ProcId": task,
        "Owner": job.owner.name,
        "QDate": int(job.submitted),
        "JobStatus": 5 if held else 2 if attempt else 1,
        "EnteredCurrentStatus": int(entered),
        "JobStartDate": int(job.started) or None,
        "JobCurrentStartDate": int(attempt.started) if attempt else None,
        "RemoteWallClockTime": now - attempt.started if attempt else 0.0,
        "NumJobStarts": attempt.id.number if attempt else job.attempts_made.get(task, 0),
        "NumJobCompletions": job.exits.get(task, 0),
        "HoldReason": reason and reason.text,
        "HoldReasonCode": reason and reason.code,
        "HoldReasonSubCode": reason and reason.subcode,
    }
    own = {name: expression(text) for name, text in job.spec.needs_of(task).attributes}
    return Ad({**own, **known, **more})


def is_met(text: str, ad: Ad, now: float) -> bool:
    return bool(text) and classad.holds(expression(text), ad, now=now)


def verdict(name: str, text: str, value: str = "TRUE") -> str:
    shown = classad.unparse(expression(text), literal_backslash=True)
    return f"The job attribute {name} expression '{shown}' evaluated to {value}"


def reason_for(rule: HoldRule, name: str, tasks: TaskSet, ad: Ad, now: float) -> HoldReason:
    text, subcode = (
        classad.evaluate(expression(part or "undefined"), ad, now=now)
        for part in (rule.reason, rule.subcode)
    )
    if not isinstance(text, str):
        text = verdict(name, rule.when)
    return HoldReason(tasks, now, text[:1000], BY_RULE, subcode if type(subcode) is int else 0)


def judge(state: State, job: Job, attempt: Attempt) -> HoldReason | None:
    """May change the attempt's fate. Gives the reason if that is to wait for a person."""
    conduct, task, ending = job.spec.conduct, attempt.id.task, attempt.ending
    if conduct is None:
        return None
    tasks = job.spec.tasks.one(task)
    if attempt.failure in _KEPT:
        attempt.fate = Fate.AWAIT_REPAIR
    elif ending and not attempt.failure and (conduct.end_on_exit or conduct.hold_on_exit.when):
        job.exits[task] = job.exits.get(task, 0) + 1
        how = {"ExitSignal": ending.signal} if ending.signal else {"ExitCode": ending.status}
        ad = ad_of(job, task, attempt, state.now, ExitBySignal=bool(ending.signal), **how)
        if is_met(conduct.hold_on_exit.when, ad, state.now):
            reason = reason_for(conduct.hold_on_exit, "OnExitHold", tasks, ad, state.now)
            outcome.fail(attempt, Failure.ERROR, reason.text, Fate.AWAIT_REPAIR)
            return reason
        if conduct.end_on_exit and is_met(f"!({conduct.end_on_exit})", ad, state.now):
            why = verdict("OnExitRemove", conduct.end_on_exit, "FALSE")
            outcome.fail(attempt, Failure.REQUEUED, why, Fate.RUN_AGAIN)
    if attempt.fate is not Fate.AWAIT_REPAIR or attempt.failure is None:
        return None
    stages = (end.step.stage for end in attempt.step_ends if end.ending.status)
    transfer = next((_TRANSFER_CODES[stage] for stage in stages if stage in _TRANSFER_CODES), 0)
    subcode = next((n for words, n in _ERRNO.items() if attempt.detail.endswith(words)), 0)
    code = transfer or _CODES.get(attempt.failure, 0)
    return HoldReason(tasks, state.now, attempt.detail, code, subcode)


def hold_for(state: State, job: Job, reason: HoldReason) -> Effects:
    forget_reasons(job, reason.tasks)
    last = job.hold_reasons[-1] if job.hold_reasons else None
    if last and replace(last, tasks=reason.tasks, time=reason.time) == reason:
        both = replace(reason, tasks=last.tasks | reason.tasks)
        job.hold_reasons = (*job.hold_reasons[:-1], both)
    else:
        job.hold_reasons += (reason,)
    yield from note(state, job, reason.tasks, Happening.HELD, reason=reason)


def forget_reasons(job: Job, tasks: TaskSet) -> None:
    if job.hold_reasons:
        left = (replace(reason, tasks=reason.tasks - tasks) for reason in job.hold_reasons)
        job.hold_reasons = tuple(reason for reason in left if reason.tasks)
