"""What a proc's earlier runs have left in its ad. Listings, rules and requests all read these."""

from spooler.model.job import Job

NAMES = frozenset(
    [
        *("numjobstarts", "jobruncount", "numshadowstarts", "numjobmatches", "numjobcompletions"),
        *("numholds", "memoryusage", "residentsetsize", "imagesize", "exitcode", "exitsignal"),
    ]
)


def starts(count: int) -> dict[str, object]:
    """HTCondor counts these apart, but here a match, its shadow and its start are one event."""
    return dict.fromkeys(("NumJobStarts", "JobRunCount", "NumShadowStarts", "NumJobMatches"), count)


NONE = starts(0) | {"NumJobCompletions": 0, "NumHolds": 0}


def memory(peak: int) -> dict[str, object]:
    known = {"MemoryUsage": -(-peak >> 20), "ResidentSetSize": peak >> 10, "ImageSize": peak >> 10}
    return {**known} if peak else {}


def of(job: Job, task: int, started: int | None = None) -> dict[str, object]:
    """`started` is how often, for a task that runs now."""
    known = starts(job.attempts_made.get(task, 0) if started is None else started)
    known["NumJobCompletions"] = job.exits.get(task, 0)
    known["NumHolds"] = next((n for n, tasks in job.times_held.items() if task in tasks), 0)
    if last := job.last_runs.get(task):
        known |= memory(last.peak_memory)
        if ending := last.ending:
            known["ExitBySignal"] = bool(ending.signal)
            known["ExitSignal" if ending.signal else "ExitCode"] = ending.signal or ending.status
    return known
