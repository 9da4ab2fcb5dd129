"""What the end of a step means for its task, and who is to blame."""

from math import ceil

from nodeagent.protocol.attempt import Ending, Fault
from spooler.core.effects import Effects, Log, SaveJob, SaveNode
from spooler.core.state import State
from spooler.model.attempt import Attempt, Disposition, Failure, Stage
from spooler.model.job import Job
from spooler.model.node import Node

SCRIPT_REQUEUES, SCRIPT_OBJECTS = 99, 100
# A task that no host can start, or that kills its own warden, waits for a person after these.
ATTEMPTS_IN_A_ROW = 10

_FAULTS = {
    Fault.DIRECTORY: (Failure.DIRECTORY, Disposition.AWAIT_REPAIR),
    Fault.INPUT: (Failure.INPUT, Disposition.AWAIT_REPAIR),
    Fault.OUTPUT: (Failure.OUTPUT, Disposition.AWAIT_REPAIR),
    Fault.PROGRAM: (Failure.PROGRAM, Disposition.END),
    Fault.TIMEOUT: (Failure.TIMEOUT, Disposition.END),
    Fault.MEMORY: (Failure.MEMORY, Disposition.END),
    Fault.DETACHED: (Failure.CANCELLED, Disposition.END),
}
_NEVER_RAN = (Fault.DIRECTORY, Fault.INPUT, Fault.OUTPUT, Fault.HOST)


def judge(state: State, attempt: Attempt, ending: Ending) -> Effects:
    """Sets the attempt's failure and disposition. The first failure stands."""
    job, stage = state.jobs[attempt.id.job], attempt.current.stage
    if stage is Stage.JOB and ending.fault not in _NEVER_RAN and not is_unstarted(attempt):
        attempt.ending = ending
    blame_lost_program(state, attempt, ending)
    if attempt.failure:
        return
    attempt.errno, retry = ending.errno, _retry(attempt)
    if ending.fault is Fault.LOST:
        again = (attempt.rerunnable or is_unstarted(attempt)) and not stage.cleans_up
        disposition = retry if _host_stayed_up(state, attempt) else Disposition.RUN_AGAIN
        fail(attempt, Failure.NODE_LOST, ending.detail, disposition if again else Disposition.END)
    elif ending.fault is Fault.HOST and not (stage.cleans_up or stage is Stage.DELIVER):
        fail(attempt, Failure.HOST, f"on {attempt.current.host}: {ending.detail}", retry)
    elif stage is Stage.JOB:
        _judge_job(job, attempt, ending)
    elif stage in (Stage.FETCH, Stage.DELIVER) and ending != Ending():
        _judge_transfer(attempt, ending)
    elif ending != Ending():
        yield from _judge_script(state, job, attempt, ending)


def blame_lost_program(state: State, attempt: Attempt, ending: Ending | None = None) -> None:
    """For an attempt whose step has ended. A fault of the step's own says more, and comes first."""
    lost = attempt.lost_program
    if not lost or attempt.failure or (ending and ending.fault):
        return
    if attempt.ending == Ending():  # Some tools look at the status alone.
        attempt.ending = Ending(status=1)
    if lost.fault is not Fault.LOST:
        fail(attempt, Failure.OUTPUT, lost.detail, Disposition.END)
    elif (attempt.rerunnable or is_unstarted(attempt)) and not attempt.current.stage.cleans_up:
        fail(attempt, Failure.NODE_LOST, lost.detail, _retry(attempt))
    else:
        fail(attempt, Failure.NODE_LOST, lost.detail, Disposition.END)


def _retry(attempt: Attempt) -> Disposition:
    return (
        Disposition.RUN_AGAIN
        if attempt.id.ordinal % ATTEMPTS_IN_A_ROW
        else Disposition.AWAIT_REPAIR
    )


def _host_stayed_up(state: State, attempt: Attempt) -> bool:
    host = state.nodes.get(attempt.current.host)
    return bool(host and host.up and host.hello and host.hello.epoch == attempt.epoch)


def is_unstarted(attempt: Attempt) -> bool:
    """No agent has been told to run the job's own step."""
    stage = attempt.current.stage
    return stage in (Stage.PROLOG, Stage.PE_START, Stage.FETCH) or (
        stage is Stage.JOB and not attempt.epoch
    )


def settle_disposition(job: Job, attempt: Attempt) -> None:
    """Some tasks must not run again, whatever became of their attempt."""
    if attempt.disposition is Disposition.END:
        return
    lost_its_pilot = (
        attempt.on_pilot and attempt.rerunnable and attempt.failure is Failure.NODE_LOST
    )
    if attempt.cancelled:
        fail(attempt, Failure.CANCELLED, attempt.cancelled, Disposition.END)
    elif job.spec.attached_to and not attempt.awaits_prologs:  # Its client starts it only once.
        attempt.disposition = Disposition.END
    elif lost_its_pilot and not attempt.id.ordinal % ATTEMPTS_IN_A_ROW:
        why = f"{attempt.detail}; after {attempt.id.ordinal} attempts, it may need longer pilots"
        fail(attempt, Failure.NODE_LOST, why, Disposition.AWAIT_REPAIR)
    if job.spec.ends_on_error and attempt.disposition is Disposition.AWAIT_REPAIR:
        attempt.disposition = Disposition.END


def fail(attempt: Attempt, failure: Failure, detail: str, disposition: Disposition) -> None:
    attempt.failure, attempt.detail, attempt.disposition = failure, detail, disposition


def out_of_memory(
    state: State, attempt: Attempt, node: str, peak: int, host_was_full: bool
) -> None:
    if attempt.failure not in (None, Failure.MEMORY, Failure.NODE_LOST):
        return
    if host_was_full:
        cause = f"all of {node} ran out of memory, and its kernel killed a process of this job"
        cure = "the job passed no limit, so run it again, or state its memory to have it set aside"
        fail(attempt, Failure.MEMORY, f"{cause}; {cure}", Disposition.END)
        return
    job, megabytes = state.jobs[attempt.id.job], peak / 2**20
    if share := next((share for share in attempt.grant.shares if share.node == node), None):
        a_slot = ceil(2 * megabytes / max(len(share.slots), 1))
        request = state.conventions_of(job).memory_request(job, attempt, a_slot)
        cure = f"ask for more, such as {request}"
    else:
        cure = "what stays there has a cap, so run it on its node, with BPSPOOL_PLACEMENT=node"
    detail = f"it ran out of memory on {node}, at a peak of {megabytes:.0f} MB; {cure}"
    fail(attempt, Failure.MEMORY, detail, Disposition.END)


def _judge_job(job: Job, attempt: Attempt, ending: Ending) -> None:
    status = None if ending.signal else ending.status
    if ending.fault:
        failure, disposition = _FAULTS[ending.fault]
        fail(attempt, failure, ending.detail, disposition)
    elif attempt.lost and status != 0:
        fail(
            attempt,
            Failure.NODE_LOST,
            f"{', '.join(sorted(attempt.lost))} was lost",
            Disposition.END,
        )
    elif status is not None and status == job.spec.requeue_status:
        fail(attempt, Failure.REQUEUED, f"exit_status of job = {status}", Disposition.RUN_AGAIN)
    elif status is not None and status == job.spec.error_status:
        fail(attempt, Failure.ERROR, f"exit_status of job = {status}", Disposition.AWAIT_REPAIR)


def _judge_transfer(attempt: Attempt, ending: Ending) -> None:
    """The step's complaint comes back as its exports."""
    failure = Failure.INPUT if attempt.current.stage is Stage.FETCH else Failure.OUTPUT
    said = attempt.exports.decode(errors="replace").strip().rpartition("\n")[2][:1000]
    detail = f"Transfer {failure} files failure: {ending.detail or said}"
    fail(attempt, failure, detail, Disposition.AWAIT_REPAIR)
    attempt.exports = b""


def _judge_script(state: State, job: Job, attempt: Attempt, ending: Ending) -> Effects:
    stage = attempt.current.stage
    status = 128 + ending.signal if ending.signal else ending.status
    detail = f"{stage}: {ending.detail}" if ending.fault else f"exit_status of {stage} = {status}"
    if ending.fault in (Fault.DIRECTORY, Fault.INPUT, Fault.OUTPUT):  # The job's own paths.
        disposition = Disposition.END if stage.cleans_up else Disposition.AWAIT_REPAIR
        fail(attempt, _FAULTS[ending.fault][0], ending.detail, disposition)
    elif ending.fault is Fault.PROGRAM and status == SCRIPT_OBJECTS:  # An UnsafeValue.
        fail(attempt, Failure.PROGRAM, detail, Disposition.END)
    elif status == SCRIPT_REQUEUES:
        fail(attempt, Failure.REQUEUED, detail, Disposition.RUN_AGAIN)
    elif status == SCRIPT_OBJECTS:
        fail(attempt, Failure.ERROR, detail, Disposition.AWAIT_REPAIR)
    else:
        node = _node_to_close(state, job, attempt)
        disposition = Disposition.RUN_AGAIN if node else Disposition.AWAIT_REPAIR
        fail(attempt, Failure(stage), detail, Disposition.END if stage.cleans_up else disposition)
        if node:
            job.closed_a_queue = True
            yield SaveJob(job)
            node.errors[attempt.grant.queue] = f"job {job.label(attempt.id.task)}: {detail}"
            yield from node_changed(state, node)
            yield Log(f"{attempt.grant.queue}@{node.name} is in error: job {job.id}: {detail}")


def _node_to_close(state: State, job: Job, attempt: Attempt) -> Node | None:
    """A job closes its queue on one node at most, and never on the last that is open."""
    queue = attempt.grant.queue
    others_open = any(
        each.name == queue and node.name != attempt.host and node.up and queue not in node.errors
        for each, node, slots in state.scheduler.queue_instances()
        if slots
    )
    spared = job.closed_a_queue or job.spec.attached_to or not others_open
    return None if spared else state.nodes.get(attempt.host)


def node_changed(state: State, node: Node) -> Effects:
    state.scheduler.node_changed(node)
    yield SaveNode(node)
