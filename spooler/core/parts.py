"""An array whose tasks ask for different things goes before the scheduler one part at a time."""

from msgspec.structs import replace

from spooler.core.state import State
from spooler.model.job import Job
from spooler.model.task_set import TaskSet


def choose(state: State, job: Job, ready: TaskSet) -> bool:
    """Gives the job the needs of the first ready part that could run, and says if there is one."""
    for part in job.spec.parts:
        if part.tasks & ready and state.scheduler.could_ever_run(job.owner, job.group, part.needs):
            job.spec = replace(job.spec, needs=part.needs, priority=part.priority)
            job.part = part.tasks
            return True
    return False
