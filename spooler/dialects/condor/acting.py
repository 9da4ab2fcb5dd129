"""condor_rm, condor_hold and condor_release, which differ in little but their words."""

from collections.abc import Callable
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.condor import options
from spooler.dialects.condor.cluster import Cluster, JobStatus, dag_of
from spooler.dialects.condor.condor_history import left_in_queue
from spooler.dialects.condor.conventions import BY_USER
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.options import ParsedOptions
from spooler.dialects.condor.selection import Selection, Target, target
from spooler.dialects.options import Option
from spooler.model import events
from spooler.model.job import Hold, Job
from spooler.model.job_rules import HoldReason
from spooler.model.refusal import Refusal
from spooler.model.task_set import NO_TASKS, TaskSet

_OPTIONS = (
    Option("all", "", "Take all of your jobs; everyone's, for a manager"),
    Option("constraint", "VALUE", "Take the jobs that meet this expression"),
    Option("reason", "VALUE", "Record this reason"),
)


class Act(NamedTuple):
    verb: str
    done: str
    needless: str
    options: tuple[Option, ...]
    eligible: Callable[[Cluster], TaskSet]
    apply: Callable[[Call, Job, TaskSet, ParsedOptions], None]


@reporting
async def condor_rm(call: Call) -> int:
    return await _carry_out(call, _REMOVE)


@reporting
async def condor_hold(call: Call) -> int:
    return await _carry_out(call, _HOLD)


@reporting
async def condor_release(call: Call) -> int:
    return await _carry_out(call, _RELEASE)


async def _carry_out(call: Call, act: Act) -> int:
    line, now = options.parse(call.arguments, (*_OPTIONS, *act.options)), call.state.now
    line.number("subcode")
    orders = [Selection([target(word)], (), now) for word in line.operands]
    orders += [Selection((), [text], now) for text in line.all("constraint")]
    words = [_jobs_named(order.targets[0]) for order in orders if order.targets]
    words += [f" matching constraint ({printable(text)})" for text in line.all("constraint")]
    if ("all" in line) == bool(orders):
        raise Refusal("name a cluster, a cluster.proc, a user or a -constraint, or give -all alone")
    if "all" in line:
        orders, words = [Selection((), (), now)], [""]
    status = 0
    for order, named in zip(orders, words, strict=True):
        found = await order.live(call)
        own = [(c, tasks) for c, tasks in found if call.may_control(c.job)]
        chosen = [(c.job, fit) for c, tasks in own if (fit := tasks & act.eligible(c))]
        for job, tasks in chosen:
            if job.id in call.state.jobs:
                act.apply(call, job, tasks, line)
        left = await left_in_queue(call, order) if act is _REMOVE else []
        for job, ads in left:
            if call.may_control(job):
                chosen.append((job, TaskSet.of(sorted(ads), job.spec.tasks.step)))
                call.unlist(*chosen[-1])
        if order.targets and order.targets[0].proc is not None:
            denied = f"Permission denied to {act.verb} job {named}"
            fault = f"Job {named} {act.needless if own else 'not found'}"
            said = f"Job {named} {act.done}", denied if (found or left) and not own else fault
        else:
            fault = f"Couldn't find/{act.verb} all jobs{named}"
            said = f"All jobs{named} have been {act.done}", fault
        if chosen:
            call.out(said[0] + "\n")
        elif "all" in line:
            call.err(f"{call.command}:0:There are no jobs in the queue\n")
        else:
            call.err(f"\n{said[1]}\n")
            status = 1
    return status


def _jobs_named(named: Target) -> str:
    if named.proc is not None:
        return f"{named.cluster}.{named.proc}"
    return f' of user "{named.owner}"' if named.owner else f" in cluster {named.cluster}"


def _reason(call: Call, line: ParsedOptions) -> str:
    given = printable(line.last("reason") or f"via {call.command}")[:1000]
    return f"{given} (by user {call.user.name})"


def _remove(call: Call, job: Job, tasks: TaskSet, line: ParsedOptions) -> None:
    why, jobs = _reason(call, line), call.state.jobs
    nodes, family = [], {job.id}
    for number in sorted(call.state.descendants.get(job.id, ())):
        if dag_of(jobs[number]) in family and call.may_control(jobs[number]):
            family.add(number)
            nodes.append(number)
    call.apply(events.Cancel(job.id, tasks, call.user.name, "forcex" in line, why))
    for number in filter(jobs.__contains__, nodes):
        why = f"removed because its DAG, job {job.id}, was removed"
        call.apply(events.Cancel(number, None, call.user.name, "forcex" in line, why))


def _hold(call: Call, job: Job, tasks: TaskSet, line: ParsedOptions) -> None:
    reason = HoldReason(tasks, 0, _reason(call, line), BY_USER, line.number("subcode") or 0)
    call.apply(events.Stop(job.id, tasks, call.user.name, reason))


def _release(call: Call, job: Job, tasks: TaskSet, line: ParsedOptions) -> None:
    call.apply(events.ReleaseHold(job.id, tasks, call.user.name, reason=_reason(call, line)))


def _holdable(cluster: Cluster) -> TaskSet:
    """A job that is held for another cause can be held by its user too."""
    tasks = cluster.procs - cluster.by_status[JobStatus.REMOVED]
    for reason in cluster.job.hold_reasons:
        tasks -= reason.tasks if reason.code == BY_USER else NO_TASKS
    return tasks


def _releasable(cluster: Cluster) -> TaskSet:
    job = cluster.job
    return job.holds.get(Hold.USER, NO_TASKS) | TaskSet.of(job.errors, job.waiting.step)


_FORCE = Option("forcex", "", "Kill at once, and wait for no silent node")
_SUBCODE = Option("subcode", "VALUE", "Record this number as HoldReasonSubCode")
_REMOVE = Act("remove", "marked for removal", "", (_FORCE,), lambda c: c.procs, _remove)
_HOLD = Act("hold", "held", "already held", (_SUBCODE,), _holdable, _hold)
_RELEASE = Act("release", "released", "not held to be released", (), _releasable, _release)
