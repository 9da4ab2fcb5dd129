"""Reads a user log: its events, and the ads that they add up to."""

import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import NamedTuple

from spooler.classad import Ad
from spooler.dialects.call import Call
from spooler.dialects.condor import user_log
from spooler.dialects.condor.cluster import JobStatus
from spooler.dialects.condor.selection import Selection
from spooler.model.refusal import Refusal

_EVENT = re.compile(rb"^(\d{3}) \((\d{1,18})\.(\d{1,18})\.\d+\) (\S+ \S+) (.*)", re.MULTILINE)
_ENDING = re.compile(rb"termination \((return value|signal) (\d{1,3})\)")
_HOLD = re.compile(rb"\n\t(.*)\n\tCode (\d{1,9}) Subcode (-?\d{1,10})")
_END = b"\n...\n"
_STATUSES = {
    user_log.SUBMITTED: JobStatus.IDLE,
    user_log.EXECUTING: JobStatus.RUNNING,
    user_log.EVICTED: JobStatus.IDLE,
    user_log.TERMINATED: JobStatus.COMPLETED,
    user_log.ABORTED: JobStatus.REMOVED,
    user_log.HELD: JobStatus.HELD,
    user_log.RELEASED: JobStatus.IDLE,
}


class LoggedEvent(NamedTuple):
    code: int
    cluster: int
    proc: int
    when: bytes
    headline: bytes
    text: bytes


class LogReader:
    def __init__(self, call: Call, path: str) -> None:
        self._call, self._path, self._offset = call, os.fsencode(path), 0

    async def new_events(self) -> AsyncIterator[LoggedEvent]:
        """Those that are whole. Raises the client's OSError."""
        while whole := (await self._call.read_part(self._path, self._offset)).rpartition(_END)[0]:
            self._offset += len(whole) + len(_END)
            for text in whole.split(_END):
                if found := _EVENT.search(text):
                    code, cluster, proc = map(int, found.groups()[:3])
                    yield LoggedEvent(code, cluster, proc, found[4], found[5], text + _END)


async def logged_ads(call: Call, path: str, selection: Selection) -> Iterator[Ad]:
    """An ad for each proc that the log tells of, in their order."""
    procs: dict[tuple[int, int], dict[str, object]] = {}
    await call.logs_written()
    try:
        async for event in LogReader(call, path).new_events():
            if event.code in _STATUSES and selection.names(event.cluster, event.proc):
                identity = {"ClusterId": event.cluster, "ProcId": event.proc, "Owner": "???"}
                procs.setdefault((event.cluster, event.proc), identity).update(_news(event))
    except OSError as error:
        raise Refusal(f"cannot read the user log {path}: {error.strerror}") from None
    return filter(selection.accepts, (Ad(procs[each]) for each in sorted(procs)))


def _news(event: LoggedEvent) -> dict[str, object]:
    news: dict[str, object] = {"JobStatus": _STATUSES[event.code].value}
    with suppress(ValueError, OverflowError):
        when = int(time.mktime(time.strptime(event.when.decode(), "%Y-%m-%d %H:%M:%S")))
        news["EnteredCurrentStatus"] = when
        if event.code in (user_log.SUBMITTED, user_log.TERMINATED):
            news["QDate" if event.code == user_log.SUBMITTED else "CompletionDate"] = when
    if ending := _ENDING.search(event.text):
        news["ExitBySignal"] = by_signal = ending[1] == b"signal"
        news["ExitSignal" if by_signal else "ExitCode"] = int(ending[2])
    if event.code == user_log.HELD and (hold := _HOLD.search(event.text)):
        news["HoldReason"] = hold[1].decode(errors="replace")
        news["HoldReasonCode"], news["HoldReasonSubCode"] = int(hold[2]), int(hold[3])
    return news
