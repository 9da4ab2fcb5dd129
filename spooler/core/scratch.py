"""Which attempts keep a TMPDIR that is not empty, and for how long. Agents remove it then."""

from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending
from nodeagent.protocol.messages import Forget
from spooler.core.effects import Effects, ExpireScratch, Send
from spooler.core.state import State
from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job


def keep_always(state: State, job: Job, attempt: Attempt) -> bool:
    """Whether the current step must spare it even if its own program exits with 0."""
    has_failed = attempt.failure is not None or attempt.ending not in (None, Ending())
    zero_fails = bool(job.spec.job_rules and job.spec.job_rules.success_status)
    return has_failed or zero_fails or _is_always_kept(state, job)


def with_kept(state: State, job: Job, attempt: Attempt, record: Record) -> Record:
    if not attempt.kept or not state.site.keep_tmpdir or _is_discarded(state, job, record):
        return record
    return replace(record, kept=replace(attempt.kept, until=state.now + state.site.keep_tmpdir))


def forget(state: State, job: Job, attempt: Attempt, record: Record, host: str) -> Effects:
    """The master removes what a node kept as well: that may be a pilot, or have used a view."""
    seconds = 0 if _is_discarded(state, job, record) else state.site.keep_tmpdir
    kept = attempt.kept if host == state.site.master else None
    if kept and kept.unreported:
        yield ExpireScratch(attempt.id, job.owner, seconds)
    yield Send(host, Forget(attempt.id, seconds, kept.path if kept else b""))


def _is_discarded(state: State, job: Job, record: Record) -> bool:
    return record.succeeded and not _is_always_kept(state, job)


def _is_always_kept(state: State, job: Job) -> bool:
    return bool(job.spec.attached_to) and state.conventions_of(job).keeps_attached_tmpdir
