"""The spooler's durable memory. Writes gather in a batch, and reads see them at once."""

import logging
import os
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import replace

from spooler.model.attempt import Record
from spooler.model.job import Payload
from spooler.model.receipt import Receipt
from spooler.model.snapshot import Snapshot
from spooler.model.user_log import UserLogEvent
from spooler.store import recovery, rows, watermark
from spooler.store.batch import Batch
from spooler.store.errors import Damaged, DiskFull, StoreError, diagnose, diagnosed
from spooler.store.reserve import Reserve
from spooler.store.rows import RowDecoder

T = TypeVar("T")
CACHED_PAYLOADS = 64

_PAYLOAD, _RECEIPT, _LOG_EVENT = RowDecoder(Payload), RowDecoder(Receipt), RowDecoder(UserLogEvent)
_BULK = RowDecoder(tuple[tuple[bytes, ...], bytes | None])
_SCRIPT = RowDecoder(tuple[Raw, bytes | None])

log = logging.getLogger(__name__)


class Store:
    def __init__(self, path: Path, agent: Path | None = None) -> None:
        """`agent` is the directory of the master's agent. Raises a StoreError."""
        self.path, self._agent = path, agent or path.with_name("agent")
        self.batch = Batch()
        self.trouble = ""  # Why the last commit failed, with the cure.
        self.damage = ""  # What a read or a write has met since the start, with the cure.
        self._payloads: dict[int, Payload] = {}
        self._written_log_events: list[tuple[int]] = []
        self._open()

    def _open(self) -> None:
        self.reserve = Reserve(self.path.with_name("reserve"))
        while True:
            try:
                with diagnosed(self.path):
                    self.database = recovery.open_store(self.path, self._agent)
                    self.identity = recovery.checked_identity(self.database, self.path)
                    self._inode = self.path.stat().st_ino
                    self._watermark = watermark.open_beside(self.path)
                    return self._read_counters()
            except DiskFull:
                if not self.reserve.spend():
                    raise

    def _read_counters(self) -> None:
        (self.ended_jobs,) = self.database.execute("SELECT count(*) FROM ended_jobs").fetchone()
        self._last_position = self.fact("last_position", int) or 0
        self._last_log_event = self.fact("last_note", int) or 0
        self._commits = self.fact("commits", int) or 0
        self._generation = self.fact("generation", int) or 0
        self._set_ids_aside(self.fact("last_job", int) or 0)

    def load(self) -> Snapshot:
        return rows.snapshot(self.database)

    def fact(self, name: str, kind: type[T]) -> T | None:
        """One of the single values, such as the spooler's key, as last committed."""
        return rows.fact(self.database, name, kind)

    def obstacle(self, size: int = 0) -> str:
        """Why it cannot be trusted with `size` bytes of new work, with the cure; or nothing."""
        if self.damage or self.trouble:
            return self.damage or self.trouble
        try:
            file = self.path.stat()
        except FileNotFoundError:
            return str(Damaged(self.path, "was removed while the spooler ran"))
        if file.st_ino != self._inode or not file.st_size:
            return str(Damaged(self.path, "was replaced or emptied while the spooler ran"))
        return "" if self.reserve.has_room(size) else str(DiskFull(self.path.parent))

    def failed(self, error: sqlite3.DatabaseError | OSError | StoreError) -> StoreError:
        """Names what a read or a write has met. Damage is remembered, and logged once."""
        found = error if isinstance(error, StoreError) else diagnose(self.path, error)
        if isinstance(found, Damaged) and not self.damage:
            self.damage = str(found)
            log.error("%s", found)
        return found

    def payload(self, job: int) -> Payload:
        payload = self.batch.payloads.get(job) or self._payloads.get(job)
        if payload is None:
            bulk = self.body("bulk WHERE job = ?", job)
            environment, script = _BULK.decode(bulk) if bulk else ((), None)
            payload = replace(self.outline(job), environment=environment, script=script)
            self._cache(job, payload)
        return payload

    def arguments(self, jobs: range) -> dict[int, tuple[bytes, ...]]:
        """Of those jobs' scripts or programs. Listings ask this of very many."""
        rows = self.database.execute(
            "SELECT job, p.body, b.body FROM payloads p LEFT JOIN bulk b USING (job) "
            "WHERE job >= ? AND job < ?",
            (jobs.start, jobs.stop),
        )
        found = {}
        for job, outline, bulk in rows:
            has_script = bool(bulk) and _SCRIPT.decode(bulk)[1] is not None
            found[job] = _PAYLOAD.decode(outline).argv[not has_script :]
        for job in self.batch.payloads.keys() & jobs:
            pending = self.batch.payloads[job]
            found[job] = pending.argv[pending.script is None :]
        return found

    def outline(self, job: int) -> Payload:
        """The payload, perhaps without its environment and script."""
        pending = self.batch.payloads.get(job)
        return pending or _PAYLOAD.decode(self.body("payloads WHERE job = ?", job))

    def put_payload(self, job: int, payload: Payload) -> None:
        self.batch.payloads[job] = payload
        self._cache(job, payload)

    def receipt(self, request: bytes) -> Receipt | None:
        body = self.body("receipts WHERE request = ?", request)
        return self.batch.receipts.get(request) or (_RECEIPT.decode(body) if body else None)

    def add_record(self, record: Record) -> None:
        self._last_position += 1
        self.batch.records[self._last_position] = record
        self.batch.facts["last_position"] = self._last_position

    def add_log_event(self, event: UserLogEvent) -> int:
        """Serials follow the clock, so that they still rise after a backup is put in place."""
        serial = self._last_log_event = max(self._last_log_event + 1, int(event.time * 1e6))
        self.batch.log_events[serial] = event
        self.batch.facts["last_note"] = serial
        return serial

    def log_events(self) -> list[tuple[int, UserLogEvent]]:
        found = self.database.execute("SELECT * FROM notes ORDER BY serial")
        return [(serial, _LOG_EVENT.decode(body)) for serial, body in found]

    def drop_log_events(self, serials: Iterable[int]) -> None:
        """They go with the next commit. One that outlives a crash is not written again."""
        self._written_log_events += [(serial,) for serial in serials]

    def body(self, table_where: str, key: object) -> bytes:
        row = self.database.execute(f"SELECT body FROM {table_where}", (key,)).fetchone()
        return row[0] if row else b""

    def commit(self) -> bool:
        """False if the disk would not take the batch, which then stays for another try."""
        while self.batch:
            try:
                if (newest := max((*self.batch.jobs, *self.batch.ended_jobs, 0))) > self._highest:
                    self._set_ids_aside(newest)
                self.batch.facts["commits"] = self._commits + 1
                self.database.execute("BEGIN")
                self.batch.write(self.database)
                self.database.executemany(
                    "DELETE FROM notes WHERE serial = ?", self._written_log_events
                )
                self.database.execute("COMMIT")
                self._written_log_events = []
                self.ended_jobs += len(self.batch.ended_jobs)
                self.batch, self.trouble = Batch(), ""
                self._commits += 1
                with suppress(OSError):  # A watermark that lags behind says nothing false.
                    self._mark(self._highest)
            except (sqlite3.DatabaseError, OSError) as error:
                if self.database.in_transaction:
                    self.database.execute("ROLLBACK")
                failure = self.failed(error)
                self.trouble = str(failure)
                if isinstance(failure, Damaged) or not self.reserve.spend():
                    return False
        return True

    def close(self) -> None:
        """Leaves all of the store in its one file, unless somebody is reading it."""
        with suppress(sqlite3.DatabaseError):
            self.database.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")

    def _set_ids_aside(self, job: int) -> None:
        """The watermark is on disk before an id below it is given out."""
        highest = (job // watermark.IDS_AT_ONCE + 1) * watermark.IDS_AT_ONCE
        self._mark(highest, sync=True)
        self._highest = highest

    def _mark(self, highest: int, sync: bool = False) -> None:
        mark = self.identity.cluster, self._generation, highest, self._commits, self._last_log_event
        watermark.write(self._watermark, watermark.Watermark(*mark))
        if sync:
            os.fdatasync(self._watermark)

    def _cache(self, job: int, payload: Payload) -> None:
        self._payloads[job] = payload
        if len(self._payloads) > CACHED_PAYLOADS:
            del self._payloads[next(iter(self._payloads))]
