"""Words for what a job leaves behind: processes, its TMPDIR, and a full disk."""

import errno
import os
import time
from collections import Counter
from collections.abc import Iterable

from spooler.model.attempt import KeptScratch, Record

FREE_SPACE = "free some space there, and run the job again"
_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))


def name_programs(names: Iterable[str]) -> str:
    counted = Counter(names).items()
    return ", ".join(name if n == 1 else f"{name} ({n} processes)" for name, n in counted)


def describe_kept(kept: KeptScratch, now: float) -> str:
    until = time.strftime("%F %R", time.localtime(kept.until))
    tense = "is" if now < kept.until else "was"
    what = "anything that it put in its TMPDIR" if kept.unreported else "its TMPDIR"
    return f"{what}, as {kept.host} saw it, {tense} kept until {until}: {kept.tmpdir}"


def met_full_disk(record: Record) -> bool:
    """Agents and ghosts report many faults as a line alone, which quotes the system's error."""
    return any(words in record.detail for words in _NO_ROOM)
