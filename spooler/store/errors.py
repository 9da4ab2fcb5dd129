"""What can be wrong with a store, each in one line with its cure."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spooler.model.refusal import Refusal

NEARLY_FULL = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class StoreError(Refusal):
    pass


class Damaged(StoreError):
    """Trying again will not help."""

    def __init__(self, path: Path, cause: str, otherwise: str = "") -> None:
        super().__init__(
            f"{path} {cause}; put a backup in its place with `bpspool restore FILE`{otherwise}"
        )
        self.cause = cause


class DiskFull(StoreError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"the spooler's disk is full; have an admin free space in {folder}")


def is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize < NEARLY_FULL or (disk.f_files > 0 and not disk.f_favail)


@contextmanager
def diagnosed(path: Path) -> Iterator[None]:
    """Turns a failure of the store at `path`, or a lack of room beside it, into a StoreError."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_ROOM:
            raise
        raise diagnose(path, error) from None


def diagnose(path: Path, error: sqlite3.DatabaseError | OSError) -> StoreError:
    if isinstance(error, OSError):
        code = sqlite3.SQLITE_FULL if error.errno in _NO_ROOM else sqlite3.SQLITE_IOERR
    else:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    # A plain SQLITE_ERROR is a table or a column that is not there.
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return Damaged(path, f"is damaged ({error})")
    if code == sqlite3.SQLITE_FULL or is_full(path.parent):
        return DiskFull(path.parent)
    return StoreError(f"{path}: {error}; check its disk, its quota and its permissions")
