"""Turns what a program of an elastic job needs into a request that the scheduler can match."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.protocol.attempt import Need, Share
from spooler.model.attempt import Attempt, Grant
from spooler.model.job import Job
from spooler.model.needs import Needs
from spooler.schedule import ads, fitting, queues
from spooler.schedule.access import MatchKey
from spooler.schedule.inputs import Inputs
from spooler.schedule.ledger import LedgerHost
from spooler.schedule.matching import Match
from spooler.schedule.node_sets import members


class ProgramRequest(NamedTuple):
    need: Need
    needs: Needs
    programs: int


def needs_of(
    inputs: Inputs, job: Job, attempt: Attempt, need: Need, avoided: Collection[str] = ()
) -> Needs:
    """The job's own request, for one program."""
    own, cpus = job.spec.needs, max(1, need.cpus)
    if need.spreads:  # MPI's launchers put several ranks in a slot if they must.
        cpus = min(cpus, sum(reach(inputs, job, attempt).values()) or cpus)
    hosts = [f"@{node}" for node in need.nodes] or _requested_hosts(inputs, job, attempt)
    needs = replace(
        own,
        min_slots=cpus,
        max_slots=cpus,
        per_node=0 if need.spreads or cpus == 1 else cpus,
        memory=0,
        gpus=need.gpus,
        queues=tuple(queue + host for queue in _queues(inputs, job, attempt) for host in hosts),
    )
    if not need.nodes:
        needs = _require(needs, _native(inputs, job, needs))
    memory = need.memory
    if need.learned:
        memory = min(memory, max((h.size.memory for h in _suited(inputs, job, needs)), default=0))
    needs = replace(needs, memory=memory // cpus)
    return _require(needs, " && ".join(f'TARGET.Machine != "{node}"' for node in avoided))


def reach(inputs: Inputs, job: Job, attempt: Attempt) -> dict[str, int]:
    """The nodes that its programs could use now, with their slots."""
    match = _match(inputs, job, needs_of(inputs, job, attempt, Need()))
    found: dict[int, int] = {}
    for route in match.routes:
        for index in members(route.usable):
            slots = queues.slots_on(route.queue, inputs.ledger.hosts[index].node)
            found[index] = max(found.get(index, 0), slots)
    return {inputs.ledger.hosts[index].node.name: found[index] for index in sorted(found)}


def quota(inputs: Inputs, job: Job, attempt: Attempt) -> int | None:
    routes = _match(inputs, job, needs_of(inputs, job, attempt, Need())).routes
    limits = (limit for route in routes[:1] for limit in route.limits)
    return min((limit.total for limit in limits if limit.tally.counts_slots), default=None)


def grant_without_slots(inputs: Inputs, job: Job, need: Need, needs: Needs) -> Grant | None:
    """For a program that has a CPU already, or borrows one. It does not wait for its turn."""
    for route in _match(inputs, job, needs).routes:
        for index in inputs.ledger.slots.ordered(route.usable):
            host = inputs.ledger.hosts[index]
            free = fitting.free_resources(route, host)
            if max(0, free.memory) >= needs.memory and free.gpus >= need.gpus:
                gpus = tuple(host.free_gpu_numbers()[: need.gpus])
                return Grant(route.queue.name, (Share(host.node.name, (), needs.memory, gpus),))
    return None


def largest(inputs: Inputs, job: Job, attempt: Attempt) -> Need:
    """The most of each thing that any one of its nodes has."""
    needs = needs_of(inputs, job, attempt, Need())
    sizes = [host.size for host in _suited(inputs, job, needs)]
    cpus, memory, gpus = (max((size[part] for size in sizes), default=0) for part in range(3))
    return Need(cpus, memory, gpus)


def _match(inputs: Inputs, job: Job, needs: Needs) -> Match:
    needs = ads.relevant_needs(needs, inputs.matcher.read_by_nodes) if needs.attributes else needs
    return inputs.matcher.match(MatchKey(job.owner, job.group, needs))


def _suited(inputs: Inputs, job: Job, needs: Needs) -> Iterator[LedgerHost]:
    for route in _match(inputs, job, needs).routes:
        yield from (inputs.ledger.hosts[index] for index in members(route.suited))


def _queues(inputs: Inputs, job: Job, attempt: Attempt) -> list[str]:
    """Its own queue, and those others whose scripts and time limit it would not escape."""
    grant = attempt.grant
    if not job.spec.elastic or job.spec.needs.queues:
        return [grant.queue]
    return [
        queue.name
        for queue in inputs.site.queues.values()
        if queue.name == grant.queue
        or not (queue.prolog or queue.epilog or 0 < queue.run_time < (grant.run_time or 2**62))
    ] or [grant.queue]


def _requested_hosts(inputs: Inputs, job: Job, attempt: Attempt) -> list[str]:
    queue = inputs.site.queues.get(attempt.grant.queue)
    hosts = queues.requested_hosts(queue, job.spec.needs.queues) if queue else ()
    return [f"@{host}" for host in hosts] or [""]


def _native(inputs: Inputs, job: Job, needs: Needs) -> str:
    """A node of another architecture would refuse the master's programs."""
    master = inputs.ledger.named.get(inputs.site.master)
    if not (master and master.node.hello):
        return ""
    own = master.node.hello.machine.architecture
    kinds = inputs.matcher.node_index.ask("architecture", _architecture, by_kind=True)
    if len(kinds) < 2 or not any(_architecture(h) == own for h in _suited(inputs, job, needs)):
        return ""
    return f'TARGET.Arch == "{inputs.matcher.node_index.ad(master)["Arch"]}"'


def _architecture(host: LedgerHost) -> str:
    return host.node.hello.machine.architecture if host.node.hello else ""


def _require(needs: Needs, clause: str) -> Needs:
    if not clause:
        return needs
    return replace(needs, requirements=f"({needs.requirements or 'true'}) && {clause}")
