"""Finds the tasks that a build with an older agent protocol left running, and writes nothing."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from nodeagent.protocol import wire
from spooler.model.attempt import Attempt
from spooler.store.errors import StoreError
from spooler.store.recovery import is_backup
from spooler.store.rows import JOB, RowDecoder

_ATTEMPT = RowDecoder(Attempt)


class OldTasks(StoreError):
    """Trying again will not help."""


def refuse_old_tasks(path: Path) -> None:
    """Comes before the store is opened, which may convert it, so that the old build can go on.

    A backup is let through: what ran when it was taken cannot be waited for.
    """
    if not path.exists() or is_backup(path):
        return
    names = []
    with (
        suppress(sqlite3.DatabaseError),  # Opening the store names the damage.
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        for (body,) in database.execute("SELECT body FROM attempts"):
            if (attempt := _ATTEMPT.decode(body)).is_outdated:
                row = database.execute("SELECT body FROM jobs WHERE id = ?", (attempt.id.job,))
                job = JOB.decode((row.fetchone() or (b"",))[0])
                names.append(job.label(attempt.id.task))
    if names:
        raise OldTasks(
            "tasks of an older bpspool are still running, and this build cannot take them over: "
            f"{wire.name_some(names)}; put the old build back until they end, or start with "
            "`bpspool up --end-old-tasks` to end them as lost"
        )
