"""The hub gives an elastic job's free grants to its programs, and tells the spooler what it lacks.

`settle` follows every change. It does not wait for the spooler, so a program that finds a free
grant starts with no commit on its way.
"""

from math import inf

from msgspec.structs import replace

from nodeagent.moving import borrowing, learning
from nodeagent.moving.elastic_job import ElasticJob, Running, Waiting, serves
from nodeagent.moving.events import ReviewLater, TellSpooler
from nodeagent.moving.joining import join_ends, permit_for
from nodeagent.moving.messages import Assignment, Place
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import ProgramGrant, Share
from nodeagent.protocol.messages import Demand

KEEP_SECONDS = 0.6  # For which an unused grant waits for the job's next program.
REVIEW_SECONDS = 0.25
REPEAT_SECONDS = 5  # Between two Demands that say the same.
OVERTAKEN_SECONDS = 5  # After these, a job's small programs no longer pass its large one.


def settle(state: MovingState, job: ElasticJob, reviewing: bool = False) -> Effects:
    _repay(job)
    while True:
        heirs = (each for each in job.heirs() if not each.need.memory)
        if heir := next(heirs, None):
            yield from _start(state, job, heir, heir.question.program.origin, [])
        elif choice := _next_start(state, job):
            waiting, grant = choice
            yield from _start(state, job, waiting, grant.node, [job.take(grant.number)])
        elif loan := borrowing.next_loan(state, job, reviewing):
            yield from _start(state, job, *loan, [])
        else:
            break
    _return_unused(state, job, reviewing)
    yield from _tell_spooler(state, job, reviewing)
    yield from _plan_review(state, job)


def release(state: MovingState, job: ElasticJob, grants: list[ProgramGrant]) -> None:
    """A grant that has been used goes to the next program, unless another has a better claim."""
    for grant in grants:
        recalled = any(share.node in job.news.recalled for share in grant.shares)
        job.free[grant.number] = state.now
        if recalled or _starves_another(state, job, grant):
            job.give_back(grant.number)


def place(state: MovingState, job: ElasticJob, question: Place, running: Running | None) -> Effects:
    """Sends the program to its node. One that takes no slot has no `running`."""
    program, chooser = question.program, state.choosers[question.program.attempt]
    permit = permit_for(state, chooser.permit, program.origin, question.uid)
    assert permit
    node, slot, assignment = running.node if running else question.ask.node, -1, None
    if running:
        alone = len(job.running) - len(job.lent) == 1 and not job.waiting
        grant = running.grants[0].number if running.grants else 0
        assignment = Assignment(
            running.shares, grant, running.need.cpus, alone, question.ask.is_script
        )
        slot = min((each for share in running.shares for each in share.slots[:1]), default=-1)
    permit = replace(permit, shares=(Share(node, ()),))
    yield from join_ends(state, permit, question, node, slot, assignment)


def is_usable(state: MovingState, node: str) -> bool:
    return node in state.nodes and node not in state.quiet


def _start(
    state: MovingState, job: ElasticJob, waiting: Waiting, node: str, grants: list[ProgramGrant]
) -> Effects:
    program = waiting.question.program
    need = replace(waiting.need, cpus=waiting.stated.cpus, nodes=())
    running = Running(node, waiting.question.ask.key, need, waiting.ends, grants)
    running.shares = grants[0].shares if grants else ()
    running.since = state.now
    if running.spare_cpus < 0 and node == program.origin and waiting.parent not in job.lent:
        running.parent = waiting.parent
    if waiting.stated.spreads:
        running.node, running.need = program.origin, waiting.stated
        if not (grants and grants[0].need.spreads):  # All of its ranks borrow on one node.
            running.shares = (Share(node, (*range(waiting.stated.cpus),)),)
    job.dequeue(program)
    job.enter(program, running)
    job.calm_since = state.now
    yield from place(state, job, waiting.question, running)


def _repay(job: ElasticJob) -> None:
    """What a program uses already comes before any that waits."""
    for program, running in list(job.owed.items()) if job.free else ():
        for need, count in list(running.lacks()):
            fitting = [number for number in job.free if serves(job.grants[number], need)]
            running.grants += map(job.take, fitting[:count])
        job.recount(program)


def _next_start(state: MovingState, job: ElasticJob) -> tuple[Waiting, ProgramGrant] | None:
    for waiting in job.heads() if job.free else ():
        question = waiting.question
        preferred = [question.program.origin] * question.ask.descendant + job.partners(waiting)
        found = None
        for number in job.free:
            grant = job.grants[number]
            if serves(grant, waiting.need) and _can_take(state, grant, waiting):
                if not preferred or grant.node in preferred:
                    return waiting, grant
                found = found or grant
        if found:
            return waiting, found
    return None


def _can_take(state: MovingState, grant: ProgramGrant, waiting: Waiting) -> bool:
    usable = all(is_usable(state, share.node) for share in grant.shares)
    return usable and learning.has_room(state, grant.node, waiting)


def _starves_another(state: MovingState, job: ElasticJob, grant: ProgramGrant) -> bool:
    """Only the spooler can gather several small grants into a large one."""
    oldest = next(iter(job.waiting.values()), None)
    if not oldest or state.now < oldest.since + OVERTAKEN_SECONDS or serves(grant, oldest.need):
        return False
    return oldest.need.cpus > 1 or oldest.need.memory > 0


def _return_unused(state: MovingState, job: ElasticJob, reviewing: bool) -> None:
    """At once, if the grant may be in the way of a program that it does not suit."""
    if not (reviewing or job.waiting or job.news.recalled):
        return
    blocked = any(need in job.queues for need in job.news.full)
    for number, since in list(job.free.items()):
        nodes = {share.node for share in job.grants[number].shares}
        out_of_reach = {node for node in nodes if not is_usable(state, node)}
        job.avoided |= out_of_reach
        wanted_back = blocked or out_of_reach or not nodes.isdisjoint(job.news.recalled)
        if wanted_back or state.now >= since + KEEP_SECONDS:
            job.give_back(number)


def _tell_spooler(state: MovingState, job: ElasticJob, reviewing: bool) -> Effects:
    """While the spooler has nothing to give, the length of a queue can wait for the next review."""
    told, wanted = job.told, job.wanted()
    before = dict(told.wanted)
    urgent = (
        len(job.returned) > len(told.returned)
        or before.keys() != dict(wanted).keys()
        or any(count > before[need] and need not in job.news.full for need, count in wanted)
    )
    if not (urgent or reviewing):
        return
    job.avoided = {node for node in job.avoided if not is_usable(state, node)}
    occupied = {*job.lingering.values()}
    occupied.update(each.node for each in job.running.values() if not each.grants)
    demand = Demand(
        job.permit.id,
        told.serial,
        job.news.revision,
        job.seen,
        wanted,
        tuple(sorted(job.returned)),
        tuple(sorted(job.avoided)),
        tuple(sorted(occupied)),
        learning.cramped_nodes(state, job),
        len(job.waiting),
    )
    if demand != told or (_is_pending(job) and state.now >= job.told_at + REPEAT_SECONDS):
        job.told, job.told_at = replace(demand, serial=told.serial + 1), state.now
        yield TellSpooler(job.told)


def _is_pending(job: ElasticJob) -> bool:
    return bool(job.waiting or job.owed or job.returned or not job.news.revision)


def _plan_review(state: MovingState, job: ElasticJob) -> Effects:
    """A job whose script is between programs, with no grant left, costs nothing."""
    if job.free or job.reserved:
        seconds = REVIEW_SECONDS
    elif job.running or job.lingering or job.told.occupied or _is_pending(job):
        seconds = 4 * REVIEW_SECONDS
    else:
        return
    if job.review_at == inf or state.now + 2 * seconds < job.review_at:
        job.review_at = state.now + seconds
        yield ReviewLater(job.permit.id, seconds)
