"""The tables, and the steps that bring any released store up to date.

A `body` is a model struct in MessagePack, by field name: a new field needs a default and no
migration. Other columns repeat what searches need. A released step is never edited. `bulk` holds a
payload's environment and script, which go when the job ends; the rest stays with the history.
`sums` has the totals of `records`, kept by triggers, so that qacct need not read them all.
"""

import sqlite3
from pathlib import Path

from spooler.store.errors import Damaged, StoreError

MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE nodes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE definitions (section TEXT, name TEXT, body BLOB NOT NULL,
        PRIMARY KEY (section, name));
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE payloads (job INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE bulk (job INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE attempts (job INTEGER, task INTEGER, body BLOB NOT NULL,
        PRIMARY KEY (job, task)) WITHOUT ROWID;
    CREATE TABLE receipts (request BLOB PRIMARY KEY, time REAL, job INTEGER, body BLOB NOT NULL)
        WITHOUT ROWID;
    CREATE TABLE ended_jobs (id INTEGER PRIMARY KEY, owner TEXT, name TEXT, root INTEGER,
        ended REAL, body BLOB NOT NULL);
    CREATE INDEX ended_jobs_by_time ON ended_jobs (ended);
    CREATE INDEX ended_jobs_by_owner ON ended_jobs (owner, ended);
    CREATE INDEX ended_jobs_by_root ON ended_jobs (root) WHERE root IS NOT NULL;
    CREATE TABLE records (position INTEGER PRIMARY KEY, job INTEGER, name TEXT, owner TEXT,
        "group" TEXT, project TEXT, account TEXT, queue TEXT, host TEXT, environment TEXT,
        slots INTEGER, started REAL, wall REAL, user REAL, system REAL, memory INTEGER,
        failed INTEGER, body BLOB NOT NULL);
    CREATE INDEX records_by_job ON records (job);
    CREATE INDEX records_by_name ON records (name);
    CREATE TABLE sums (owner TEXT, "group" TEXT, project TEXT, account TEXT, queue TEXT, host TEXT,
        environment TEXT, slots INTEGER, records INTEGER, wall REAL, user REAL, system REAL,
        byte_seconds REAL,
        PRIMARY KEY (owner, "group", project, account, queue, host, environment, slots))
        WITHOUT ROWID;
    CREATE TRIGGER add_to_sums AFTER INSERT ON records BEGIN
        INSERT INTO sums VALUES (new.owner, new."group", new.project, new.account, new.queue,
            new.host, new.environment, new.slots, 1, new.wall, new.user, new.system,
            new.memory * (new.user + new.system))
        ON CONFLICT (owner, "group", project, account, queue, host, environment, slots)
        DO UPDATE SET records = records + 1, wall = wall + new.wall,
            user = user + new.user, system = system + new.system,
            byte_seconds = byte_seconds + excluded.byte_seconds;
    END;
    CREATE TRIGGER take_from_sums AFTER DELETE ON records BEGIN
        UPDATE sums SET records = records - 1, wall = max(0, wall - old.wall),
            user = max(0, user - old.user), system = max(0, system - old.system),
            byte_seconds = max(0, byte_seconds - old.memory * (old.user + old.system))
        WHERE (owner, "group", project, account, queue, host, environment, slots) = (old.owner,
            old."group", old.project, old.account, old.queue, old.host, old.environment, old.slots);
    END;
    CREATE TABLE notes (serial INTEGER PRIMARY KEY, body BLOB NOT NULL);
    """,
)


def connect(path: Path, is_new: bool = False) -> sqlite3.Connection:
    """Brings the store up to date. Every commit on this connection reaches the disk."""
    connection = _connect(path)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} has format {version}, and this bpspool reads up to {len(MIGRATIONS)}; "
            "install the newer release again"
        )
    if version <= 0 and not is_new:
        raise Damaged(path, "has been emptied, or is not a store of bpspool's")
    connection.execute("PRAGMA synchronous = FULL")
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
    return connection


def connect_to_read(path: Path) -> sqlite3.Connection:
    """A second connection, for long reads in a thread beside the spooler's loop."""
    connection = _connect(path)
    connection.execute("PRAGMA query_only = ON")
    return connection


def _connect(path: Path) -> sqlite3.Connection:
    """SQLite would otherwise make an empty database in the place of a missing one."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", isolation_level=None, uri=True)
