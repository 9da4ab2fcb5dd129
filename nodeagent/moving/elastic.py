"""What the hub does when an elastic job's programs come and go, and when its grants change.

The spooler owns the ledger, and numbers each grant for one program. The hub tells it what the job
wants, and which grants it returns. A number is taken up once, so a late message does no harm.

A grant is free again when its program's node has said that the program is over. If that cannot be
known, as after a restart of this agent, it is kept until a program would have claimed it, or died.
"""

from collections import Counter
from math import inf

from msgspec.structs import replace

from nodeagent.moving import allotment, borrowing, events, learning, messages, mpi
from nodeagent.moving.elastic_job import ElasticJob, Running, Waiting, parent_of
from nodeagent.moving.events import Tell
from nodeagent.moving.messages import Denied, NoOtherNode, NotNow, Place, ProgramId
from nodeagent.moving.node_chooser import pipe_ends
from nodeagent.moving.patience import lone_keeper_patience
from nodeagent.moving.state import Effects, MovingState
from nodeagent.protocol.attempt import Need, Permit, Share
from nodeagent.protocol.messages import Demand, Grants

CLAIM_SECONDS = 3  # Within these, a ghost that can reach the hub has asked it again.


def on_admitted(state: MovingState, permit: Permit) -> Effects:
    """A permit may come late, with fewer nodes than the job has had since."""
    if not permit.elastic:
        state.elastic.pop(permit.id, None)
        return
    if permit.id not in state.elastic:
        state.elastic[permit.id] = ElasticJob(permit, Grants(permit.id, 0), Demand(permit.id))
        state.elastic[permit.id].calm_since = state.now
    job = state.elastic[permit.id]
    shares = tuple(dict.fromkeys((*job.permit.shares, *permit.shares)))
    job.permit = replace(permit, shares=shares)
    state.permits[permit.id] = state.choosers[permit.id].permit = job.permit
    yield from allotment.settle(state, job)


def on_granted(state: MovingState, event: events.Granted) -> Effects:
    news, job = event.grants, state.elastic.get(event.grants.attempt)
    if not job or news.revision < job.news.revision:
        return
    listed = {grant.number for grant in news.grants}
    job.returned &= listed
    new = [grant for grant in news.grants if grant.number > job.seen]
    unserved = Counter(dict(job.told.wanted)) - Counter(grant.need for grant in new)
    returned = tuple(number for number in job.told.returned if number in listed)
    job.told = replace(job.told, wanted=tuple(unserved.items()), returned=returned)
    if news.asks:
        job.told = Demand(news.attempt, job.told.serial)
    _withdraw(job, job.grants.keys() - listed)
    for grant in new:
        job.grants[grant.number] = grant
        if grant.number <= news.earlier and not job.news.revision:
            job.reserved[grant.number] = state.now + CLAIM_SECONDS
        else:
            job.free[grant.number] = state.now
    job.news, job.seen = news, max(job.seen, *listed, 0)
    for program, running in job.running.items() if job.reserved else ():
        _claim(job, program, running)
    for need, cause in news.impossible:
        yield from _refuse(job, need, cause)
    yield from allotment.settle(state, job, reviewing=news.asks)


def on_place(
    state: MovingState, job: ElasticJob, question: Place, nodes: tuple[str, ...]
) -> Effects:
    """For a program that has no node yet. `nodes` are all that will do, if not any."""
    program, ask = question.program, question.ask
    _end(state, job, program)
    assert job.permit.elastic
    stated = replace(ask.need or job.permit.elastic.need, nodes=nodes)
    if ask.least_memory > stated.memory:
        stated = replace(stated, memory=ask.least_memory, learned=True)
    if ask.launcher is not None:
        ranks = min(mpi.ranks_of(ask.launcher), job.permit.elastic.slots - ask.descendant)
        stated = Need(max(1, ranks), spreads=True)
    elif ask.by_hand and (shares := _ranks_on(job, ask.node)):
        running = Running(ask.node, b"", Need(0, spreads=True), (), shares=shares)
        job.enter(program, running)
        yield from allotment.place(state, job, question, running)
        return
    elif ask.by_hand or ask.is_script:
        stated = Need(nodes=nodes)
    need = learning.need_of(state, job, ask.key, stated)
    ends = pipe_ends(program.origin, ask)
    parent = parent_of(program, ask) if stated == Need() else None
    job.enqueue(program, Waiting(question, stated, need, state.now, ends, parent))
    if ask.descendant:
        job.child_asked_at[program.origin] = state.now
    yield from allotment.settle(state, job)


def on_place_again(state: MovingState, job: ElasticJob, question: Place, node: str) -> Effects:
    """For one that has its node, and wants a new connection to it."""
    program, ask = question.program, question.ask
    question = replace(question, ask=replace(ask, node=node))
    if ask.ended or program in job.lingering:
        _end(state, job, program)
        job.lingering[program] = node
    elif not ask.service and not (ask.by_hand and node == state.host and not ask.grant):
        _hold(job, program, node, ask)
    yield from allotment.place(state, job, question, job.running.get(program))
    yield from allotment.settle(state, job)


def has_node(job: ElasticJob, question: Place) -> bool:
    ask = question.ask
    if question.refused_by or not ask.node:
        return False
    return not ask.by_hand or ask.started or ask.placed_for > 0 or question.program in job.running


def on_hold_slot(state: MovingState, message: messages.HoldSlot) -> Effects:
    program = message.program
    if job := state.elastic.get(program.attempt):
        _hold(job, program, program.origin, message.ask)
        yield from allotment.settle(state, job)


def on_finished(state: MovingState, message: messages.Finished) -> Effects:
    program = message.program
    if job := state.elastic.get(program.attempt):
        if running := job.running.get(program):
            if (
                job.child_asked_at.get(running.node, -inf) <= running.since
            ):  # Else it may be a child's.
                yield from learning.note(state, job, running.key, message.peak_memory)
            if message.lingers:
                job.lingering[program] = running.node
        _end(state, job, program)
        yield from allotment.settle(state, job)


def on_free_slot(state: MovingState, message: messages.FreeSlot) -> Effects:
    if job := state.elastic.get(message.program.attempt):
        _end(state, job, message.program)
        yield from allotment.settle(state, job)


def on_ghost_gone(state: MovingState, message: messages.GhostGone) -> bool:
    """Returns whether the program's node must say when it has ended the program."""
    program, job = message.program, state.elastic.get(message.program.attempt)
    if not job:
        return False
    job.lingering.pop(program, None)
    running = job.running.get(program)
    if not running or running.node != message.node:
        return False
    _doubt(job, program, state.now + lone_keeper_patience(state.lease, job.permit))
    return True


def on_keeper_gone(state: MovingState, message: messages.KeeperGone) -> Effects:
    program, job = message.program, state.elastic.get(message.program.attempt)
    running = job.running.get(program) if job else None
    if job and running and running.node == message.node and running.doubted_until < inf:
        _end(state, job, program)
        yield from allotment.settle(state, job)


def on_loads(state: MovingState, node: str, message: messages.Loads) -> Effects:
    state.memory[node] = message.free_memory, message.total_memory
    changed = {}
    for load in message.programs:
        job = state.elastic.get(load.program.attempt)
        running = job.running.get(load.program) if job else None
        if job and running and running.node == node:
            changed[load.program.attempt] = job
            running.idle_since = min(running.idle_since, state.now - 1) if load.idle else inf
            running.computes = load.computes
            _charge(state, job, load.program, load.cores)
            yield from learning.note(state, job, running.key, load.memory)
    for job in changed.values():
        yield from allotment.settle(state, job)


def on_node_unlinked(state: MovingState, node: str) -> Effects:
    """The programs that were started from there run on, wherever they are, for a while."""
    state.memory.pop(node, None)
    for job in state.elastic.values():
        until = state.now + lone_keeper_patience(state.lease, job.permit)
        for program, waiting in list(job.waiting.items()):
            if program.origin == node:
                job.dequeue(program)
            elif waiting.need.nodes and state.nodes.keys().isdisjoint(waiting.need.nodes):
                job.dequeue(program)
                line = f"lost contact with {node}; `bpspool status` shows the nodes"
                yield Tell(program.origin, NotNow(program, line, afresh=True))
        for program, running in job.running.items():
            if running.node == node:
                running.idle_since = inf
            if program.origin == node:
                _doubt(job, program, until)
        job.lingering = {each: at for each, at in job.lingering.items() if each.origin != node}
        yield from allotment.settle(state, job)


def on_node_linked(state: MovingState, node: str) -> Effects:
    for job in state.elastic.values():
        for program, running in job.running.items():
            if program.origin == node == running.node:
                running.doubted_until = min(running.doubted_until, state.now + CLAIM_SECONDS)
        if node in job.avoided:
            yield from allotment.settle(state, job, reviewing=True)


def on_review_due(state: MovingState, event: events.ReviewDue) -> Effects:
    job = state.elastic.get(event.attempt)
    if not job or state.now < job.review_at - allotment.REVIEW_SECONDS / 10:
        return  # A review that was planned later has taken its place.
    job.review_at = inf
    for number, until in list(job.reserved.items()):
        if job.grants[number].node not in state.nodes:  # Its ghost cannot have claimed it yet.
            job.reserved[number] = state.now + CLAIM_SECONDS
        elif state.now >= until:
            job.free[job.take(number).number] = state.now
    for program in [each for each, it in job.running.items() if state.now >= it.doubted_until]:
        _end(state, job, program)
    learning.review(state, job)
    yield from allotment.settle(state, job, reviewing=True)


def _ranks_on(job: ElasticJob, node: str) -> tuple[Share, ...]:
    """The slots that an MPI launcher holds there."""
    launchers = (each for each in job.running.values() if each.need.spreads and each.need.cpus)
    return tuple(share for each in launchers for share in each.shares if share.node == node)


def _end(state: MovingState, job: ElasticJob, program: ProgramId) -> None:
    job.dequeue(program)
    if program in job.running:
        borrowing.note_end(state, job, job.running[program])
        allotment.release(state, job, job.leave(program))


def _doubt(job: ElasticJob, program: ProgramId, until: float) -> None:
    running = job.running[program]
    running.doubted_until = min(running.doubted_until, until)
    job.recount(program)


def _hold(job: ElasticJob, program: ProgramId, node: str, ask: messages.Ask) -> None:
    if running := job.running.get(program):
        running.doubted_until = inf
        job.recount(program)
        return
    running = Running(node, ask.key, Need(), pipe_ends(program.origin, ask), claims=ask.grant)
    if not ask.grant and node == program.origin and parent_of(program, ask) not in job.lent:
        running.parent = parent_of(program, ask)
    job.enter(program, running)
    _claim(job, program, running)


def _claim(job: ElasticJob, program: ProgramId, running: Running) -> None:
    """It takes back the grant that an earlier agent gave it. Without one, it is a borrower."""
    number = running.claims
    if number in job.reserved or number in job.free:
        running.grants.insert(0, job.take(number))
        running.shares = running.grants[0].shares
        running.need, running.claims = replace(running.grants[0].need, nodes=()), 0
        job.recount(program)


def _charge(state: MovingState, job: ElasticJob, program: ProgramId, cores: int) -> None:
    """It is owed a slot for each core that it uses, and gives up those that it uses no more."""
    running = job.running[program]
    running.cores = cores
    later = running.grants[0 if running.parent else 1 :]
    extra = [each for each in later if each.need.cpus][: max(0, running.spare_cpus)]
    running.grants = [each for each in running.grants if each not in extra]
    allotment.release(state, job, extra)
    job.recount(program)


def _withdraw(job: ElasticJob, numbers: set[int]) -> None:
    """Their node was lost."""
    for number in numbers:
        job.take(number)
        del job.grants[number]
    for program, running in job.running.items() if numbers else ():
        running.grants = [each for each in running.grants if each.number not in numbers]
        job.recount(program)


def _refuse(job: ElasticJob, need: Need, cause: str) -> Effects:
    for program, waiting in list(job.queues.get(need, {}).items()):
        question = waiting.question
        job.dequeue(program)
        if question.refused_by:
            yield Tell(program.origin, NoOtherNode(program))
        else:
            rule = question.ask.need_rule.decode(errors="replace")
            yield Tell(program.origin, Denied(program, f"{rule}: {cause}" if rule else cause))
