"""`bpspool usage`: what a job, or a whole tree, has cost."""

import msgspec

from spooler.admin.session import JobId, Json, Tree, print_json, table
from spooler.connection import Connection
from spooler.model.attempt import Record
from spooler.model.requests import UsageQuery


def usage(job: JobId, tree: Tree = False, json: Json = False) -> None:
    """Add up the accounts of a job's attempts that have ended."""
    replies = Connection().replies(UsageQuery(job, tree))
    records = {
        (record.job, record.tasks, record.attempt): record
        for reply in replies
        for record in msgspec.msgpack.decode(reply, type=list[Record])
    }.values()
    ran = [(record, record.grant.slots) for record in records if record.grant]
    totals = {
        "jobs": len({record.job for record in records}),
        "attempts": len(ran),
        "slot_seconds": round(sum((r.ended - r.started) * slots for r, slots in ran), 3),
        "cpu_seconds": round(sum(r.usage.user_seconds + r.usage.system_seconds for r, _ in ran), 3),
        "peak_memory": max((record.usage.peak_memory for record in records), default=0),
    }
    if json:
        print_json(totals)
    else:
        print(table([name.upper() for name in totals], [list(totals.values())]))
