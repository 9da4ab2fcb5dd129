"""An elastic attempt's grant grows and shrinks by one program at a time.

Its script holds no slot. The master's agent says what its programs want, and that waits in the
backlog like any task. Each start books a numbered grant in the ledger, and the agent returns the
number when it has no more use for it. The grants are stored with the attempt. The demand is not:
the agent says it again after each Hello.

`attempt.grant` shows all that the attempt holds at present, and from the end of its script the
most that it held, on every node that it visited.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId, Need, ProgramGrant, Share
from nodeagent.protocol.messages import Demand, Grants
from spooler.core import node_scripts
from spooler.core.effects import Effects, SaveAttempt, Send
from spooler.core.state import LiveDemand, State
from spooler.model.attempt import Attempt, Elasticity, Grant, HeldGrant
from spooler.model.job import Job, Placement
from spooler.schedule.programs import ProgramRequest

MOST_SLOTS = 1024  # That `nproc` gives: a script starts as many processes on the master.


def becomes_elastic(state: State, job: Job, grant: Grant, placement: Placement) -> bool:
    """A queue does not overrule a request for several slots, or for a parallel environment."""
    queue, needs = state.site.queues.get(grant.queue), job.spec.needs
    laid_out = needs.environment or needs.whole_nodes or needs.per_node or needs.exclusive
    by_queue = bool(
        queue and queue.elastic and grant.slots == needs.max_slots == 1 and not laid_out
    )
    return placement is Placement.AUTO and (job.spec.elastic or by_queue)


def default_need(job: Job) -> Need:
    return Need(1, job.spec.needs.memory, job.spec.needs.gpus)


def open_attempt(state: State, job: Job, attempt: Attempt) -> None:
    """A slot that the task waited for is its first program's. Call before `steps.enter`."""
    first, attempt.grant = attempt.grant, replace(attempt.grant, shares=(), consumables=())
    reach = state.scheduler.reach(job, attempt)
    slots = min(state.scheduler.most_slots(job, attempt), _cap(state, job) or MOST_SLOTS)
    attempt.elastic = elastic = Elasticity(max(1, min(slots, MOST_SLOTS)))
    elastic.visited = (state.site.master,) if state.site.master in reach else ()
    if first.shares:
        _add(state, elastic, default_need(job), first)
    attempt.grant = replace(attempt.grant, shares=_shares(elastic))


def enter(state: State, job: Job, attempt: Attempt) -> None:
    assert attempt.elastic
    state.demands[attempt.id] = LiveDemand()
    for number, held in attempt.elastic.grants.items():
        state.scheduler.occupy(job, attempt, number, held.grant, held.since)
    state.demands_due.add(attempt.id)


def close(state: State, attempt: Attempt) -> None:
    """No further program will start. Every node that had one must now be swept."""
    elastic = attempt.elastic
    if elastic and not elastic.closed:
        elastic.closed = True
        state.scheduler.offer_programs(state.jobs[attempt.id.job], attempt, [])
        held = {share.node for share in elastic.peak}
        others = (Share(node, ()) for node in elastic.visited if node not in held)
        _show(state, attempt, (*elastic.peak, *others))


def leave(state: State, attempt: Attempt) -> None:
    assert attempt.elastic
    for number in list(attempt.elastic.grants):
        _release(state, attempt, number)
    del state.demands[attempt.id]


def slot_seconds(attempt: Attempt, now: float) -> float | None:
    """So far. None for an attempt whose grant is fixed."""
    if not attempt.elastic:
        return None
    held = attempt.elastic.grants.values()
    return attempt.elastic.slot_seconds + sum(_cost(each, now) for each in held)


def on_master_hello(state: State) -> None:
    for which, demand in state.demands.items():
        attempt = state.running[which.job][which.task]
        assert attempt.elastic
        demand.serial, demand.told, demand.asks = 0, None, True
        demand.earlier = attempt.elastic.last_number
        state.demands_due.add(which)


def on_demand(state: State, node: str, report: Demand) -> Effects:
    attempt = state.attempt(report.attempt)
    elastic = attempt.elastic if attempt and node == state.site.master else None
    if not attempt or not elastic or elastic.closed:
        return
    demand = state.demands[attempt.id]
    if report.serial <= demand.serial:
        return
    demand.serial, demand.waiting = report.serial, report.waiting
    demand.avoided, demand.cramped = report.avoided, dict(report.cramped)
    if report.revision != elastic.revision and not report.revision:
        demand.told = None  # It had yet to hear of the attempt when the grants were sent.
    on_their_way = Counter(held.need for n, held in elastic.grants.items() if n > report.seen)
    demand.wanted = Counter(dict(report.wanted)) - on_their_way
    returned = [number for number in report.returned if number in elastic.grants]
    for number in returned:
        _release(state, attempt, number)
    occupied = tuple(each for each in report.occupied if each in elastic.visited)
    outdated = report.seen > elastic.last_number or report.revision > elastic.revision
    if returned or occupied != elastic.occupied or outdated:
        elastic.occupied = occupied
        elastic.last_number = max(elastic.last_number, report.seen)  # After a restore.
        elastic.revision = max(elastic.revision, report.revision)
        _show(state, attempt, _shares(elastic))
        yield SaveAttempt(attempt)
    state.demands_due.add(attempt.id)


def on_node_lost(state: State, attempt: Attempt, node: str) -> Effects:
    elastic = attempt.elastic
    if elastic and not elastic.closed:
        for number in [n for n, held in elastic.grants.items() if node in held.grant.nodes]:
            _release(state, attempt, number)
        elastic.occupied = tuple(each for each in elastic.occupied if each != node)
        _show(state, attempt, _shares(elastic))
        state.demands_due.add(attempt.id)
        yield SaveAttempt(attempt)


def on_node_unfit(state: State, attempt: Attempt, node: str) -> Effects:
    """Its prolog has not passed, so the master's agent has never heard of the grants there."""
    assert attempt.elastic
    if not attempt.elastic.closed:
        unused = (held for held in attempt.elastic.grants.values() if node in held.grant.nodes)
        state.demands[attempt.id].wanted.update(held.need for held in unused)
        attempt.elastic.visited = tuple(each for each in attempt.elastic.visited if each != node)
        yield from on_node_lost(state, attempt, node)


def before_pass(state: State) -> None:
    """Puts the demands that have changed into the backlog."""
    for attempt in _due(state):
        _offer(state, attempt, judge=True)


def start_program(state: State, which: AttemptId, need: Need, grant: Grant) -> None:
    attempt = state.running[which.job][which.task]
    _book(state, attempt, need, grant)
    state.demands_due.add(which)
    _offer(state, attempt)


def after_pass(state: State) -> Effects:
    """Tells the master's agent what has changed: once for each attempt, whatever it has gained."""
    for which in state.scheduler.changed_recalls():
        state.demands_due.add(which)
    for attempt in (due := _due(state)):
        elastic, demand = attempt.elastic, state.demands[attempt.id]
        assert elastic
        _lend(state, attempt)
        yield from node_scripts.send_prologs(state, attempt)
        reached = (node for node in elastic.visited if node not in attempt.preparing)
        news = Grants(
            attempt.id,
            elastic.revision,
            tuple(_usable(attempt, elastic)),
            tuple(dict.fromkeys((*reached, *_script_host(state, attempt)))),
            state.scheduler.recalled(attempt.id),
            tuple(need for need, count in demand.wanted.items() if count > 0),
            demand.impossible,
            demand.earlier,
        )
        if news != demand.told or demand.impossible:
            elastic.revision += 1
            demand.told = replace(news, revision=elastic.revision)
            _show(state, attempt, _shares(elastic))
            yield SaveAttempt(attempt)
            yield Send(state.site.master, replace(demand.told, asks=demand.asks))
        elif attempt.preparing:
            _show(state, attempt, _shares(elastic))
            yield SaveAttempt(attempt)
        demand.asks, demand.impossible = False, ()
    # What asks for no CPU is not in the backlog, so each Tick tries it again.
    state.demands_due = {each.id for each in due if _wants_no_cpu(state.demands[each.id])}


def _usable(attempt: Attempt, elastic: Elasticity) -> Iterator[ProgramGrant]:
    """The agent learns of grants in order, so one that waits for a prolog holds later ones back."""
    for number, held in elastic.grants.items():
        if not attempt.preparing.isdisjoint(held.grant.nodes):
            return
        yield ProgramGrant(number, held.need, held.grant.shares)


def _wants_no_cpu(demand: LiveDemand) -> bool:
    return any(count > 0 and not need.cpus for need, count in demand.wanted.items())


def _due(state: State) -> list[Attempt]:
    attempts = filter(None, map(state.attempt, sorted(state.demands_due)))
    return [each for each in attempts if each.elastic and not each.elastic.closed]


def _cap(state: State, job: Job) -> int:
    return min(filter(None, (job.spec.max_slots, state.site.requests.max.slots)), default=0)


def _script_host(state: State, attempt: Attempt) -> list[str]:
    host = state.jobs[attempt.id.job].spec.attached_to
    return [host] if host and host != state.site.master else []


def _offer(state: State, attempt: Attempt, judge: bool = False) -> None:
    job, demand, scheduler = state.jobs[attempt.id.job], state.demands[attempt.id], state.scheduler
    assert attempt.elastic
    requests = []
    for need in [] if attempt.suspended or attempt.failure else list(+demand.wanted):
        if judge and (cause := _impossibility(state, job, attempt, need)):
            demand.impossible += ((need, cause),)
            del demand.wanted[need]
            continue
        if judge or need not in demand.needs:
            avoided = (*demand.avoided, *demand.cramped.get(need, ()))
            demand.needs[need] = scheduler.program_needs(job, attempt, need, avoided)
        needs = demand.needs[need]
        while not need.cpus and demand.wanted[need] > 0:
            if not (grant := scheduler.grant_without_slots(job, need, needs)):
                break
            _book(state, attempt, need, grant)
        count = demand.wanted[need] if need.cpus else 0
        if count and (cap := _cap(state, job)):
            held = sum(each.need.cpus for each in attempt.elastic.grants.values())
            count = min(count, (cap - held) // need.cpus)
        if count > 0:
            requests.append(ProgramRequest(need, needs, count))
    demand.needs = {need: each for need, each in demand.needs.items() if need in demand.wanted}
    scheduler.offer_programs(job, attempt, requests)


def _impossibility(state: State, job: Job, attempt: Attempt, need: Need) -> str:
    """A job whose plainest program could not run either waits for a node to join."""
    if need == Need() or (need.learned and need.cpus <= 1 and not need.gpus):
        return ""
    if 0 < job.spec.max_slots < need.cpus:
        return f"it needs {need.cpus} CPUs, and --max-slots is {job.spec.max_slots}; raise that"

    def could_run(each: Need) -> bool:
        needs = state.scheduler.program_needs(job, attempt, each)
        return state.scheduler.could_ever_run(job.owner, job.group, needs)

    if could_run(need) or not (need.nodes or could_run(Need())):
        return ""
    if need.nodes:
        return f"job {job.id} cannot have a slot on {', '.join(need.nodes)}; see `bpspool status`"
    most = state.scheduler.largest_node(job, attempt)
    return f"no node that the job may use has {need}; the most of each is {most}; ask for less"


def _book(state: State, attempt: Attempt, need: Need, grant: Grant) -> None:
    elastic = attempt.elastic
    assert elastic
    number = _add(state, elastic, need, grant)
    attempt.on_pilot |= any(state.nodes[node].pilot for node in grant.nodes)
    state.demands[attempt.id].wanted[need] -= 1
    state.scheduler.occupy(state.jobs[attempt.id.job], attempt, number, grant, state.now)


def _add(state: State, elastic: Elasticity, need: Need, grant: Grant) -> int:
    elastic.last_number += 1
    elastic.grants[elastic.last_number] = HeldGrant(need, grant, state.now)
    elastic.visited += tuple(node for node in grant.nodes if node not in elastic.visited)
    return elastic.last_number


def _release(state: State, attempt: Attempt, number: int) -> None:
    assert attempt.elastic
    attempt.elastic.slot_seconds += _cost(attempt.elastic.grants.pop(number), state.now)
    state.scheduler.release(state.jobs[attempt.id.job], attempt, state.now, number)


def _cost(held: HeldGrant, now: float) -> float:
    return held.grant.slots * max(0, now - held.since)


def _lend(state: State, attempt: Attempt) -> None:
    """A moved program may be what waits for other jobs, so each such call lends one grant."""
    assert attempt.elastic
    lender, job = state.lenders.get(attempt.id), state.jobs[attempt.id.job]
    count = lender.calls + lender.polls if lender else 0
    if count or state.demands[attempt.id].lends:
        for position, number in enumerate(attempt.elastic.grants):
            state.scheduler.lend(job, attempt, position < count, number)
    state.demands[attempt.id].lends = count > 0


def _shares(elastic: Elasticity) -> tuple[Share, ...]:
    by_node: dict[str, list[Share]] = {}
    for held in elastic.grants.values():
        for share in held.grant.shares:
            by_node.setdefault(share.node, []).append(share)
    shares = tuple(
        Share(
            node,
            tuple(sorted(slot for part in parts for slot in part.slots)),
            sum(part.memory for part in parts),
            tuple(sorted(gpu for part in parts for gpu in part.gpus)),
        )
        for node, parts in by_node.items()
    )
    if sum(len(each.slots) for each in shares) > sum(len(each.slots) for each in elastic.peak):
        elastic.peak = shares
    return (*shares, *(Share(node, ()) for node in elastic.occupied if node not in by_node))


def _show(state: State, attempt: Attempt, shares: tuple[Share, ...]) -> None:
    before = {*attempt.grant.nodes}
    attempt.grant = replace(attempt.grant, shares=shares)
    for node in before - {*attempt.grant.nodes, *(step.host for step in attempt.steps)}:
        state.hosted[node].remove(attempt.id)
        if node in state.nodes and state.nodes[node].pilot:
            state.last_busy[node] = state.now
    for node in attempt.grant.nodes:
        state.hosted[node].add(attempt.id)
