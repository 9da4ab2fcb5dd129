"""`bpspool why`: a job's story, and what stands in its way."""

import time

from spooler.admin.jobs import progress
from spooler.admin.session import JobId, Json, ask, print_json
from spooler.dialects.text import printable
from spooler.model.requests import Explanation, WhyQuery


def why(job: JobId, json: Json = False) -> None:
    """Tell a job's story and, if it waits or has failed, the cause and the cure."""
    found = ask(WhyQuery(job), Explanation)
    info = found.job
    if json:
        story = [{"time": when, "text": text} for when, text in found.story]
        print_json({"job": info, "story": story, "reasons": found.reasons})
        return
    tasks = f" ({progress(info)})" if info.tasks > 1 else ""
    print(f"Job {info.id}, {info.name}: {info.state}{tasks}")
    for when, text in found.story:
        print(f"  {time.strftime('%F %T', time.localtime(when))}  {printable(text)}")
    for reason in found.reasons:
        print(f"Cause: {printable(reason.cause)}")
        for detail in reason.details:
            print(f"       {printable(detail)}")
        if reason.cure:
            print(f"Cure:  {printable(reason.cure)}")
