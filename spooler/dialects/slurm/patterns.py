"""Fills in the names of output files, such as slurm-%A_%a.out."""

import os
import re
from collections.abc import Mapping

NO_TASK = 4294967294  # What %a gives in a job that is no array.
_MARK = re.compile(rb"%(\d{0,9})([%A-Za-z])")
_WIDEST = 10

Values = Mapping[str, int | str]


def of_job(job: int, own_id: int, task: int | None, name: str, user: str, node: str) -> Values:
    """For a script. A step sets J, s, N, n and t anew."""
    index = NO_TASK if task is None else task
    of_script: Values = {"J": own_id, "s": "batch", "N": node.partition(".")[0], "n": 0, "t": 0}
    return {"A": job, "a": index, "j": own_id, "u": user, "x": name, "%": "%", **of_script}


def fill(pattern: bytes, values: Values, directory: bytes) -> bytes:
    """Gives a full path. A backslash anywhere turns the marks off."""

    def value(mark: re.Match[bytes]) -> bytes:
        found = values.get(mark[2].decode())
        if isinstance(found, int):
            return b"%0*d" % (min(int(mark[1] or 0), _WIDEST), found)
        return mark[0] if found is None else os.fsencode(found)

    name = pattern.replace(b"\\", b"") if b"\\" in pattern else _MARK.sub(value, pattern)
    return os.path.join(directory, name)


def has_marks(pattern: bytes) -> bool:
    return bool(_MARK.search(pattern))
