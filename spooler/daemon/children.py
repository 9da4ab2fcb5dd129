"""Tells a job, such as a DAG, how the jobs that it submitted are faring."""

import asyncio
from collections import Counter

from spooler.daemon.engine import children_of
from spooler.daemon.live_call import LiveCall
from spooler.model.attempt import Disposition, Failure, Record
from spooler.model.job import Job
from spooler.model.requests import NO_STATUS, Child, Family, FollowChildren

SLICE = 1000
# A parent of so many has work queued, and is woken only so often.
MANY_CHILDREN, GATHER_SECONDS = 64, 0.05


async def follow_children(call: LiveCall, request: FollowChildren) -> None:
    parent = call.find(request.job)
    call.require_control(parent)
    live = (call.state.jobs[each] for each in call.state.descendants.get(parent.id, ()))
    tree = (*call.history.descendants(parent), *live)
    news = {job.id: job for job in tree if job.parent == parent.id}
    arrived = asyncio.Event()

    def note(job: Job) -> None:
        news[job.id] = job
        arrived.set()

    with call.watching([children_of(parent.id)], note):
        while True:
            arrived.clear()
            jobs = [news.pop(number) for number in list(news)[:SLICE]]
            attempts = call.state.attempts_of(parent)
            cancelled = any(attempt.failure is Failure.CANCELLED for attempt in attempts)
            call.reply(Family([_child(call, job) for job in jobs], cancelled, whole=not news))
            await call.flush()
            if not news and len(call.state.descendants.get(parent.id, ())) > MANY_CHILDREN:
                await asyncio.sleep(GATHER_SECONDS)
            if not news:
                await arrived.wait()


def _child(call: LiveCall, job: Job) -> Child:
    if job.ended:
        return Child(job.id, ended=True, statuses=_statuses(call, job))
    idle = len(job.waiting - job.held) - len(job.errors)
    held = len(job.waiting) - max(idle, 0)
    return Child(
        job.id, max(idle, 0), held, len(call.state.running.get(job.id, ())), job.failed > 0
    )


def _statuses(call: LiveCall, job: Job) -> dict[int, int]:
    if not job.failed and not (job.spec.job_rules and job.spec.job_rules.success_status):
        return {0: len(job.spec.tasks)}
    statuses: Counter[int] = Counter()
    for _, record in call.history.records(job.id, limit=len(job.spec.tasks) + 10_000):
        if record.disposition is Disposition.END:
            statuses[_status(record)] += len(record.tasks)
    return statuses or {NO_STATUS: 1}


def _status(record: Record) -> int:
    if record.ending is None or record.failure is Failure.CANCELLED:
        return NO_STATUS
    return -record.ending.signal or record.ending.status or (NO_STATUS if record.failure else 0)
