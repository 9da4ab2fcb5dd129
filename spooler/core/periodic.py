"""Holds, releases and cancels tasks by their job's own rules, every few seconds."""

from collections.abc import Iterator

from spooler.core import conduct, jobs, tasks
from spooler.core.effects import Effects
from spooler.core.state import State
from spooler.model import events
from spooler.model.conduct import Conduct
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

SECONDS = 2
GROUPS_A_SECOND = 200  # With more to look at, the reviews come less often.
_BY = "its own rule"


def review(state: State) -> Effects:
    if not state.periodic or state.now < state.next_review:
        return
    state.periodic &= state.jobs.keys()
    looked = 0
    for job in [state.jobs[number] for number in sorted(state.periodic)]:
        for group in list(_alike(state, job)):
            looked += 1
            if job.id in state.jobs and job.spec.conduct:
                yield from _apply(state, job, job.spec.conduct, group)
    state.next_review = state.now + max(SECONDS, looked / GROUPS_A_SECOND)
    tasks.set_alarm(state, 0, state.next_review)


def _alike(state: State, job: Job) -> Iterator[TaskSet]:
    """Groups of tasks whose ads differ in ProcId alone."""
    begun = [*state.running.get(job.id, ()), *job.attempts_made]
    yield from map(job.waiting.one, begun)
    fresh = job.waiting - TaskSet.of(begun, job.waiting.step)
    for rest in [fresh & part.tasks for part in job.spec.parts] or [fresh]:
        for held in (*(reason.tasks for reason in job.hold_reasons), job.held, rest):
            if group := rest & held:
                rest -= group
                yield group


def _apply(state: State, job: Job, rules: Conduct, group: TaskSet) -> Effects:
    attempt, now = state.running.get(job.id, {}).get(group.first), state.now
    if attempt and (attempt.failure or attempt.cancelled):
        return
    ad = conduct.ad_of(job, group.first, attempt, now)
    is_held = ad["JobStatus"] == 5
    may_release = is_held and ad["HoldReasonCode"] != conduct.BY_USER
    if not is_held and conduct.is_met(rules.hold.when, ad, now):
        reason = conduct.reason_for(rules.hold, "PeriodicHold", group, ad, now)
        yield from jobs.on_stop(state, events.Stop(job.id, group, _BY, reason))
    elif conduct.is_met(rules.cancel_when, ad, now):
        why = conduct.verdict("PeriodicRemove", rules.cancel_when)
        yield from jobs.on_cancel(state, events.Cancel(job.id, group, _BY, reason=why))
    elif may_release and conduct.is_met(rules.release_when, ad, now):
        why = conduct.verdict("PeriodicRelease", rules.release_when)
        release = events.ReleaseHold(job.id, group, _BY, reason=why)
        yield from jobs.on_release_hold(state, release)
