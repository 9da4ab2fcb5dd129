"""`bpspool usage`: what a job, or a whole tree, has cost."""

import msgspec

from spooler.admin.session import JobOrLast, Json, Tree, or_last, print_json, table
from spooler.admin.trace_table import duration, size
from spooler.connection import Connection
from spooler.model.attempt import Record
from spooler.model.requests import UsageQuery


def usage(job: JobOrLast = None, tree: Tree = False, json: Json = False) -> None:
    """Add up the time and memory that a job has used so far.

    An attempt is one run of a task. Slot time counts each CPU for as long as the job held it, and
    CPU time only while its programs were computing.
    """
    replies = Connection().replies(UsageQuery(or_last(job), tree))
    records = {
        (record.job, record.tasks, record.attempt): record
        for reply in replies
        for record in msgspec.msgpack.decode(reply, type=list[Record])
    }.values()
    ran = [(record, record.grant.slots) for record in records if record.grant]
    totals = {
        "jobs": len({record.job for record in records}),
        "attempts": len(ran),
        "slot_seconds": round(sum(_slot_seconds(record, slots) for record, slots in ran), 3),
        "cpu_seconds": round(sum(r.usage.user_seconds + r.usage.system_seconds for r, _ in ran), 3),
        "peak_memory": max((record.usage.peak_memory for record in records), default=0),
    }
    if json:
        print_json(totals)
    else:
        times = map(duration, (totals["slot_seconds"], totals["cpu_seconds"]))
        row = [totals["jobs"], totals["attempts"], *times, size(int(totals["peak_memory"]))]
        print(table(["JOBS", "ATTEMPTS", "SLOT_TIME", "CPU_TIME", "PEAK_MEMORY"], [row]))


def _slot_seconds(record: Record, slots: int) -> float:
    fixed = (record.ended - record.started) * slots
    return fixed if record.slot_seconds is None else record.slot_seconds
