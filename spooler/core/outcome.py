"""What the end of a step means for its task, and who is to blame."""

from math import ceil

from nodeagent.protocol.attempt import Ending, Fault
from spooler.core.effects import Effects, Log, SaveJob, SaveNode
from spooler.core.state import State
from spooler.model.attempt import Attempt, Failure, Fate, Stage
from spooler.model.job import Job
from spooler.model.node import Node

SCRIPT_REQUEUES, SCRIPT_OBJECTS = 99, 100
# A task that no host can start, or that kills its own warden, waits for a person after these.
ATTEMPTS_IN_A_ROW = 10

_FAULTS = {
    Fault.DIRECTORY: (Failure.DIRECTORY, Fate.AWAIT_REPAIR),
    Fault.INPUT: (Failure.INPUT, Fate.AWAIT_REPAIR),
    Fault.OUTPUT: (Failure.OUTPUT, Fate.AWAIT_REPAIR),
    Fault.PROGRAM: (Failure.PROGRAM, Fate.END),
    Fault.TIMEOUT: (Failure.TIMEOUT, Fate.END),
    Fault.MEMORY: (Failure.MEMORY, Fate.END),
    Fault.DETACHED: (Failure.CANCELLED, Fate.END),
}
_NEVER_RAN = (Fault.DIRECTORY, Fault.INPUT, Fault.OUTPUT, Fault.HOST)


def judge(state: State, attempt: Attempt, ending: Ending) -> Effects:
    """Sets the attempt's failure and fate. The first failure stands."""
    job, stage = state.jobs[attempt.id.job], attempt.current.stage
    if stage is Stage.JOB and ending.fault not in _NEVER_RAN and not is_unstarted(attempt):
        attempt.ending = ending
    if attempt.failure:
        return
    retry = Fate.RUN_AGAIN if attempt.id.number % ATTEMPTS_IN_A_ROW else Fate.AWAIT_REPAIR
    if ending.fault is Fault.LOST:
        again = (attempt.rerunnable or is_unstarted(attempt)) and not stage.cleans_up
        fate = retry if _host_stayed_up(state, attempt) else Fate.RUN_AGAIN
        fail(attempt, Failure.NODE_LOST, ending.detail, fate if again else Fate.END)
    elif ending.fault is Fault.HOST and not (stage.cleans_up or stage is Stage.DELIVER):
        fail(attempt, Failure.HOST, f"on {attempt.current.host}: {ending.detail}", retry)
    elif stage is Stage.JOB:
        _judge_job(job, attempt, ending)
    elif stage in (Stage.FETCH, Stage.DELIVER) and ending != Ending():
        _judge_transfer(attempt, ending)
    elif ending != Ending():
        yield from _judge_script(state, job, attempt, ending)


def _host_stayed_up(state: State, attempt: Attempt) -> bool:
    host = state.nodes.get(attempt.current.host)
    return bool(host and host.up and host.hello and host.hello.epoch == attempt.epoch)


def is_unstarted(attempt: Attempt) -> bool:
    """No agent has been told to run the job's own step."""
    stage = attempt.current.stage
    return stage in (Stage.PROLOG, Stage.PE_START, Stage.FETCH) or (
        stage is Stage.JOB and not attempt.epoch
    )


def settle_fate(job: Job, attempt: Attempt) -> None:
    """Some tasks must not run again, whatever became of their attempt."""
    if attempt.fate is Fate.END:
        return
    lost_its_pilot = (
        attempt.on_pilot and attempt.rerunnable and attempt.failure is Failure.NODE_LOST
    )
    if attempt.cancelled:
        fail(attempt, Failure.CANCELLED, attempt.cancelled, Fate.END)
    elif lost_its_pilot and not attempt.id.number % ATTEMPTS_IN_A_ROW:
        why = f"{attempt.detail}; after {attempt.id.number} attempts, it may need longer pilots"
        fail(
            attempt, Failure.NODE_LOST, why, Fate.END if job.spec.attached_to else Fate.AWAIT_REPAIR
        )
    elif job.spec.attached_to and not lost_its_pilot:  # Its client starts it only once.
        attempt.fate = Fate.END
    elif attempt.lost and attempt.peak_programs and not attempt.rerunnable:
        why = f"{', '.join(sorted(attempt.lost))} was lost, and may still be running it"
        fail(attempt, Failure.NODE_LOST, why, Fate.END)


def fail(attempt: Attempt, failure: Failure, detail: str, fate: Fate) -> None:
    attempt.failure, attempt.detail, attempt.fate = failure, detail, fate


def out_of_memory(job: Job, attempt: Attempt, node: str, peak: int) -> None:
    if attempt.failure not in (None, Failure.MEMORY, Failure.NODE_LOST):
        return
    megabytes = peak / 2**20
    if share := next((share for share in attempt.grant.shares if share.node == node), None):
        a_slot = ceil(2 * megabytes / max(len(share.slots), 1))
        cure = f"ask for more, such as {_memory_request(job, attempt, a_slot)}"
    else:
        cure = "what stays there has a cap, so run it on its node, with BPSPOOL_PLACEMENT=node"
    detail = f"it ran out of memory on {node}, at a peak of {megabytes:.0f} MB; {cure}"
    fail(attempt, Failure.MEMORY, detail, Fate.END)


def _memory_request(job: Job, attempt: Attempt, a_slot: int) -> str:
    """In the words of the job's dialect."""
    match job.spec.dialect:
        case "pbs":
            return f"-l mem={a_slot * attempt.grant.slots}mb"
        case "condor":
            return f"request_memory = {a_slot * (job.spec.needs_of(attempt.id.task).per_node or 1)}"
    return f"-l h_vmem={a_slot}M"


def _judge_job(job: Job, attempt: Attempt, ending: Ending) -> None:
    status = None if ending.signal else ending.status
    if ending.fault:
        failure, fate = _FAULTS[ending.fault]
        fail(attempt, failure, ending.detail, fate)
    elif attempt.lost and status != 0:
        fail(attempt, Failure.NODE_LOST, f"{', '.join(sorted(attempt.lost))} was lost", Fate.END)
    elif status is not None and status == job.spec.requeue_status:
        fail(attempt, Failure.REQUEUED, f"exit_status of job = {status}", Fate.RUN_AGAIN)
    elif status is not None and status == job.spec.error_status:
        fail(attempt, Failure.ERROR, f"exit_status of job = {status}", Fate.AWAIT_REPAIR)


def _judge_transfer(attempt: Attempt, ending: Ending) -> None:
    """The step's complaint comes back as its exports."""
    failure = Failure.INPUT if attempt.current.stage is Stage.FETCH else Failure.OUTPUT
    said = attempt.exports.decode(errors="replace").strip().rpartition("\n")[2][:1000]
    detail = f"Transfer {failure} files failure: {ending.detail or said}"
    fail(attempt, failure, detail, Fate.AWAIT_REPAIR)
    attempt.exports = b""


def _judge_script(state: State, job: Job, attempt: Attempt, ending: Ending) -> Effects:
    stage = attempt.current.stage
    status = 128 + ending.signal if ending.signal else ending.status
    detail = f"{stage}: {ending.detail}" if ending.fault else f"exit_status of {stage} = {status}"
    if ending.fault in (Fault.DIRECTORY, Fault.INPUT, Fault.OUTPUT):  # The job's own paths.
        fate = Fate.END if stage.cleans_up else Fate.AWAIT_REPAIR
        fail(attempt, _FAULTS[ending.fault][0], ending.detail, fate)
    elif status == SCRIPT_REQUEUES:
        fail(attempt, Failure.REQUEUED, detail, Fate.RUN_AGAIN)
    elif status == SCRIPT_OBJECTS:
        fail(attempt, Failure.ERROR, detail, Fate.AWAIT_REPAIR)
    else:
        node = _node_to_close(state, job, attempt)
        fate = Fate.RUN_AGAIN if node else Fate.AWAIT_REPAIR
        fail(attempt, Failure(stage), detail, Fate.END if stage.cleans_up else fate)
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
