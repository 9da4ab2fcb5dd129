"""`bpspool why`: a job's timeline, and what stands in its way."""

import time

from nodeagent.protocol.text import printable
from spooler.admin.jobs import progress
from spooler.admin.session import JobOrLast, Json, or_last, print_json
from spooler.api import Client


def why(job: JobOrLast = None, json: Json = False) -> None:
    """Tell why a job waits, or why it has failed.

    It prints what has happened to the job so far, and then each cause with its cure.
    """
    found = Client().why(or_last(job))
    info = found.job
    if json:
        timeline = [{"time": when, "text": text} for when, text in found.timeline]
        print_json({"job": info, "story": timeline, "reasons": found.reasons})
        return
    tasks = f" ({progress(info)})" if info.tasks > 1 else ""
    print(f"Job {info.id}, {info.name}: {info.state}{tasks}")
    for when, text in found.timeline:
        print(f"  {time.strftime('%F %T', time.localtime(when))}  {printable(text)}")
    for reason in found.reasons:
        print(f"Cause: {printable(reason.cause)}")
        for detail in reason.details:
            print(f"       {printable(detail)}")
        if reason.cure:
            print(f"Cure:  {printable(reason.cure)}")
