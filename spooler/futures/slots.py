"""How many programs the calling process can usefully run at once."""

import os
from functools import cache

from spooler.api import Client


@cache
def available_slots() -> int:
    """The slots that this job has or, if it is elastic, could get. Outside a job, the CPUs."""
    if elastic := os.environ.get("BPSPOOL_SLOTS"):
        return max(1, int(elastic))
    if attempt := os.environ.get("BPSPOOL_ATTEMPT"):
        job = Client().job(int(attempt.partition(".")[0]))
        return max(1, job.slots // max(1, job.running))
    return len(os.sched_getaffinity(0))
