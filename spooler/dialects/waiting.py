"""Waiting for a job's tasks to end."""

from collections.abc import AsyncIterator

from spooler.dialects.call import Call
from spooler.model.attempt import Disposition, Record


async def final_records(call: Call, job: int) -> AsyncIterator[Record]:
    """Each task's last record, as it ends. Tasks that were cancelled together share one."""
    position = 0
    while True:
        if records := call.history.records(job, after=position):
            position = records[-1][0]
            for _, record in records:
                if record.disposition is Disposition.END:
                    yield record
        elif job in call.state.jobs:
            await call.changed(job)
        else:
            return
