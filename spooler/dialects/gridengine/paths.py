"""The names of a task's input and output files."""

import os
import re
from functools import lru_cache

from spooler.model.job import Job

MAX_STEM = 200  # Bytes, which leaves room in a file's name for the job and the task.

_NAMES = rb"JOB_ID|JOB_NAME|TASK_ID|HOSTNAME"
_VARIABLE = re.compile(rb"\$(%s)|\$\{(%s)\}" % (_NAMES, _NAMES))
_UNSAFE = re.compile(r"[/\s]")


def has_variables(path: bytes) -> bool:
    return _VARIABLE.search(path) is not None


def resolve(path: bytes, directory: bytes, job: Job, task: int, host: str) -> bytes:
    """Makes a path absolute, and fills in its variables."""
    whole = path if path.startswith(b"/") else os.path.join(directory, path)
    if b"$" not in whole:
        return whole
    known = {
        b"JOB_ID": b"%d" % job.id,
        b"JOB_NAME": _stem(job.spec.name),
        b"TASK_ID": b"%d" % task,
        b"HOSTNAME": host.encode(),
    }
    return _VARIABLE.sub(lambda found: known[found[1] or found[2]], whole)


def default_name(job: Job, task: int, stream: bytes) -> bytes:
    """`NAME.o12.3`, where the stream is o, e, po or pe."""
    return _stem(job.spec.name) + b"." + stream + job.label(task).encode()


@lru_cache(maxsize=64)
def _stem(name: str) -> bytes:
    safe = _UNSAFE.sub("_", name) if name.strip(".") else "_"
    return safe.encode()[:MAX_STEM].decode(errors="ignore").encode()
