"""The events of a user log, in HTCondor's format."""

import os
import time
from collections.abc import Callable, Iterator

from spooler.dialects.condor.cluster import slot_name
from spooler.dialects.condor.description import Description, decode
from spooler.dialects.condor.proc import Proc
from spooler.dialects.text import printable
from spooler.model.attempt import Failure, Fate, Grant, Record
from spooler.model.note import Happening, Note
from spooler.model.refusal import Refusal

SUBMITTED, EXECUTING, EVICTED, TERMINATED, ABORTED, HELD, RELEASED = 0, 1, 4, 5, 9, 12, 13
IMAGE_SIZE = 6
Event = tuple[int, list[str]]  # Its code, and its lines.


def entries(note: Note, request: bytes) -> Iterator[tuple[bytes, bytes]]:
    if event := _EVENTS[note.happening](note):
        description, record = decode(request), note.record
        if event[0] == TERMINATED and record and record.grant and record.grant.shares:
            yield from _entries(note, description, _peak_memory(record))
        yield from _entries(note, description, event)


def _entries(note: Note, description: Description, event: Event) -> Iterator[tuple[bytes, bytes]]:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(note.time))
    code, text = event[0], "\n".join(event[1])
    for task in note.tasks:
        proc = Proc(description, note.job, task)
        try:
            paths = proc.logs
            remark = proc.text("submit_event_notes") if code == SUBMITTED else ""
        except Refusal:  # It is held for this when its turn comes.
            continue
        more = f"    {printable(remark)}\n" if remark else ""
        entry = f"{code:03} ({note.job:03}.{task:03}.000) {when} {text}\n{more}...\n".encode()
        for path in paths:
            yield os.fsencode(path), entry


def _submitted(note: Note) -> Event:
    return SUBMITTED, [f"Job submitted from host: <{note.host}>"]


def _started(note: Note) -> Event:
    lines = [f"Job executing on host: <{note.host}>"]
    if note.grant and note.grant.shares:
        share = note.grant.shares[0]
        lines.append(f"\tSlotName: {slot_name(note.host, share.slots)}")
        lines += [f"\tCpus = {len(share.slots)}", f"\tMemory = {share.memory >> 20}"]
    return EXECUTING, lines


def _held(note: Note) -> Event | None:
    if (reason := note.reason) is None:
        return None
    codes = f"\tCode {reason.code} Subcode {reason.subcode}"
    return HELD, ["Job was held.", f"\t{printable(reason.text)}", codes]


def _accounted(note: Note) -> Event | None:
    record = note.record
    if record is None or record.failure in (Failure.HELD, Failure.ERROR):  # Its hold tells.
        return None
    if record.fate is Fate.END:
        if record.failure is None:
            return _terminated(record)
        return ABORTED, ["Job was aborted.", f"\t{printable(record.detail)}"]
    if record.failure is Failure.REQUEUED and record.ending:
        lines = ["\t(0) Job terminated and was requeued", *_usage(record, "Run"), *_bytes("Run")]
        return EVICTED, ["Job was evicted.", *lines, *_how(record), f"\t{printable(record.detail)}"]
    return _evicted(note)


def _evicted(note: Note) -> Event:
    lines = ["Job was evicted.", "\t(0) CPU times", *_usage(note.record, "Run"), *_bytes("Run")]
    return EVICTED, lines + ([f"\t{printable(note.record.detail)}"] if note.record else [])


def _peak_memory(record: Record) -> Event:
    kilobytes = record.usage.peak_memory >> 10
    return IMAGE_SIZE, [
        f"Image size of job updated: {kilobytes}",
        f"\t{-(-kilobytes >> 10)}  -  MemoryUsage of job (MB)",
        f"\t{kilobytes}  -  ResidentSetSize of job (KB)",
    ]


def _terminated(record: Record) -> Event:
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
    return f"{int(seconds // 86_400)} {time.strftime('%H:%M:%S', time.gmtime(max(seconds, 0)))}"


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


_EVENTS: dict[Happening, Callable[[Note], Event | None]] = {
    Happening.SUBMITTED: _submitted,
    Happening.STARTED: _started,
    Happening.STOPPED: _evicted,
    Happening.HELD: _held,
    Happening.RELEASED: lambda note: (RELEASED, ["Job was released.", f"\t{printable(note.text)}"]),
    Happening.ACCOUNTED: _accounted,
}
