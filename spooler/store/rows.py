"""Reads the model's structs from their rows."""

import sqlite3
from typing import Any, Generic, TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.model.site import Definition
from spooler.model.snapshot import Snapshot, UsageSnapshot

T = TypeVar("T")


class RowDecoder(Generic[T]):
    """SQLite keeps no checksums, so damage inside a row shows only here."""

    def __init__(self, kind: type[T]) -> None:
        self._decoder = Decoder(kind)

    def decode(self, body: bytes) -> T:
        try:
            return self._decoder.decode(body)
        except (DecodeError, UnicodeDecodeError, TypeError):
            raise sqlite3.DatabaseError("a row is missing or cannot be read") from None


JOB, _ATTEMPT, _NODE = RowDecoder(Job), RowDecoder(Attempt), RowDecoder(Node)
_DEFINITION: RowDecoder[Any] = RowDecoder(Definition | None)  # type: ignore[arg-type]


def fact(database: sqlite3.Connection, name: str, kind: type[T]) -> T | None:
    row = database.execute("SELECT body FROM facts WHERE name = ?", (name,)).fetchone()
    return RowDecoder(kind).decode(row[0]) if row else None


def nodes(database: sqlite3.Connection) -> list[Node]:
    return [_NODE.decode(body) for (body,) in database.execute("SELECT body FROM nodes")]


def snapshot(database: sqlite3.Connection) -> Snapshot:
    rows = database.execute
    return Snapshot(
        last_job=fact(database, "last_job", int) or 0,
        jobs=[JOB.decode(body) for (body,) in rows("SELECT body FROM jobs ORDER BY id")],
        attempts=[_ATTEMPT.decode(body) for (body,) in rows("SELECT body FROM attempts")],
        nodes=nodes(database),
        definitions={
            (section, name): _DEFINITION.decode(body)
            for section, name, body in rows("SELECT * FROM definitions")
        },
        generation=fact(database, "generation", int) or 0,
        usage=fact(database, "usage", UsageSnapshot) or UsageSnapshot(),
    )
