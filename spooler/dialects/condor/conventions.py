"""HTCondor's hold codes, and the rules of a job: its on_exit and periodic expressions."""

import errno
import os
from contextlib import suppress

from spooler import classad
from spooler.classad import Ad
from spooler.dialects.condor import past_runs
from spooler.dialects.condor.demand import with_memory
from spooler.model.attempt import Attempt, Failure, Stage
from spooler.model.conventions import Conventions, RuleAction, RuleDecision
from spooler.model.job import Job
from spooler.model.job_rules import HoldRule
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.task_state import TaskState
from spooler.schedule.ads import expression

# HTCondor's numbers for the causes of a hold. They are stored, and users' rules test them.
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
# The transfer scripts copy with cp, which gives its errno only in words.
_COPY_ERRORS = {os.strerror(number): number for number in (errno.ENOENT, errno.EACCES)}
_ON_HOLD = TaskState.HELD | TaskState.ERROR


class CondorConventions(Conventions):
    submission_hold_code = AT_SUBMISSION

    def memory_request(self, job: Job, attempt: Attempt, megabytes_a_slot: int) -> str:
        slots = job.spec.needs_of(attempt.id.task).per_node or 1
        return f"request_memory = {megabytes_a_slot * slots}"

    def hold_codes(self, attempt: Attempt) -> tuple[int, int]:
        for end in attempt.step_ends:
            if end.ending.status and end.step.stage in _TRANSFER_CODES:
                said = _COPY_ERRORS.get(attempt.detail.rpartition(": ")[2], 0)
                return _TRANSFER_CODES[end.step.stage], attempt.errno or said
        return _CODES.get(attempt.failure, 0) if attempt.failure else 0, attempt.errno

    def after_exit(
        self, job: Job, attempt: Attempt, state: TaskState, now: float
    ) -> RuleDecision | None:
        rules, ending = job.spec.job_rules, attempt.ending
        assert rules and ending
        how = {
            "ExitSignal": ending.signal or None,
            "ExitCode": None if ending.signal else ending.status,
        }
        ad = _ad(job, attempt.id.task, attempt, state, now, ExitBySignal=bool(ending.signal), **how)
        if _is_met(rules.hold_on_exit.when, ad, now):
            return _hold(rules.hold_on_exit, "OnExitHold", ad, now)
        if rules.end_on_exit and _is_met(f"!({rules.end_on_exit})", ad, now):
            why = _describe("OnExitRemove", rules.end_on_exit, "FALSE")
            return RuleDecision(RuleAction.REQUEUE, why)
        return None

    def next_needs(self, job: Job, task: int, now: float) -> Needs:
        needs = job.spec.needs_of(task)
        if needs.min_slots and any(name.lower() == "requestmemory" for name, _ in needs.attributes):
            with suppress(Refusal):  # It comes to no number, so the last request stands.
                return with_memory(needs, _ad(job, task, None, TaskState.WAITING, now))
        return needs

    def review(
        self, job: Job, task: int, attempt: Attempt | None, state: TaskState, now: float
    ) -> RuleDecision | None:
        rules, ad, is_held = (
            job.spec.job_rules,
            _ad(job, task, attempt, state, now),
            state & _ON_HOLD,
        )
        assert rules
        if not is_held and _is_met(rules.hold.when, ad, now):
            return _hold(rules.hold, "PeriodicHold", ad, now)
        if _is_met(rules.cancel_when, ad, now):
            return RuleDecision(RuleAction.CANCEL, _describe("PeriodicRemove", rules.cancel_when))
        if is_held and ad["HoldReasonCode"] != BY_USER and _is_met(rules.release_when, ad, now):
            why = _describe("PeriodicRelease", rules.release_when)
            return RuleDecision(RuleAction.RELEASE, why)
        return None


def _ad(
    job: Job, task: int, attempt: Attempt | None, state: TaskState, now: float, **more: object
) -> Ad:
    """What a rule can read about a task."""
    reason = job.hold_reason(task)
    entered = reason.time if reason else attempt.started if attempt else job.submitted
    known = {
        "ClusterId": job.id,
        "ProcId": task,
        "Owner": job.owner.name,
        "QDate": int(job.submitted),
        "JobStatus": 5 if state & _ON_HOLD else 2 if attempt else 1,
        "EnteredCurrentStatus": int(entered),
        "JobStartDate": int(job.started) or None,
        "JobCurrentStartDate": int(attempt.started) if attempt else None,
        "RemoteWallClockTime": now - attempt.started if attempt else 0.0,
        **past_runs.of(job, task, attempt.id.ordinal if attempt else None),
        **past_runs.memory(attempt.usage.peak_memory if attempt else 0),
        "HoldReason": reason and reason.text,
        "HoldReasonCode": reason and reason.code,
        "HoldReasonSubCode": reason and reason.subcode,
    }
    own = {name: expression(text) for name, text in job.spec.needs_of(task).attributes}
    return Ad({**own, **known, **more})


def _is_met(text: str, ad: Ad, now: float) -> bool:
    return bool(text) and classad.holds(expression(text), ad, now=now)


def _describe(name: str, text: str, value: str = "TRUE") -> str:
    shown = classad.unparse(expression(text), literal_backslash=True)
    return f"The job attribute {name} expression '{shown}' evaluated to {value}"


def _hold(rule: HoldRule, name: str, ad: Ad, now: float) -> RuleDecision:
    text, subcode = (
        classad.evaluate(expression(part or "undefined"), ad, now=now)
        for part in (rule.reason, rule.subcode)
    )
    why = text if isinstance(text, str) else _describe(name, rule.when)
    number = subcode if type(subcode) is int else 0
    return RuleDecision(RuleAction.HOLD, why[:1000], BY_RULE, number)
