"""Reads and prunes the history of ended work."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

from spooler.model.attempt import Disposition, Record
from spooler.model.history import Heading, Search, Totals
from spooler.model.job import Job
from spooler.model.task_set import TaskSet
from spooler.store import schema
from spooler.store.rows import JOB, RowDecoder
from spooler.store.store import Store

PRUNED_AT_ONCE = 200
RECEIPTS_AT_ONCE = 2000
RECEIPT_SECONDS = 86_400
MOST_LISTED = 1000

_RECORD = RowDecoder(Record)


class StoredHistory:
    """Quick reads include the open batch; long ones wait for its commit, and run in a thread."""

    def __init__(self, store: Store, committed: Callable[[], Awaitable[None]]) -> None:
        self._store = store
        self._rows = store.database.execute
        self._committed = committed
        self._swept = b""  # The last receipt that pruning has looked at.

    def job(self, job: int) -> Job | None:
        if job in self._store.batch.ended_jobs:
            return self._store.batch.ended_jobs[job]
        body = self._store.body("ended_jobs WHERE id = ?", job) if 0 < job < 2**63 else b""
        return JOB.decode(body) if body else None

    def job_above(self, number: int) -> Job | None:
        (stored,) = self._rows("SELECT min(id) FROM ended_jobs WHERE id > ?", (number,)).fetchone()
        above = (job for job in (*self._store.batch.ended_jobs, stored or 0) if job > number)
        return self.job(min(above, default=0))

    def jobs(self, owner: str | None, limit: int, since: float = 0) -> Iterator[Job]:
        batch = reversed(self._store.batch.ended_jobs.values())
        fresh = [job for job in batch if owner in (None, job.owner.name)]
        whose = "?1 IS NULL" if owner is None else "owner = ?1"
        rows = self._rows(
            f"SELECT id FROM ended_jobs WHERE {whose} AND ended >= ?2 ORDER BY ended DESC LIMIT ?3",
            (owner, since, limit),
        )
        # An index has the ids. The rows are read as they are wanted, so a caller can pause.
        bodies = (self._store.body("ended_jobs WHERE id = ?", job) for (job,) in rows.fetchall())
        return islice(chain(fresh, map(JOB.decode, filter(None, bodies))), limit)

    def listed(self, jobs: Sequence[int] | None) -> dict[int, TaskSet]:
        if jobs is None:
            query = "SELECT name FROM facts WHERE name GLOB 'listed *' ORDER BY name DESC LIMIT ?"
            names = {name for (name,) in self._rows(query, (MOST_LISTED,))}
            names.update(name for name in self._store.batch.facts if name.startswith("listed "))
            jobs = sorted(int(name.partition(" ")[2]) for name in names)
        pending, found = self._store.batch.facts, {}
        for job, name in zip(jobs, map(_listing, jobs), strict=True):
            tasks = pending[name] if name in pending else self._store.fact(name, TaskSet)
            if isinstance(tasks, TaskSet):
                found[job] = tasks
        return found

    def set_listed(self, job: int, tasks: TaskSet) -> None:
        self._store.batch.facts[_listing(job)] = tasks or None

    def descendants(self, job: Job) -> list[Job]:
        """Those that have ended."""
        root = job.ancestors[0] if job.ancestors else job.id
        rows = self._rows("SELECT body FROM ended_jobs WHERE root = ? AND id > ?", (root, job.id))
        tree = [*(JOB.decode(body) for (body,) in rows), *self._store.batch.ended_jobs.values()]
        return [member for member in tree if job.id in member.ancestors]

    def records(self, job: int, after: int = 0, limit: int = 10_000) -> list[tuple[int, Record]]:
        rows = self._rows(
            "SELECT position, body FROM records WHERE job = ? AND position > ? "
            "ORDER BY position LIMIT ?",
            (job if 0 < job < 2**63 else 0, after, limit),
        )
        stored = [(position, _RECORD.decode(body)) for position, body in rows]
        batch = self._store.batch.records.items()
        return (stored + [(at, r) for at, r in batch if r.job == job and at > after])[:limit]

    def last_record(self, job: int) -> Record | None:
        fresh = (each for each in reversed(self._store.batch.records.values()) if each.job == job)
        body = self._store.body("records WHERE job = ? ORDER BY position DESC LIMIT 1", job)
        return next(fresh, _RECORD.decode(body) if body else None)

    def failed_tasks(self, job: Job) -> TaskSet:
        runs = tuple(run for record in self._failures(job) for run in record.tasks.runs)
        return TaskSet.of_runs(runs, job.spec.tasks.step)

    def first_failure(self, job: Job) -> Record | None:
        return next(self._failures(job, limit=1), None)

    def _failures(self, job: Job, limit: int = -1) -> Iterator[Record]:
        if not job.failed:
            return
        query = "SELECT body FROM records WHERE job = ? AND failed ORDER BY position LIMIT ?"
        for (body,) in self._rows(query, (job.id, limit)).fetchall():
            yield _RECORD.decode(body)
        for record in self._store.batch.records.values():
            if (
                record.job == job.id
                and record.disposition is Disposition.END
                and not record.succeeded
            ):
                yield record

    async def search(
        self, search: Search, after: int = 0, limit: int = 10_000
    ) -> list[tuple[int, Record]]:
        where, values = _where(search)
        rows = await self._read(
            f"SELECT position, body FROM records WHERE {where} AND position > ? "
            "ORDER BY position LIMIT ?",
            (*values, after, limit),
        )
        return [(position, _RECORD.decode(body)) for position, body in rows]

    async def totals(self, search: Search, by: tuple[Heading, ...]) -> list[Totals]:
        where, values = _where(search)
        key = "".join(f'"{heading}", ' for heading in by)
        groups = f"GROUP BY {key[:-2]} ORDER BY {key[:-2]}" if by else ""
        table, count, byte_seconds = "records", "count(*)", "memory * (user + system)"
        if search == Search(equal=search.equal):
            table, count, byte_seconds = "sums", "sum(records)", "byte_seconds"
        rows = await self._read(
            f"SELECT {key} {count}, total(wall), total(user), total(system), "
            f"total({byte_seconds}) FROM {table} WHERE {where} {groups}",
            values,
        )
        return [Totals(row[: len(by)], *row[len(by) :]) for row in rows if row[len(by)]]

    def prune(self, now: float, seconds: float, most: int, kept: Container[int] = ()) -> list[int]:
        """Forgets a few of the jobs that are too old or too many, and returns them."""
        oldest = self._rows(
            "SELECT id, ended FROM ended_jobs ORDER BY ended LIMIT ?", (PRUNED_AT_ONCE,)
        )
        jobs = [
            job
            for rank, (job, ended) in enumerate(oldest.fetchall())
            if (ended < now - seconds or rank < self._store.ended_jobs - most) and job not in kept
        ]
        with self._store.database as database:
            database.execute("BEGIN")
            for where in ("records WHERE job", "payloads WHERE job", "ended_jobs WHERE id"):
                database.executemany(f"DELETE FROM {where} = ?", [(job,) for job in jobs])
            database.executemany("DELETE FROM facts WHERE name = ?", [(_listing(j),) for j in jobs])
            if jobs:
                database.execute("DELETE FROM sums WHERE records = 0")
        self._store.ended_jobs -= len(jobs)
        return jobs

    def prune_receipts(self, now: float) -> bool:
        """Looks through the next few, and returns whether it is worth going on at once.

        A call that waits for its job needs its receipt for as long as the job lives.
        """
        (last,) = self._rows(
            "SELECT max(request) FROM "
            "(SELECT request FROM receipts WHERE request > ? ORDER BY request LIMIT ?)",
            (self._swept, RECEIPTS_AT_ONCE),
        ).fetchone()
        deleted = self._rows(
            "DELETE FROM receipts WHERE request > ?1 AND request <= ?2 AND time < ?3 "
            "AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job) "
            "AND NOT EXISTS (SELECT 1 FROM ended_jobs WHERE id = job AND ended >= ?3)",
            (self._swept, last, now - RECEIPT_SECONDS),
        )
        self._swept = last or b""
        return deleted.rowcount > RECEIPTS_AT_ONCE // 10

    async def _read(self, query: str, values: Sequence[object]) -> list[Any]:
        def fetch() -> list[Any]:
            with closing(schema.connect_to_read(self._store.path)) as database:
                return database.execute(query, values).fetchall()

        await self._committed()
        return await asyncio.to_thread(fetch)


def _listing(job: int) -> str:
    """The name of its fact; such names sort by job."""
    return f"listed {job:019}"


def _where(search: Search) -> tuple[str, list[object]]:
    # The index yields one name's records in order. For a pattern, every page would sort them all.
    is_pattern = any(mark in (search.name or "") for mark in "*?[")
    tests = {
        "+name GLOB ?" if is_pattern else "name = ?": search.name and _glob(search.name),
        "started >= ?": search.started_after,
        "started <= ?": search.started_before,
        **{f'"{heading}" = ?': value for heading, value in search.equal.items()},
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "1", list(given.values())


def _glob(pattern: str) -> str:
    return pattern.replace("[!", "[^")
