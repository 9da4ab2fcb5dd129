"""The writes that wait for the next commit. A thing that changed many times is written once."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.msgpack import encode
from msgspec.structs import replace

from spooler.model.attempt import Attempt, Disposition, Record
from spooler.model.job import Job, Payload
from spooler.model.node import Node
from spooler.model.receipt import Receipt
from spooler.model.site import Definition
from spooler.model.user_log import UserLogEvent


@dataclass(slots=True)
class Batch:
    """None in place of a thing deletes it."""

    facts: dict[str, object] = field(default_factory=dict)
    nodes: dict[str, Node | None] = field(default_factory=dict)
    definitions: dict[tuple[str, str], Definition | None] = field(default_factory=dict)
    jobs: dict[int, Job] = field(default_factory=dict)
    payloads: dict[int, Payload] = field(default_factory=dict)
    attempts: dict[tuple[int, int], Attempt | None] = field(default_factory=dict)
    receipts: dict[bytes, Receipt] = field(default_factory=dict)
    ended_jobs: dict[int, Job] = field(default_factory=dict)
    records: dict[int, Record] = field(default_factory=dict)  # By position.
    log_events: dict[int, UserLogEvent] = field(default_factory=dict)  # By serial.

    def __bool__(self) -> bool:
        return any(_TABLES(self))

    def write(self, database: sqlite3.Connection) -> None:
        def put(table: str, rows: Iterable[tuple[object, ...]]) -> None:
            if listed := list(rows):
                marks = ",".join("?" * len(listed[0]))
                database.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", listed)

        def drop(table_where: str, keys: Iterable[tuple[object, ...]]) -> None:
            if listed := list(keys):
                database.executemany(f"DELETE FROM {table_where}", listed)

        put("facts", ((name, encode(it)) for name, it in self.facts.items() if it is not None))
        drop("facts WHERE name = ?", ((name,) for name, it in self.facts.items() if it is None))
        put("nodes", ((name, encode(node)) for name, node in self.nodes.items() if node))
        drop("nodes WHERE name = ?", ((name,) for name, node in self.nodes.items() if not node))
        put("definitions", ((*key, encode(each)) for key, each in self.definitions.items()))
        put("jobs", ((number, encode(job)) for number, job in self.jobs.items()))
        put("payloads", ((job, encode(_outline(each))) for job, each in self.payloads.items()))
        put("bulk", ((job, encode((p.environment, p.script))) for job, p in self.payloads.items()))
        put("attempts", ((*key, encode(each)) for key, each in self.attempts.items() if each))
        drop("attempts WHERE job = ? AND task = ?", (k for k, a in self.attempts.items() if not a))
        put("receipts", (_receipt_row(*item) for item in self.receipts.items()))
        put("records", (_record_row(*item) for item in self.records.items()))
        put("notes", ((serial, encode(event)) for serial, event in self.log_events.items()))
        put("ended_jobs", map(_ended_job_row, self.ended_jobs.values()))
        drop("jobs WHERE id = ?", ((job,) for job in self.ended_jobs))
        drop("bulk WHERE job = ?", ((job,) for job in self.ended_jobs))


_TABLES = attrgetter(*Batch.__slots__)


def _outline(payload: Payload) -> Payload:
    return replace(payload, environment=(), script=None)


def _receipt_row(request: bytes, receipt: Receipt) -> tuple[object, ...]:
    return request, receipt.time, receipt.jobs[-1] if receipt.jobs else 0, encode(receipt)


def _ended_job_row(job: Job) -> tuple[object, ...]:
    root = job.ancestors[0] if job.ancestors else None
    return job.id, job.owner.name, job.spec.name, root, job.ended, encode(job)


def _record_row(position: int, record: Record) -> tuple[object, ...]:
    grant, usage = record.grant, record.usage
    return (
        *(position, record.job, record.name, record.owner, record.group),
        *(record.project, record.account),
        grant.queue if grant else "",
        grant.shares[0].node if grant and grant.shares else "",
        grant.environment if grant else "",
        grant.slots if grant else 0,
        record.started or record.ended,
        record.ended - record.started if record.started else 0,
        *(usage.user_seconds, usage.system_seconds, usage.peak_memory),
        record.disposition is Disposition.END and not record.succeeded,
        encode(record),
    )
