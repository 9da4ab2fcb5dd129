"""`bpspool advise`: the rules that recent jobs' traces call for."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from nodeagent.protocol.trace import Trace, read_trace
from spooler.admin.session import ask
from spooler.admin.trace_advice import advice
from spooler.model.refusal import Refusal
from spooler.model.requests import TracePlace, TraceQuery

MAX_BYTES = 64 << 20


def advise() -> None:
    """Suggest rules from what recent jobs have run.

    It prints `move` for a program that stayed with its script but was heavy, `stay` for one that
    was too short to be worth moving, and `need` for one that used much memory or several cores.
    Copy the lines that you want into ~/.config/bpspool/rules.
    """
    place = ask(TraceQuery(None), TracePlace)
    folder = Path(place.path)
    jobs = list(_newest_readable(folder, place.master))
    lines = list(advice(_read(folder, jobs, place.master)))
    print(f"# Traces read: {len(jobs)}.", *lines or ["# No rule needs to change."], sep="\n")


def _newest_readable(folder: Path, master: str) -> Iterator[int]:
    try:
        jobs = [int(name) for name in os.listdir(folder) if name.isdecimal()]
    except OSError as error:
        cause = f"cannot list the traces in {folder}: {error.strerror}"
        raise Refusal(f"{cause}; run this command on {master}") from None
    room = MAX_BYTES
    for job in sorted(jobs, reverse=True):
        with contextlib.suppress(OSError):  # A job may leave the history at any moment.
            if room > 0 and os.access(folder / str(job), os.R_OK):
                room -= (folder / str(job)).stat().st_size
                yield job


def _read(folder: Path, jobs: list[int], master: str) -> Iterator[tuple[int, Trace]]:
    for job in jobs:
        with contextlib.suppress(OSError):
            yield job, read_trace(folder / str(job), master)
