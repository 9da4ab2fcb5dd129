"""Questions that the history of ended work answers."""

from collections.abc import Iterator, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from spooler.model.attempt import Record
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

Heading = Literal["owner", "group", "project", "account", "queue", "host", "environment", "slots"]


class Search(Struct, frozen=True):
    name: str | None = None  # A shell pattern.
    equal: dict[Heading, str | int] = {}
    started_after: float | None = None
    started_before: float | None = None


class Totals(Struct, frozen=True):
    key: tuple[str | int, ...]
    records: int
    wall_seconds: float
    user_seconds: float
    system_seconds: float
    byte_seconds: float  # Peak memory times CPU time.


class History(Protocol):
    """A record is here from the moment that its attempt leaves the state."""

    def job(self, job: int) -> Job | None:
        """A job that has ended."""

    def job_above(self, number: int) -> Job | None:
        """Of the jobs that have ended, the one with the lowest id above this number."""

    def jobs(self, owner: str | None, limit: int, since: float = 0) -> Iterator[Job]:
        """The last jobs to have ended by now, newest first. Each is decoded as it is taken."""

    def listed(self, jobs: Sequence[int] | None) -> dict[int, TaskSet]:
        """Of jobs with `stays_listed`, the tasks that nobody has removed. None is the newest."""

    def descendants(self, job: Job) -> list[Job]:
        """Those that have ended."""

    def records(self, job: int, after: int = 0, limit: int = 10_000) -> list[tuple[int, Record]]:
        """A job's records in order, each with its position: pass the last as `after` for more."""

    def last_record(self, job: int) -> Record | None: ...

    def first_failure(self, job: Job) -> Record | None:
        """The last record of the first task that failed."""

    async def search(
        self, search: Search, after: int = 0, limit: int = 10_000
    ) -> list[tuple[int, Record]]:
        """Likewise, for any jobs."""

    async def totals(self, search: Search, by: tuple[Heading, ...]) -> list[Totals]: ...
