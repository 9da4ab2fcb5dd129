"""The spooler's durable memory. Writes gather in a batch, and reads see them at once."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from msgspec.msgpack import Decoder, decode
from msgspec.structs import replace

from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job, Payload
from spooler.model.node import Node
from spooler.model.note import Note
from spooler.model.receipt import Receipt
from spooler.model.site import Definition
from spooler.model.snapshot import Snapshot
from spooler.store import schema
from spooler.store.batch import Batch
from spooler.store.reserve import Reserve

T = TypeVar("T")
CACHED_PAYLOADS = 64

JOB = Decoder(Job)
_PAYLOAD = Decoder(Payload)
_BULK = Decoder(tuple[tuple[bytes, ...], bytes | None])


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = schema.connect(path)
        self.batch = Batch()
        self.reserve = Reserve(path.with_name("reserve"))
        self.trouble = ""  # Why the last commit failed.
        (self.ended_jobs,) = self.database.execute("SELECT count(*) FROM ended_jobs").fetchone()
        self._payloads: dict[int, Payload] = {}
        self._last_position = self.fact("last_position", int) or 0
        self._last_note = self.fact("last_note", int) or 0
        self._written_notes: list[tuple[int]] = []

    def load(self) -> Snapshot:
        rows = self.database.execute
        return Snapshot(
            last_job=self.fact("last_job", int) or 0,
            jobs=[JOB.decode(body) for (body,) in rows("SELECT body FROM jobs ORDER BY id")],
            attempts=[decode(body, type=Attempt) for (body,) in rows("SELECT body FROM attempts")],
            nodes=[decode(body, type=Node) for (body,) in rows("SELECT body FROM nodes")],
            definitions={
                (section, name): decode(body, type=Definition | None)
                for section, name, body in rows("SELECT * FROM definitions")
            },
        )

    def fact(self, name: str, kind: type[T]) -> T | None:
        """One of the single values, such as the spooler's key, as last committed."""
        body = self.body("facts WHERE name = ?", name)
        return decode(body, type=kind) if body else None

    def payload(self, job: int) -> Payload:
        payload = self.batch.payloads.get(job) or self._payloads.get(job)
        if payload is None:
            bulk = self.body("bulk WHERE job = ?", job)
            environment, script = _BULK.decode(bulk) if bulk else ((), None)
            payload = replace(self.outline(job), environment=environment, script=script)
            self._cache(job, payload)
        return payload

    def outline(self, job: int) -> Payload:
        """The payload, perhaps without its environment and script."""
        pending = self.batch.payloads.get(job)
        return pending or _PAYLOAD.decode(self.body("payloads WHERE job = ?", job))

    def put_payload(self, job: int, payload: Payload) -> None:
        self.batch.payloads[job] = payload
        self._cache(job, payload)

    def receipt(self, request: bytes) -> Receipt | None:
        body = self.body("receipts WHERE request = ?", request)
        return self.batch.receipts.get(request) or (decode(body, type=Receipt) if body else None)

    def add_record(self, record: Record) -> None:
        self._last_position += 1
        self.batch.records[self._last_position] = record
        self.batch.facts["last_position"] = self._last_position

    def add_note(self, note: Note) -> int:
        """Serials follow the clock, so that they still rise after a backup is put in place."""
        serial = self._last_note = max(self._last_note + 1, int(note.time * 1e6))
        self.batch.notes[serial] = note
        self.batch.facts["last_note"] = serial
        return serial

    def notes(self) -> list[tuple[int, Note]]:
        rows = self.database.execute("SELECT * FROM notes ORDER BY serial")
        return [(serial, decode(body, type=Note)) for serial, body in rows]

    def drop_notes(self, serials: Iterable[int]) -> None:
        """They go with the next commit. One that outlives a crash is not written again."""
        self._written_notes += [(serial,) for serial in serials]

    def body(self, table_where: str, key: object) -> bytes:
        row = self.database.execute(f"SELECT body FROM {table_where}", (key,)).fetchone()
        return row[0] if row else b""

    def commit(self) -> bool:
        """False if the disk would not take the batch, which then stays for another try."""
        while self.batch:
            try:
                self.database.execute("BEGIN")
                self.batch.write(self.database)
                self.database.executemany("DELETE FROM notes WHERE serial = ?", self._written_notes)
                self.database.execute("COMMIT")
                self._written_notes = []
                self.ended_jobs += len(self.batch.ended_jobs)
                self.batch, self.trouble = Batch(), ""
            except sqlite3.OperationalError as error:
                if self.database.in_transaction:
                    self.database.execute("ROLLBACK")
                self.trouble = str(error)
                if not self.reserve.spend():
                    return False
        return True

    def _cache(self, job: int, payload: Payload) -> None:
        self._payloads[job] = payload
        if len(self._payloads) > CACHED_PAYLOADS:
            del self._payloads[next(iter(self._payloads))]
