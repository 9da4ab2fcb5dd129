"""Chooses the nodes, CPUs and GPUs of a step, among those of its job that no other step holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil, inf

from spooler.dialects.slurm.needs import MEGABYTE, deal, tasks_per_node
from spooler.dialects.slurm.request import Request
from spooler.model.attempt import Grant
from spooler.model.job_step import JobStep, StepShare
from spooler.model.refusal import Refusal

MAX_TASKS = 4096
_TOO_MANY = "More processors requested than permitted"
_NO_MEMORY = "Memory specification can not be satisfied"
_NO_SUCH_NODES = "Requested node configuration is not available"


@dataclass(frozen=True)
class StepShape:
    tasks: int
    cpus: int  # For each task, like the next.
    gpus_per_task: int
    gpus_per_node: int
    most_per_node: int
    nodes: int  # 0 for any number.
    among: tuple[str, ...]
    overcommits: bool
    mem: int  # Megabytes for each node, CPU or GPU; at most one of the three.
    mem_per_cpu: int
    mem_per_gpu: int

    def gpus(self, tasks: int) -> int:
        """For so many tasks on one node, like the next."""
        return max(self.gpus_per_node, tasks * self.gpus_per_task)

    def megabytes(self, tasks: int) -> int:
        by_cpus = self.mem_per_cpu * self.cpus * tasks
        return self.mem or by_cpus or self.mem_per_gpu * self.gpus(tasks)


def shape_of(step: Request, job: Request, grant: Grant, first: int, inherited: int) -> StepShape:
    """What the step leaves open is as the job has it. Raises a Refusal if it could never fit.

    `first` is the number of the first node that it may use; `inherited` is $SLURM_NTASKS, or 0.
    """
    if not set(step.nodelist) <= set(grant.nodes):
        raise Refusal(_NO_SUCH_NODES)
    listed = step.nodelist or grant.nodes
    among = tuple(
        node for node in grant.nodes[first:] if node in listed and node not in step.exclude
    )
    if not among:
        raise Refusal(_NO_SUCH_NODES)
    nodes = min(step.max_nodes, len(among)) or len(step.nodelist)
    own = dict(zip(grant.nodes, tasks_per_node(job, grant), strict=True))
    if step.ntasks_per_node:
        tasks = step.ntasks or step.ntasks_per_node * (nodes or len(among))
    elif job.ntasks_per_node and nodes:
        tasks = step.ntasks or job.ntasks_per_node * nodes
    else:
        counted = sum(own.values()) if job.ntasks or job.ntasks_per_node else 0
        tasks = step.ntasks or inherited or counted or nodes or len(among)
    if min(step.nodes, step.ntasks or inherited or step.nodes) > len(among):
        raise Refusal(_NO_SUCH_NODES)
    if tasks > MAX_TASKS:
        raise Refusal(f"a step has at most {MAX_TASKS:,} tasks; use mpirun")
    spread = min(nodes or len(among), tasks)
    gpus_per_node = max(step.gpus_per_node, ceil(step.gpus / spread))
    gpus_per_task = step.gpus_per_task or job.gpus_per_task * (not step.gpus_per_node)
    with_gpus = ceil(step.cpus_per_gpu * max(gpus_per_task, gpus_per_node * spread / tasks))
    asked = step.cpus_per_task or with_gpus
    for cpus in (asked,) if asked else (job.cpus_per_task or 1, 1):
        shape = StepShape(
            tasks=tasks,
            cpus=cpus,
            gpus_per_task=gpus_per_task,
            gpus_per_node=gpus_per_node,
            most_per_node=step.ntasks_per_node or tasks,
            nodes=min(nodes, tasks),
            among=among,
            overcommits=step.overcommit or job.overcommit,
            mem=step.mem,
            mem_per_cpu=step.mem_per_cpu,
            mem_per_gpu=step.mem_per_gpu,
        )
        if lay_out(shape, grant, ()):
            return shape
    fits_otherwise = lay_out(replace(shape, mem=0, mem_per_cpu=0, mem_per_gpu=0), grant, ())
    raise Refusal(_NO_MEMORY if fits_otherwise else _TOO_MANY)


def lay_out(shape: StepShape, grant: Grant, others: Iterable[JobStep]) -> tuple[StepShare, ...]:
    """Empty if it must wait for some of the others to end."""
    free = {
        share.node: (set(range(len(share.slots))), set(range(len(share.gpus))))
        for share in grant.shares
        if share.node in shape.among
    }
    # A job that has asked for no memory does not ration it among its steps.
    memory = {share.node: ceil(share.memory / MEGABYTE) or inf for share in grant.shares}
    for step in others:
        for held in () if step.ended or step.overlaps else step.shares:
            slots, gpus = free.get(held.node, (set(), set()))
            slots.difference_update(held.slots)
            gpus.difference_update(held.gpus)
            memory[held.node] -= held.megabytes
    room = {
        node: tasks
        for node, (slots, gpus) in free.items()
        if (tasks := _room(shape, len(slots), len(gpus), memory[node]))
    }
    count = shape.nodes or min(len(room), shape.tasks)
    chosen = list(room)[:count]
    if sum(room[node] for node in chosen) < shape.tasks:
        roomiest = set(sorted(room, key=room.__getitem__, reverse=True)[:count])
        chosen = [node for node in room if node in roomiest]
    counts = deal(shape.tasks, [room[node] for node in chosen])
    if len(chosen) < count or sum(counts) < shape.tasks:
        return ()
    return tuple(
        StepShare(
            node,
            tasks,
            tuple(sorted(free[node][0])[: tasks * shape.cpus]),
            tuple(sorted(free[node][1])[: shape.gpus(tasks)]),
            shape.megabytes(tasks),
        )
        for node, tasks in zip(chosen, counts, strict=True)
    )


def _room(shape: StepShape, slots: int, gpus: int, megabytes: float) -> int:
    """For how many tasks."""
    if gpus < shape.gpus_per_node:
        return 0
    by_cpus = shape.tasks * bool(slots) if shape.overcommits else slots // shape.cpus
    by_gpus = gpus // shape.gpus_per_task if shape.gpus_per_task else shape.tasks
    tasks = min(by_cpus, by_gpus, shape.most_per_node)
    while tasks and shape.megabytes(tasks) > megabytes:
        tasks -= 1
    return tasks
