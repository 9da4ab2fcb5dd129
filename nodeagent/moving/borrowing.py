"""When a waiting program starts without a slot, because those that run may be waiting for it.

Only a CPU is lent. A program that needs memory or GPUs asks the spooler for those alone. Either
way it is then owed a slot on its node, and gets the next that comes free there.

A parent lends its own slot too, to one of its children at a time. That child is owed nothing.
"""

from collections import Counter
from math import inf

from msgspec.structs import replace

from nodeagent.moving import learning
from nodeagent.moving.elastic_job import ElasticJob, Running, Waiting, without_cpus
from nodeagent.moving.state import MovingState

IDLE_SECONDS = 5
# A poller that spins is never idle. The wait grows with each loan that is out: steeply while a
# program computes, since that is far more likely to end by itself.
SPIN_SECONDS = 45
SPINNING_FACTOR, COMPUTING_FACTOR = 2, 20


def next_loan(state: MovingState, job: ElasticJob, reviewing: bool) -> tuple[Waiting, str] | None:
    """A program and the node for it."""
    for waiting in job.heirs():
        need, home = waiting.need, waiting.question.program.origin
        if need in job.news.full and need.cpus and learning.has_room(state, home, waiting):
            job.requeue(waiting, replace(without_cpus(need), nodes=(home,)))
    for waiting in job.joined():
        if waiting.need in job.news.full and (node := _lend(state, job, waiting)):
            return waiting, node
    if not (reviewing and job.waiting and job.running):
        return None
    idle = state.now >= _idle_since(job) + IDLE_SECONDS
    if not idle and state.now < _busy_until(job):
        return None
    # The awaited program is likely to be the next in line, or else the last to have been started.
    line = reversed(job.waiting.values()) if job.loans % 2 else iter(job.waiting.values())
    chosen = next((each for each in line if each.need.cpus or _may_do_without(each, idle)), None)
    if not chosen:
        return None
    job.calm_since, job.loans = state.now, job.loans + 1
    if not chosen.need.cpus:
        learning.disregard(job, chosen)
    node = _lend(state, job, chosen)
    return (chosen, node) if node else None


def note_end(state: MovingState, job: ElasticJob, ended: Running) -> None:
    """Call while it still counts as running."""
    job.calm_since, job.loans = state.now, max(0, min(job.loans, len(job.running)) - 1)
    if ended.computes and (seconds := state.now - ended.since) > SPIN_SECONDS / 2:
        job.longest_runs[ended.key] = max(job.longest_runs.get(ended.key, 0), seconds)


def _busy_until(job: ElasticJob) -> float:
    """A program that computes also gets twice as long as any earlier run of it has taken."""
    computing = [each for each in job.running.values() if each.computes and each.since < inf]
    factor: int = (COMPUTING_FACTOR if computing else SPINNING_FACTOR) ** min(job.loans, 16)
    due = (each.since + 2 * job.longest_runs.get(each.key, 0) for each in computing)
    return max(job.calm_since + SPIN_SECONDS * factor, max(due, default=0))


def _idle_since(job: ElasticJob) -> float:
    heard = (each.idle_since for each in job.running.values() if each.doubted_until == inf)
    return max(job.calm_since, max(heard, default=inf))


def _may_do_without(waiting: Waiting, idle: bool) -> bool:
    """It has had its CPU lent, and still waits for memory that it never asked for."""
    return idle and waiting.need.learned and waiting.heeds_learned


def _lend(state: MovingState, job: ElasticJob, waiting: Waiting) -> str | None:
    need = waiting.need
    if need.memory or need.gpus or need.nodes:
        job.requeue(waiting, without_cpus(need))
        return None
    loads = Counter(each.node for each in job.running.values())
    nodes = (*job.partners(waiting), *sorted(loads, key=lambda node: loads[node]))
    return next((node for node in nodes if node in state.nodes and node not in state.quiet), None)
