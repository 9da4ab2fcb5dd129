"""Holds, releases and cancels tasks by their job's own rules, every few seconds."""

from collections.abc import Iterator

from spooler.core import jobs, tasks
from spooler.core.effects import Effects
from spooler.core.state import State
from spooler.core.task_states import state_of, states
from spooler.model import events
from spooler.model.conventions import RuleAction, RuleDecision
from spooler.model.job import Job
from spooler.model.job_rules import HoldReason
from spooler.model.task_set import TaskSet
from spooler.model.task_state import TaskState

SECONDS = 2
GROUPS_A_SECOND = 200  # With more to look at, the reviews come less often.
_BY = "its own rule"


def review(state: State) -> Effects:
    if not state.periodic or state.now < state.next_review:
        return
    state.periodic &= state.jobs.keys()
    looked = 0
    for job in [state.jobs[number] for number in sorted(state.periodic)]:
        found = states(state, job)  # What is done to one group leaves the others as they are.
        for group in list(_alike(state, job)):
            looked += 1
            if job.id in state.jobs and job.spec.job_rules:
                yield from _apply(state, job, group, state_of(found, group.first))
    state.next_review = state.now + max(SECONDS, looked / GROUPS_A_SECOND)
    tasks.set_alarm(state, 0, state.next_review)


def _alike(state: State, job: Job) -> Iterator[TaskSet]:
    """Groups of tasks that a rule could tell apart by their number alone."""
    begun = [*state.running.get(job.id, ()), *job.attempts_made]
    yield from map(job.waiting.one, begun)
    fresh = job.waiting - TaskSet.of(begun, job.waiting.step)
    for rest in [fresh & part.tasks for part in job.spec.parts] or [fresh]:
        for held in (*(reason.tasks for reason in job.hold_reasons), job.held, rest):
            if group := rest & held:
                rest -= group
                yield group


def _apply(state: State, job: Job, group: TaskSet, task_state: TaskState) -> Effects:
    attempt = state.running.get(job.id, {}).get(group.first)
    if attempt and (attempt.failure or attempt.cancelled):
        return
    match state.conventions_of(job).review(job, group.first, attempt, task_state, state.now):
        case RuleDecision(RuleAction.HOLD, why, code, subcode):
            reason = HoldReason(group, state.now, why, code, subcode)
            yield from jobs.on_stop(state, events.Stop(job.id, group, _BY, reason))
        case RuleDecision(RuleAction.CANCEL, why):
            yield from jobs.on_cancel(state, events.Cancel(job.id, group, _BY, reason=why))
        case RuleDecision(RuleAction.RELEASE, why):
            release = events.ReleaseHold(job.id, group, _BY, reason=why)
            yield from jobs.on_release_hold(state, release)
