"""Decides whether the file in the store's place is new, sound, damaged, or a restored backup.

A live store is always in WAL mode and a backup never is, so a plain copy of one is recognised.
The world has moved on since it was taken: agents, traces, scratch directories and users' files
know later ids. So its job ids go on above all that were given out, and its generation rises,
which gives every new attempt a number that no earlier one had.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from nodeagent.protocol.layout import TRACES
from spooler.store import schema, watermark
from spooler.store.batch import Batch
from spooler.store.errors import Damaged, diagnosed
from spooler.store.identity import Identity, is_key_pair, new_identity
from spooler.store.rows import fact, nodes, snapshot

UNKNOWN_IDS = 10**6  # Skipped when the watermark was lost with the old master.
CHECKED_AT_START = 64 << 20  # Bytes. A larger store is checked while the spooler serves.
_HEADER, _ROLLBACK_MODE = b"SQLite format 3\0", b"\1\1"


def side_files(path: Path) -> list[Path]:
    """Those in which SQLite keeps a database's latest changes."""
    return [path.with_name(f"{path.name}-{suffix}") for suffix in ("wal", "shm", "journal")]


def check_present(path: Path, agent: Path) -> None:
    """Comes before SQLite opens the file, since it would take an empty one for a new database."""
    afresh = f", or move {path.parent} aside to start an empty cluster"
    if path.exists() and not path.stat().st_size:
        raise Damaged(path, "is empty", afresh)
    if not path.exists() and (_has_served(path, agent) or side_files(path)[0].exists()):
        raise Damaged(path, "is missing, though its cluster's other files are there", afresh)


def check_pages(path: Path) -> None:
    """Reads the whole file."""
    with diagnosed(path), closing(schema.connect_to_read(path)) as database:
        _check_pages(database)


def check_copy(path: Path) -> None:
    """Raises a StoreError unless a spooler could start from it. Leaves it as a backup."""
    if not path.stat().st_size:
        raise Damaged(path, "is empty")
    with diagnosed(path), closing(schema.connect(path)) as database:
        database.execute("PRAGMA journal_mode = DELETE")
        _check_pages(database)
        checked_identity(database, path)
        snapshot(database)


def open_store(path: Path, agent: Path) -> sqlite3.Connection:
    """`agent` is the directory of the master's agent."""
    check_present(path, agent)
    if not path.exists():
        _create(path)
    restored = is_backup(path)
    if restored:  # SQLite would lay the replaced store's last changes over it.
        for file in side_files(path)[:2]:
            if file.exists():
                file.replace(file.with_name(f"replaced-{file.name}"))
    database = schema.connect(path)
    if path.stat().st_size <= CHECKED_AT_START:
        _check_pages(database)
    if not fact(database, "identity", Identity) and not _has_served(path, agent):
        _commit(database, identity=new_identity())
    cluster, mark = checked_identity(database, path).cluster, watermark.read(path)
    own_mark = mark if mark and mark.cluster == cluster else None
    if restored or mark is not own_mark:
        _renumber(database, own_mark, mark, agent)
    elif mark and mark.commits > (fact(database, "commits", int) or 0):
        as_it_is = f", or go on without them with `bpspool restore {path}`"
        raise Damaged(path, "has lost its latest changes", as_it_is)
    database.execute("PRAGMA journal_mode = WAL")
    return database


def _has_served(path: Path, agent: Path) -> bool:
    return watermark.path_beside(path).exists() or (agent / "journal").exists()


def is_backup(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(20)
    return header.startswith(_HEADER) and header[18:] == _ROLLBACK_MODE


def _create(path: Path) -> None:
    """Under another name, so that a start that fails leaves no half-made store."""
    fresh = path.with_suffix(".new")
    for file in (fresh, *side_files(fresh)):
        file.unlink(missing_ok=True)
    fresh.touch(0o600)
    with closing(schema.connect(fresh, is_new=True)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    fresh.replace(path)


def _check_pages(database: sqlite3.Connection) -> None:
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.rpartition("\n")[2])


def checked_identity(database: sqlite3.Connection, path: Path) -> Identity:
    identity = fact(database, "identity", Identity)
    if identity is None:
        raise Damaged(path, "has been emptied: it lacks the cluster's keys")
    pairs = [(n.public_key, n.secret_key) for n in nodes(database) if n.name == identity.master]
    if not all(is_key_pair(*pair) for pair in [(identity.public_key, identity.secret_key), *pairs]):
        raise Damaged(path, "holds a damaged key of the master's")
    return identity


def _renumber(
    database: sqlite3.Connection,
    own_mark: watermark.Watermark | None,
    mark: watermark.Watermark | None,
    agent: Path,
) -> None:
    """`mark` may be another cluster's, which then says nothing of this one's ids."""
    stored, traces = snapshot(database), _traced_jobs(agent)
    highest = max(stored.last_job, mark.highest_job if mark else 0, *traces)
    if own_mark:
        generation = max(stored.generation, own_mark.generation) + 1
    else:  # Only the clock can tell this restore from an earlier one of the same backup.
        generation = max(stored.generation + 1, int(time.time()))
        highest += UNKNOWN_IDS - highest % watermark.IDS_AT_ONCE
    unstarted = {job.id for job in stored.jobs if not job.started}
    foreign = mark is not own_mark
    _commit(
        database,
        last_job=highest,
        generation=generation,
        commits=mark.commits if mark else 0,
        last_note=max(fact(database, "last_note", int) or 0, mark.last_note if mark else 0),
        stale_traces=[j for j in traces if j > stored.last_job or j in unstarted or foreign],
    )


def _traced_jobs(agent: Path) -> list[int]:
    return [int(file.name) for file in (agent / TRACES).glob("*") if file.name.isdecimal()]


def _commit(database: sqlite3.Connection, **facts: object) -> None:
    with database:
        database.execute("BEGIN")
        Batch(facts).write(database)
