"""Notes for the log of a job that keeps one."""

from typing import Any

from spooler.core.effects import Effects, SaveNote
from spooler.core.state import State
from spooler.model.attempt import Grant
from spooler.model.job import Job
from spooler.model.note import Happening, Note
from spooler.model.task_set import TaskSet


def note(
    state: State,
    job: Job,
    tasks: TaskSet,
    happening: Happening,
    grant: Grant | None = None,
    **details: Any,
) -> Effects:
    if job.spec.logged and tasks:
        host = grant.nodes[0] if grant and grant.shares else state.site.master
        whose = job.id, job.owner, job.spec.dialect
        yield SaveNote(Note(*whose, tasks, happening, state.now, host, grant=grant, **details))
