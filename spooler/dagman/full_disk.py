"""A DAG that cannot write its files holds itself, and goes on from its journal when released."""

import errno
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeagent.protocol.text import printable


class DagDiskFull(Exception):
    """It is no OSError, so that nothing takes it for the failure of a node or a script."""


def check(error: OSError, path: str) -> None:
    """Raises DiskFull if that is the error's cause."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        whole = printable(os.path.abspath(error.filename or path))
        raise DagDiskFull(f"the disk is full: cannot write {whole}: {error.strerror}") from None


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        check(error, path)
        raise


def hold(job: int, dagman: str, full: DagDiskFull) -> None:
    """The reason goes to the spooler, as no file here can take it. The hold ends this process."""
    reason = f"{full}; free some space, then run `condor_release {job}`"
    argv = [str(Path(dagman).with_name("condor_hold")), "-reason", reason, str(job)]
    subprocess.run(argv, stdout=subprocess.DEVNULL)
