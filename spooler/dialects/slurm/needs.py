"""Turns a request for tasks, CPUs, nodes, memory and GPUs into needs, and a grant into tasks."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil

from msgspec.structs import replace

from spooler import classad
from spooler.dialects.call import Call
from spooler.dialects.slurm.errors import Unsubmittable
from spooler.dialects.slurm.partitions import default_partition, queues_named
from spooler.dialects.slurm.request import Request
from spooler.model.attempt import Grant
from spooler.model.needs import Needs

MEGABYTE = 1 << 20
LAYOUTS = 128  # The most that are tried for one job.
MAX_NODES = 10_000
_FEATURE = re.compile(r"[\w.:=+-]+", re.ASCII)


def needs_of(call: Call, request: Request) -> Needs:
    """The first layout that the cluster could ever run, or else the first of all."""
    common = Needs(
        run_time=60 * request.time,
        requirements=" && ".join(requirements(call, request)),
    )
    named = queues_named(call, request.partition)
    layouts = list(islice(_layouts(call, request, common), LAYOUTS))
    for queues in (named,) if named else ((default_partition(call),), ()):
        for layout in layouts:
            needs = replace(layout, queues=queues)
            if call.scheduler.could_ever_run(call.user, call.group, needs):
                return needs
    return replace(layouts[0], queues=named)


def tasks_per_node(request: Request, grant: Grant) -> list[int]:
    """How a job's own tasks lie on its nodes."""
    room = [max(1, len(share.slots) // (request.cpus_per_task or 1)) for share in grant.shares]
    if request.ntasks_per_node:
        room = [request.ntasks_per_node] * len(room)
    if request.ntasks:
        return deal(request.ntasks, [request.ntasks] * len(room) if request.overcommit else room)
    return (
        room
        if request.ntasks_per_node or request.exclusive or not request.command
        else [1] * len(room)
    )


def deal(count: int, room: Sequence[int]) -> list[int]:
    """As evenly as the room in each place allows."""
    given = [0] * len(room)
    while count and (open_places := [at for at, most in enumerate(room) if given[at] < most]):
        each = max(1, count // len(open_places))
        for at in open_places:
            more = min(each, room[at] - given[at], count)
            given[at] += more
            count -= more
    return given


def _layouts(call: Call, request: Request, common: Needs) -> Iterator[Needs]:
    tasks = request.ntasks or 1
    by_node = (
        *(request.nodes, request.ntasks_per_node, request.nodelist, request.mincpus, request.mem),
        *(request.gpus, request.gpus_per_node, request.gpus_per_task, request.gres),
        *(request.exclusive, request.overcommit, request.cpus_per_task > 1),
    )
    if any(by_node):
        yield from (_on_nodes(call, request, common, nodes) for nodes in _node_counts(request))
        return
    memory, counted = request.mem_per_cpu * MEGABYTE, _consumables(call, request, 1)
    sized = replace(common, min_slots=tasks, max_slots=tasks, consumables=counted)
    yield replace(sized, memory=memory, memory_limit=memory)


def _node_counts(request: Request) -> Sequence[int]:
    """Best first. Every node gets as many CPUs, so a count that divides the tasks wastes none."""
    tasks, each = request.ntasks, request.ntasks_per_node
    least = max(request.nodes, len(request.nodelist), ceil(tasks / each) if each else 0, 1)
    most = request.max_nodes or len(request.nodelist) or max(least, tasks or request.gpus)
    if request.nodelist and request.nodes and len(request.nodelist) > request.max_nodes:
        least = max(request.nodes, ceil(tasks / each) if each else 0)  # The list offers a choice.
    if each and not request.nodes:
        most = max(least, len(request.nodelist))
    if 0 < tasks < least:
        least = most = tasks
    if least > most or least > MAX_NODES:
        cure = f"--nodes, --ntasks and --ntasks-per-node disagree, or need over {MAX_NODES:,} nodes"
        raise Unsubmittable("Node count specification invalid", cure=cure)
    counts = range(least, min(most, tasks or most, MAX_NODES) + 1)
    if request.exclusive:
        return counts
    return sorted(counts, key=lambda count: bool(tasks % count or request.gpus % count))


def _on_nodes(call: Call, request: Request, common: Needs, nodes: int) -> Needs:
    tasks = ceil(request.ntasks / nodes) or request.ntasks_per_node or 1
    gpus = max(request.gpus_per_node, request.gpus_per_task * tasks, ceil(request.gpus / nodes))
    cpus = (1 if request.overcommit else tasks) * (request.cpus_per_task or 1)
    cpus = max(cpus, request.mincpus, request.cpus_per_gpu * gpus)
    memory = (request.mem or request.mem_per_cpu * cpus or request.mem_per_gpu * gpus) * MEGABYTE
    counted = _consumables(call, request, nodes)
    needs = replace(common, min_slots=nodes * cpus, max_slots=nodes * cpus, consumables=counted)
    if request.exclusive:
        clauses = " && ".join(filter(None, (needs.requirements, f"Slots >= {cpus}")))
        return replace(needs, whole_nodes=nodes, memory=memory, gpus=gpus, requirements=clauses)
    limit = ceil(memory / cpus)
    return replace(needs, per_node=cpus, memory=memory // cpus, memory_limit=limit, gpus=gpus)


def _consumables(call: Call, request: Request, nodes: int) -> tuple[tuple[str, int], ...]:
    known = call.state.site.consumables
    kinds = (("generic resource (gres)", request.gres), ("license", request.licenses))
    for kind, asked in kinds:
        for name in sorted(asked.keys() - known):
            cure = f"there is no consumable {name}; leave it out, or have an admin define it"
            raise Unsubmittable(f"Invalid {kind} specification", cure=cure)
    counts = {name: count * nodes for name, count in request.gres.items()} | request.licenses
    return tuple(sorted((name, count) for name, count in counts.items() if count))


def requirements(call: Call, request: Request) -> Iterator[str]:
    if request.nodelist:
        unknown = [name for name in request.nodelist if name not in call.state.nodes]
        if unknown or len(request.nodelist) < request.nodes:
            cure = f"there is no node {unknown[0]}; `sinfo -N` lists them" if unknown else ""
            cure = cure or "--nodelist must name all of the job's nodes; add the others"
            raise Unsubmittable("Invalid node name specified", cure=cure)
        yield _is_among(request.nodelist)
    if excluded := [name for name in request.exclude if name in call.state.nodes]:
        yield f"!{_is_among(excluded)}"
    if request.tmp:
        yield f"Disk >= {request.tmp << 10}"
    if request.gpu_type:
        # So rtx_4080 and NVIDIAH200 find their models, and a100 does not find an A1000.
        # A grant may hold any of a node's GPUs, so each model in its list must be of the type.
        kind = "".join(filter(str.isalnum, request.gpu_type))
        pattern = f"^([^,]*{kind}([^0-9,][^,]*)?(,|$))+$"
        yield f'regexp({classad.quote(pattern)}, replaceAll("[ _.-]", GpuModel, ""), "i")'
    if request.constraint:
        yield _features(request.constraint)


def _is_among(names: Sequence[str]) -> str:
    return f"member(Machine, {{{', '.join(map(classad.quote, names))}}})"


def _features(text: str) -> str:
    """A feature is a word in a node's attribute `Features`, which the admin sets."""
    operators = _FEATURE.sub("", text)
    text = re.sub("[&,]+", "&&", re.sub(r"\|+", "||", text))
    tests = _FEATURE.sub(lambda name: f'(member("{name[0]}", TARGET.Features) =?= true)', text)
    try:
        if not operators.strip("&|,()"):
            return f"({classad.parse(tests)})"
    except classad.ClassAdError:
        pass
    cure = "join features with &, | and parentheses; counts and brackets are not supported"
    raise Unsubmittable("Invalid feature specification", cure=cure)
