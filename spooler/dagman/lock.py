"""The lock file, which keeps two jobs from running one DAG."""

import errno
import fcntl
import os
from contextlib import suppress

from spooler.dagman import full_disk
from spooler.model.refusal import Refusal


def take_lock(path: str, job: int) -> None:
    """It is held until this process ends."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno == errno.EWOULDBLOCK:  # Any other is a file system that has no locks.
            raise in_use(holder(path)) from None
    with full_disk.writing(path):  # In this order, a full disk never leaves it without a holder.
        os.ftruncate(descriptor, os.write(descriptor, b"%d\n" % job))


def holder(path: str) -> int | None:
    """The job that took it and has not finished, though it may be held or removed."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return int(file.read(18))
    return None


def in_use(job: int | None) -> Refusal:
    return Refusal(f"this DAG is already in the queue, as job {job}; wait for it, or condor_rm it")
