"""Lets a task that runs again after a loss find the children that it submitted before.

Two submissions are the same if they agree in all that could change their result. What bpspool
gave to the parent's attempt, such as its TMPDIR, is left out, since no two attempts agree in that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b

from msgspec import msgpack
from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId
from spooler.daemon.engine import Engine
from spooler.daemon.launching import Launching
from spooler.dialects.registry import DIALECTS
from spooler.model.attempt import Attempt, Failure
from spooler.model.job import Job, JobSpec, Payload, SubmittedBy
from spooler.model.refusal import Refusal

# The agent adds the first three to a launch, and qsub the others.
_OF_AN_ATTEMPT = (
    *(b"BPSPOOL_AGENT=", b"BPSPOOL_ATTEMPT=", b"BPSPOOL_HOOK="),
    *(b"PBS_O_HOST=", b"SGE_O_HOST="),
)
_DEVICES = b"CUDA_VISIBLE_DEVICES="
_OF_EVERY_JOB = (b"HOME=", b"LOGNAME=", b"PATH=", b"SHELL=", b"USER=", b"PBS_O_", b"SGE_O_")


@dataclass(slots=True)
class Submitted:
    """One parent's children."""

    # By the parent's task and their digest, in order of id.
    alike: defaultdict[tuple[int, bytes], list[int]]
    # How many of those an attempt has no need to look at again.
    passed: Counter[tuple[AttemptId, bytes]] = field(default_factory=Counter)


class Resubmissions:
    """It keeps only what can be worked out again from the store."""

    def __init__(self, engine: Engine, launching: Launching) -> None:
        self._engine, self._launching, self._state = engine, launching, engine.state
        self._submitted: dict[int, Submitted] = {}  # By parent, once it has run again.
        self._given: dict[AttemptId, frozenset[bytes]] = {}

    def origin(self, parent: Attempt, spec: JobSpec, payload: Payload) -> SubmittedBy:
        given = self._given_to(parent)
        environment = [entry for entry in payload.environment if entry not in given]
        if any(share.gpus for share in parent.grant.shares):  # Then the agent has listed them.
            environment = [entry for entry in environment if not entry.startswith(_DEVICES)]
        return SubmittedBy(parent.id.task, parent.id.number, _digest(spec, payload, environment))

    def note(self, child: Job) -> None:
        if child.origin and (submitted := self._submitted.get(child.parent)):
            submitted.alike[child.origin.task, child.origin.work].append(child.id)

    def earlier_child(
        self, parent: Attempt, new: SubmittedBy, spec: JobSpec, payload: Payload
    ) -> Job | None:
        """The first one for the same work that this attempt has not yet been given."""
        if not parent.resumes:
            return None
        submitted = self._submitted_by(parent.id.job)
        for number in submitted.alike.get((new.task, _format_1_digest(spec, payload)), ()):
            job = self._usable(parent, number, spec)
            if job and self._is_same_as_format_1(parent, job, spec, payload):
                return job
        alike, key = submitted.alike.get((new.task, new.work), []), (parent.id, new.work)
        while submitted.passed[key] < len(alike):
            if job := self._usable(parent, alike[submitted.passed[key]], spec):
                return job
            submitted.passed[key] += 1
        return None

    def forget_ended(self) -> None:
        state = self._state
        self._submitted = {job: each for job, each in self._submitted.items() if job in state.jobs}
        self._given = {which: each for which, each in self._given.items() if state.attempt(which)}

    def _usable(self, parent: Attempt, number: int, spec: JobSpec) -> Job | None:
        # One that is older than a job that this submission waits for has not seen its results.
        if number in parent.adopted or any(each.job >= number for each in spec.dependencies):
            return None
        job = self._state.jobs.get(number) or self._engine.history.job(number)
        if job is None or job.origin is None or job.origin.attempt >= parent.id.number:
            return None
        failure = self._engine.history.first_failure(job)
        return (
            None if failure and failure.failure in (Failure.CANCELLED, Failure.NODE_LOST) else job
        )

    def _submitted_by(self, parent: int) -> Submitted:
        if parent not in self._submitted:
            state = self._state
            live = (state.jobs[each] for each in state.descendants.get(parent, ()))
            below = (*live, *self._engine.history.descendants(state.jobs[parent]))
            self._submitted[parent] = Submitted(defaultdict(list))
            for job in sorted(below, key=lambda job: job.id):
                if job.parent == parent:
                    self.note(job)
        return self._submitted[parent]

    def _given_to(self, parent: Attempt) -> frozenset[bytes]:
        """Whole entries, so that a variable counts again once the script has changed it."""
        if parent.id not in self._given:
            job = self._state.jobs[parent.id.job]
            payload = self._engine.store.payload(job.id)
            launch = self._launching.adapted(job, parent, payload)
            given = {*launch.environment} - {*payload.environment} | {_DEVICES}
            for share in parent.grant.shares:
                given.add(b"OMP_NUM_THREADS=%d" % len(share.slots))
            self._given[parent.id] = frozenset(given)
        return self._given[parent.id]

    def _is_same_as_format_1(
        self, parent: Attempt, job: Job, spec: JobSpec, payload: Payload
    ) -> bool:
        """For a child whose digest has neither name nor environment, from what else is stored."""
        old = self._engine.store.payload(job.id)
        if _digest(job.spec, replace(old, script=payload.script), ()) != _digest(spec, payload, ()):
            return False
        given = tuple(entry.partition(b"=")[0] + b"=" for entry in self._given_to(parent))
        ignored = (*given, *_OF_AN_ATTEMPT, *(_OF_EVERY_JOB if job.ended else ()))
        before, now = (
            {entry for entry in each.environment if not entry.startswith(ignored)}
            for each in (old, payload)
        )
        if job.ended and now:
            raise Refusal(
                f"job {job.id} may have done this work already, but an earlier release kept too "
                f"little of it to tell; look at its results, and submit job {job.parent} anew"
            )
        return job.ended > 0 or before == now


def _digest(spec: JobSpec, payload: Payload, environment: Iterable[bytes]) -> bytes:
    dialect = DIALECTS[spec.dialect]
    request = payload.request and dialect.lasting_request(payload.request)
    # A name that was typed stands only for unfinished jobs, which differ from attempt to attempt.
    typed = dialect.request_has_dependencies and payload.request
    lasting = replace(
        spec, dependencies=() if typed else spec.dependencies, not_before=0, priority=0
    )
    variables = tuple(
        sorted(entry for entry in environment if not entry.startswith(_OF_AN_ATTEMPT))
    )
    work = (lasting, replace(payload, environment=variables, request=request))
    return blake2b(msgpack.encode(work), digest_size=16).digest()


def _format_1_digest(spec: JobSpec, payload: Payload) -> bytes:
    """What the first release stored."""
    array = None if spec.array is None else (spec.array.runs, spec.array.step)
    work = (payload.argv, payload.script, payload.directory, array, spec.needs)
    return blake2b(msgpack.encode(work), digest_size=12).digest()
