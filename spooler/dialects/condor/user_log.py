"""The events of a user log, in HTCondor's format."""

import os
import time
from collections.abc import Callable, Iterator

from nodeagent.protocol.text import printable
from spooler.dialects.condor.cluster import slot_name
from spooler.dialects.condor.description import Description, decode
from spooler.dialects.condor.proc import Proc
from spooler.dialects.durations import format_duration
from spooler.model.attempt import Disposition, Failure, Grant, Record
from spooler.model.refusal import Refusal
from spooler.model.user_log import LogEventKind, UserLogEvent

SUBMITTED, EXECUTING, EVICTED, TERMINATED, ABORTED, HELD, RELEASED = 0, 1, 4, 5, 9, 12, 13
IMAGE_SIZE = 6
Entry = tuple[int, list[str]]  # Its code, and its lines.


def entries(event: UserLogEvent, request: bytes) -> Iterator[tuple[bytes, bytes]]:
    if entry := _ENTRIES[event.kind](event):
        description, record = decode(request), event.record
        if entry[0] == TERMINATED and record and record.grant and record.grant.shares:
            yield from _entries(event, description, _peak_memory(record))
        yield from _entries(event, description, entry)


def _entries(
    event: UserLogEvent, description: Description, entry: Entry
) -> Iterator[tuple[bytes, bytes]]:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
    code, text = entry[0], "\n".join(entry[1])
    for task in event.tasks:
        proc = Proc(description, event.job, task)
        try:
            paths = proc.logs
            remark = proc.text("submit_event_notes") if code == SUBMITTED else ""
        except Refusal:  # It is held for this when its turn comes.
            continue
        more = f"    {printable(remark)}\n" if remark else ""
        written = f"{code:03} ({event.job:03}.{task:03}.000) {when} {text}\n{more}...\n".encode()
        for path in paths:
            yield os.fsencode(path), written


def _submitted(event: UserLogEvent) -> Entry:
    return SUBMITTED, [f"Job submitted from host: <{event.host}>"]


def _started(event: UserLogEvent) -> Entry:
    lines = [f"Job executing on host: <{event.host}>"]
    if event.grant and event.grant.shares:
        share = event.grant.shares[0]
        lines.append(f"\tSlotName: {slot_name(event.host, share.slots)}")
        lines += [f"\tCpus = {len(share.slots)}", f"\tMemory = {share.memory >> 20}"]
    return EXECUTING, lines


def _held(event: UserLogEvent) -> Entry | None:
    if (reason := event.reason) is None:
        return None
    codes = f"\tCode {reason.code} Subcode {reason.subcode}"
    return HELD, ["Job was held.", f"\t{printable(reason.text)}", codes]


def _accounted(event: UserLogEvent) -> Entry | None:
    record = event.record
    if record is None or record.failure in (Failure.HELD, Failure.ERROR):  # Its hold tells.
        return None
    if record.disposition is Disposition.END:
        if record.failure is None:
            return _terminated(record)
        return ABORTED, ["Job was aborted.", f"\t{printable(record.detail)}"]
    if record.failure is Failure.REQUEUED and record.ending:
        lines = ["\t(0) Job terminated and was requeued", *_usage(record, "Run"), *_bytes("Run")]
        return EVICTED, ["Job was evicted.", *lines, *_how(record), f"\t{printable(record.detail)}"]
    return _evicted(event)


def _evicted(event: UserLogEvent) -> Entry:
    lines = ["Job was evicted.", "\t(0) CPU times", *_usage(event.record, "Run"), *_bytes("Run")]
    return EVICTED, lines + ([f"\t{printable(event.record.detail)}"] if event.record else [])


def _peak_memory(record: Record) -> Entry:
    kilobytes = record.usage.peak_memory >> 10
    return IMAGE_SIZE, [
        f"Image size of job updated: {kilobytes}",
        f"\t{-(-kilobytes >> 10)}  -  MemoryUsage of job (MB)",
        f"\t{kilobytes}  -  ResidentSetSize of job (KB)",
    ]


def _terminated(record: Record) -> Entry:
    lines = ["Job terminated.", *_how(record), *_usage(record, "Run"), *_usage(record, "Total")]
    lines += _bytes("Run") + _bytes("Total")
    if record.grant and record.grant.shares:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.ended))
        signal = record.ending.signal if record.ending else 0
        how = f"signal {signal}" if signal else f"exit-code {record.status}"
        lines += _resources(record, record.grant)
        lines += ["", f"\tJob terminated of its own accord at {when} with {how}."]
    return TERMINATED, lines


def _how(record: Record) -> list[str]:
    if record.ending and record.ending.signal:
        return [f"\t(0) Abnormal termination (signal {record.ending.signal})", "\t(0) No core file"]
    return [f"\t(1) Normal termination (return value {record.status})"]


def _usage(record: Record | None, span: str) -> list[str]:
    used = (record.usage.user_seconds, record.usage.system_seconds) if record else (0, 0)
    return [
        f"\t\tUsr {_clock(user)}, Sys {_clock(system)}  -  {span} {place} Usage"
        for place, (user, system) in (("Remote", used), ("Local", (0, 0)))
    ]


def _clock(seconds: float) -> str:
    return format_duration(seconds, "{days} {hours:02}")


def _bytes(span: str) -> list[str]:
    return [f"\t0  -  {span} Bytes {way} By Job" for way in ("Sent", "Received")]


def _resources(record: Record, grant: Grant) -> list[str]:
    memory = sum(share.memory for share in grant.shares) >> 20
    rows = (
        ("Cpus", "", grant.slots, grant.slots),
        ("Memory (MB)", -(-record.usage.peak_memory >> 20), memory, memory),
        ("TimeExecute (s)", int(record.ended - record.started), "", ""),
    )
    heading = "\tPartitionable Resources :    Usage  Request Allocated "
    return [heading, *("\t   {:20} : {:>8} {:>8} {:>9} ".format(*row) for row in rows)]


_ENTRIES: dict[LogEventKind, Callable[[UserLogEvent], Entry | None]] = {
    LogEventKind.SUBMITTED: _submitted,
    LogEventKind.STARTED: _started,
    LogEventKind.STOPPED: _evicted,
    LogEventKind.HELD: _held,
    LogEventKind.RELEASED: lambda event: (
        RELEASED,
        ["Job was released.", f"\t{printable(event.text)}"],
    ),
    LogEventKind.ACCOUNTED: _accounted,
}
