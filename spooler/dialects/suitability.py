"""Whether the cluster as it is could ever run a request, in the scheduler's own words."""

from nodeagent.protocol.attempt import User
from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.model.job import Job, JobSpec


def why_never(call: Call, spec: JobSpec, owner: User, group: str) -> str:
    """One line; empty if the job would start once the cluster is idle."""
    scheduler, now = call.scheduler, call.state.now
    if scheduler.could_ever_run(owner, group, spec.needs):
        return ""
    draft = Job(0, owner, group, now, spec, waiting=spec.tasks)
    summary, *causes = scheduler.explain(draft, now).lines()
    return printable("; ".join(causes) or summary)
