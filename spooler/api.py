"""bpspool's Python interface. What `__all__` names is public, and nothing else in the package is.

    with Client() as client:
        first = client.submit(Submission(["./prepare"]))
        second = client.submit(Submission(["./train"], slots=4, after=[After(first)]))
        print(client.wait(second)[0].status)

No call polls, and each one waits out a restart of the spooler and takes effect once.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec import Struct, msgpack, structs

from nodeagent.protocol.trace import Program
from spooler import evidence, validation
from spooler.connection import Connection
from spooler.home import Home
from spooler.model import requests
from spooler.model.description import Value
from spooler.model.refusal import Refusal
from spooler.model.summary import JobInfo, JobState, NodeInfo
from spooler.submission import After, Submission, claim_of, inherited_environment, job_of

__all__ = [
    "After",
    "Claim",
    "Client",
    "Error",
    "JobInfo",
    "JobState",
    "NodeInfo",
    "Program",
    "Submission",
    "Why",
]

_T = TypeVar("_T")
_BATCH_BYTES = 8 << 20


class Error(Exception):
    """A refused request, or a spooler that cannot be reached. Its text has the cause and cure."""

    submitted: tuple[int, ...] = ()  # From `submit_many`: the jobs accepted before the refusal.


class Why(Struct, frozen=True):
    job: JobInfo
    timeline: list[tuple[float, str]]
    reasons: list[requests.Reason]


class Client:
    """Holds no connection between calls, so threads may share it."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """`home` is the spooler's directory; by default it is found as the commands find it."""
        self._home = None if home is None else Home(Path(home), Path(home, "bpspool.toml"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def submit(self, submission: Submission) -> int:
        """Returns the job's id once the job is on disk."""
        return self.submit_many([submission])[0]

    def submit_many(self, submissions: Iterable[Submission]) -> list[int]:
        """Like `submit` for each in order, but with one commit for hundreds of jobs."""
        ids: list[int] = []
        try:
            inherited = inherited_environment()
            for batch in _batches([job_of(each, inherited) for each in submissions]):
                before = len(ids)
                for new in self._ask(requests.SubmitJobs(batch, inherited.environment), list[int]):
                    ids[before:] = new
        except (Error, Refusal) as refusal:
            error = Error(str(refusal))
            error.submitted = tuple(ids)
            raise error from None
        return ids

    def job(self, job: int) -> JobInfo:
        """A live job, or one in the history."""
        return self._latest(requests.JobsQuery([job]))[0]

    def jobs(self, *, owner: str | None = None, ended: int = 0) -> list[JobInfo]:
        """The live jobs, and the last `ended` to have ended, in order of id."""
        return self._latest(requests.JobsQuery(None, owner, ended))

    def tree(self, job: int) -> list[JobInfo]:
        """The job and all that it has submitted, to any depth."""
        return self._latest(requests.JobsQuery([job], tree=True))

    def wait(self, *jobs: int, tree: bool = False, timeout: float | None = None) -> list[JobInfo]:
        """Returns the jobs in order of id when all have ended, or raises TimeoutError."""
        return self._latest(requests.Follow(list(jobs), tree), timeout)

    def events(
        self, *jobs: int, tree: bool = False, timeout: float | None = None
    ) -> Iterator[JobInfo]:
        """Yields each job as it is now and after every change, until all have ended.

        With no ids it follows all live jobs and those to come, for ever.
        """
        request = requests.Follow(list(jobs) or None, tree, since=time.time())
        return self._changes(request, timeout)

    def nodes(self) -> list[NodeInfo]:
        """The master and every node."""
        status = self._answer(requests.StatusQuery(), requests.ClusterStatus)
        return [node.info for node in status.nodes]

    def programs(self, job: int) -> list[Program]:
        """The job's trace so far, in order of start. Only its owner and managers may ask."""
        place = self._answer(requests.TraceQuery(job), requests.TracePlace)
        try:
            return evidence.trace_at(place, job).programs
        except Refusal as refusal:
            raise Error(str(refusal)) from None

    def outputs(self, job: int, task: int | None = None) -> list[Path]:
        """The files of a task's output and, unless they are joined, of its errors."""
        found = self._answer(requests.OutputsQuery(job, task), list[requests.Output])
        return [Path(os.fsdecode(evidence.output_path(each))) for each in found]

    def why(self, job: int) -> Why:
        """The job's story and, if it waits or has failed, the causes and the cures."""
        found = self._answer(requests.WhyQuery(job), requests.Explanation)
        if failed := found.failed:
            traced, outputs = list[Program](), list[Path]()
            with suppress(Error):
                traced = self.programs(job)
            with suppress(Error):
                outputs = self.outputs(job, failed.task)
            first = found.reasons[0]
            found.reasons[0] = evidence.with_evidence(first, found.job, failed, traced, outputs)
        return Why(found.job, found.timeline, found.reasons)

    def cancel(self, *jobs: int, tree: bool = False) -> None:
        """A job that has already ended is passed over."""
        self._act("cancel", jobs, tree)

    def hold(self, *jobs: int, tree: bool = False) -> None:
        self._act("hold", jobs, tree)

    def release(self, *jobs: int, tree: bool = False) -> None:
        self._act("release", jobs, tree)

    def claim(
        self,
        requirements: str = "",
        *,
        count: int = 1,
        rank: str = "",
        lease: float = 3600,
        priority: int = 0,
        timeout: float | None = None,
    ) -> "Claim":
        """Waits in the queue for `count` whole nodes that meet a ClassAd expression."""
        try:
            new = claim_of(requirements, count, rank, lease, priority)
        except Refusal as refusal:
            raise Error(str(refusal)) from None
        identity = os.urandom(16)

        def submit(patience: float | None = None) -> int:
            request = requests.SubmitJobs([new], ())
            *_, (number,) = self._ask(request, list[int], patience, identity)
            return number

        try:
            for info in self.events(number := submit(), timeout=timeout):
                if info.state is JobState.RUNNING:
                    return Claim(self, number, info.nodes)
        except BaseException:
            with suppress(Error, TimeoutError):
                self.cancel(submit(0))  # An interrupt may have come before the id did.
            raise
        raise Error(f"claim {number} ended before it had nodes; see `bpspool why {number}`")

    def describe_node(self, name: str, attributes: Mapping[str, object]) -> None:
        """For managers: makes a machine known, so that it can be claimed with no agent on it."""
        try:
            given: dict[str, Any] = validation.convert(attributes, dict[str, Any], "attributes")
            values: dict[str, Value] = {
                key: validation.convert(value, Value, key) for key, value in given.items()
            }
        except Refusal as refusal:
            raise Error(str(refusal)) from None
        list(self._ask(requests.DescribeNodes([name], values), object))

    def remove_node(self, name: str) -> None:
        """For managers. It is refused while the node is claimed, or runs a task."""
        list(self._ask(requests.RemoveNodes([name]), object))

    def _act(self, action: requests.Action, jobs: Iterable[int], tree: bool = False) -> None:
        list(self._ask(requests.ActOnJobs(action, list(jobs), tree), object))

    def _changes(self, request: requests.Follow, timeout: float | None) -> Iterator[JobInfo]:
        told: dict[int, JobInfo | None] = {}  # A restarted spooler tells everything again.
        for infos in self._ask(request, list[JobInfo], timeout):
            for info in infos:
                if told.get(info.id, False) not in (info, None):
                    told[info.id] = None if info.ended else info
                    yield info

    def _latest(self, request: requests.AnyRequest, timeout: float | None = None) -> list[JobInfo]:
        replies = self._ask(request, list[JobInfo], timeout)
        latest = {info.id: info for infos in replies for info in infos}
        return [latest[number] for number in sorted(latest)]

    def _answer(self, request: requests.AnyRequest, reply: type[_T]) -> _T:
        *_, last = self._ask(request, reply)
        return last

    def _ask(
        self,
        request: requests.AnyRequest,
        reply: type[_T],
        timeout: float | None = None,
        identity: bytes = b"",
    ) -> Iterator[_T]:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            if not isinstance(request, requests.SubmitJobs):  # Those have been checked.
                for field in structs.fields(request):
                    validation.convert(getattr(request, field.name), field.type, field.name)
            for each in Connection(self._home).replies(request, deadline, identity):
                yield msgpack.decode(each, type=reply)
        except Refusal as refusal:
            raise Error(str(refusal)) from None
        except OverflowError:
            raise Error("a number is over 2^63, which is the limit; correct it") from None
        except UnicodeError:
            raise Error("a name or an expression is not UTF-8; correct it") from None


@dataclass(frozen=True)
class Claim:
    """Whole nodes, held until they are released or the lease runs out. A context manager."""

    client: Client
    id: int
    nodes: tuple[str, ...] = ()

    def renew(self) -> None:
        """Starts the lease afresh. Raises Error if it had already run out."""
        self.client._act("renew claim", [self.id])

    def release(self) -> None:
        self.client._act("release claim", [self.id])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _batches(jobs: list[requests.NewJob]) -> Iterator[list[requests.NewJob]]:
    batch: list[requests.NewJob] = []
    size = 0
    for job in jobs:
        batch.append(job)
        size += len(job.payload.script or b"") + sum(map(len, job.payload.environment))
        size += sum(map(len, job.payload.argv))
        if len(batch) == requests.MAX_BATCH or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
