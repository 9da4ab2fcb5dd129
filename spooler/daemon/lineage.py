"""Lets a task that runs again after a loss find the children that it submitted before."""

from hashlib import blake2b

from msgspec import msgpack

from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure
from spooler.model.job import Job, JobSpec, Origin, Payload
from spooler.store.history import StoredHistory


def origin(parent: Attempt, spec: JobSpec, payload: Payload) -> Origin:
    """The environment and the name are left out: they hold temporary paths and random parts."""
    work = (payload.argv, payload.script, payload.directory, spec.array, spec.needs)
    digest = blake2b(msgpack.encode(work), digest_size=12).digest()
    return Origin(parent.id.task, parent.id.number, digest)


def earlier_child(state: State, history: StoredHistory, parent: Attempt, new: Origin) -> Job | None:
    """The first one for the same work that this attempt has not yet been given."""
    if not parent.resumes:
        return None
    live = (state.jobs[each] for each in state.descendants.get(parent.id.job, ()))
    family = [*live, *history.descendants(state.jobs[parent.id.job])]
    for job in sorted(family, key=lambda job: job.id):
        old = job.origin
        if old is None or job.parent != parent.id.job or job.id in parent.adopted:
            continue
        if (old.task, old.work) == (new.task, new.work) and old.attempt < new.attempt:
            failure = history.first_failure(job)
            if failure is None or failure.failure not in (Failure.CANCELLED, Failure.NODE_LOST):
                return job
    return None
