"""Steers a program that states no memory by the most that it has been seen to use.

The hub keeps a peak for each owner and program. It becomes a part of the program's need, so the
ledger sets it aside, and the node must also have that much free in fact. It never ends or refuses a
program: the spooler cuts it down to the largest node, and a long wait sets it aside.
"""

from msgspec.structs import replace

from nodeagent.moving.elastic_job import ElasticJob, Waiting
from nodeagent.moving.events import SavePeak
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import Need

SMALLEST = 64 << 20  # Less is not worth a grant of its own kind.
STEPS = 3  # Figures are rounded up to this many leading bits, so that programs share grants.
# With nothing of its job running, a program waits this long for memory that is free in fact,
IN_FACT_SECONDS = 30
BOOKED_SECONDS = 600  # and this long for the ledger's.
LONGEST_SECONDS = 86_400  # With programs running, of which none ends.


def need_of(state: MovingState, job: ElasticJob, key: bytes, stated: Need) -> Need:
    peak = state.peak_memory.get((job.permit.owner.uid, key), 0)
    if stated.spreads or (stated.memory and not stated.learned) or peak <= stated.memory:
        return stated
    return replace(stated, memory=peak, learned=True)


def note(state: MovingState, job: ElasticJob, key: bytes, memory: int) -> Effects:
    """A program of the job has been seen to use so much."""
    uid = job.permit.owner.uid
    if not key or memory < SMALLEST:
        return
    unit = 1 << memory.bit_length() - 1 - STEPS
    peak, known = -(-memory // unit) * unit, state.peak_memory.get((uid, key), 0)
    if peak >= known:
        yield SavePeak(uid, key, peak)
    if peak <= known:
        return
    state.peak_memory[uid, key] = peak
    for each in state.elastic.values():
        if each.permit.owner.uid == uid:
            _apply(state, each, key)


def has_room(state: MovingState, node: str, waiting: Waiting) -> bool:
    need = waiting.need
    if not need.learned or node not in state.memory:
        return True
    free, total = state.memory[node]
    return need.memory <= free or need.memory > total or not waiting.heeds_learned


def cramped_nodes(state: MovingState, job: ElasticJob) -> tuple[tuple[Need, tuple[str, ...]], ...]:
    """For each need that was learned, the nodes that have less free, whatever the ledger says."""
    heads = (next(iter(queue.values())) for need, queue in job.queues.items() if need.learned)
    found = (
        (head.need, tuple(node for node in state.memory if not has_room(state, node, head)))
        for head in heads
    )
    return tuple(each for each in found if each[1])


def review(state: MovingState, job: ElasticJob) -> None:
    """Sees to it that no figure delays a program for ever."""
    for need, queue in list(job.queues.items()):
        head = next(iter(queue.values()))
        waited = state.now - max(head.since, job.calm_since)
        if need.learned and waited >= (LONGEST_SECONDS if job.running else BOOKED_SECONDS):
            disregard(job, head)
        elif need.learned and waited >= IN_FACT_SECONDS and not job.running:
            head.heeds_learned = False


def disregard(job: ElasticJob, waiting: Waiting) -> None:
    waiting.heeds_learned = False
    job.requeue(waiting, replace(waiting.need, memory=0, learned=False))


def _apply(state: MovingState, job: ElasticJob, key: bytes) -> None:
    for waiting in job.waiting.values():
        if waiting.question.ask.key == key and waiting.heeds_learned:
            job.requeue(waiting, need_of(state, job, key, waiting.need))
    for program, running in job.running.items():
        if running.key == key:
            running.need = need_of(state, job, key, running.need)
            job.recount(program)
