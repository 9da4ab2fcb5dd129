"""Whether the master has room for another script, and who may start when it has none.

A job whose script belongs on the master waits for room there. On a node it would see other files,
and leave its results in another /tmp. A full master must still not stop the jobs that its scripts
are waiting for, so a few of those may start beyond the cap.
"""

from itertools import islice

from nodeagent.protocol.attempt import AttemptId
from spooler.core.read_only import ReadOnlyState
from spooler.model.job import Job
from spooler.model.requests import Reason
from spooler.schedule.backlog import Admission, admission_needed

FULL_MEMORY = 0.9
SCRIPTS_FOR_EACH_EXTRA = 10


def admission(state: ReadOnlyState) -> Admission:
    if _is_short_of_memory(state):
        extra = 1
    elif len(state.scripts) >= state.site.master_scripts:
        extra = max(1, state.site.master_scripts // SCRIPTS_FOR_EACH_EXTRA)
    else:
        return Admission.ANY_JOB
    at_work = (which for which in state.scripts if not _may_be_waiting(state, which))
    working = len(list(islice(at_work, extra)))
    if working == extra:
        return Admission.NO_JOB
    if not working and _waits_for_outsider(state):
        return Admission.ANY_JOB
    return Admission.CHILD_JOBS


def obstacle(state: ReadOnlyState, job: Job) -> Reason | None:
    """Why the job must wait for the master, if it must."""
    if admission(state) >= admission_needed(job, state.site):
        return None
    if _is_short_of_memory(state):
        cause, setting = f"scripts use over {FULL_MEMORY:.0%} of their memory", "total_memory"
    else:
        cause, setting = f"master.scripts is {state.site.master_scripts}", "scripts"
    return Reason(
        f"the master is full ({cause}), and it waits for room there",
        f"wait, have an admin raise master.{setting} in bpspool.toml, or submit it with "
        "BPSPOOL_PLACEMENT=node to run its script on a node",
    )


def _is_short_of_memory(state: ReadOnlyState) -> bool:
    heartbeat = state.nodes[state.site.master].heartbeat
    used, limit = heartbeat.staying_memory, heartbeat.staying_limit
    return bool(state.scripts) and 0 < FULL_MEMORY * limit < used


def _may_be_waiting(state: ReadOnlyState, which: AttemptId) -> bool:
    """A parent that only watches for its children's files never tells us that it waits."""
    return which in state.lenders or which.job in state.descendants


def _waits_for_outsider(state: ReadOnlyState) -> bool:
    """Whether some script, or a job below it, waits for a job that is outside its tree."""
    for job in {which.job for which in state.scripts}:
        below = state.descendants.get(job)
        if not below:
            return True
        awaited = (wanted.job for each in below for wanted in state.jobs[each].unmet)
        if any(each in state.jobs and not state.jobs[each].ancestors for each in awaited):
            return True
    return False
