"""Writes the command line and the environment for nodeagent/native/srun/, which runs a step."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from nodeagent.protocol.layout import PROGRAMS
from spooler.dialects.attach import agent_directory, ghost_command
from spooler.dialects.call import Call
from spooler.dialects.slurm import environment, hostlist, ids, launch, patterns
from spooler.dialects.slurm.needs import tasks_per_node
from spooler.dialects.slurm.request import Request
from spooler.dialects.slurm.step_layout import StepShape
from spooler.dialects.slurm.submission import KILL_WAIT
from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.job_step import JobStep, StepShare

SIGNALS_LINK = "slurm/bpspool-step-signals"  # In an agent's directory.
_KEPT_WITHOUT_EXPORT = (b"SLURM", b"BPSPOOL_", b"UCX_TLS", b"OMPI_MCA_", b"PATH", b"TMP")
_THREADS = b"OMP_NUM_THREADS"


class Task(NamedTuple):
    share: StepShare
    node_number: int
    local: int  # Its number on its node.


@dataclass(frozen=True)
class StepCommand:
    call: Call
    job: Job
    attempt: Attempt
    job_request: Request
    request: Request
    options: dict[str, str]
    shape: StepShape
    step: JobStep

    @property
    def serves_mpi(self) -> bool:
        return self.shape.tasks > 1 and self.options.get("mpi") != "none"

    @property
    def id(self) -> str:
        return f"{ids.own_id(self.job, self.attempt.id.task)}.{self.step.number}"

    def argv(self, command: list[bytes]) -> list[bytes]:
        options, tasks, directory = self.options, self._tasks(), agent_directory(self.call)
        settings = {
            "id": self.id,
            "signals": os.fsdecode(directory + b"/" + SIGNALS_LINK.encode()),
            "label": int("label" in options),
            "unbuffered": int("unbuffered" in options),
            "terminal": int(self._has_terminal()),
            "append": int(self.request.append),
            "kill-on-bad-exit": int(options.get("kill-on-bad-exit", "0") != "0"),
            "wait": options.get("wait", "0"),
            "time": 60 * self.request.time,
            "kill-wait": KILL_WAIT,
            "mapping": _process_mapping(tasks) if self.serves_mpi else "",
        }
        words = [_program(directory, "srun"), b"step"]
        words += [os.fsencode(f"{name}={value}") for name, value in settings.items()]
        ranks = {share.node: list[int]() for share in self.step.shares}
        for rank, task in enumerate(tasks):
            ranks[task.share.node].append(rank)
        for rank, task in enumerate(tasks):
            start = self._start(rank, task, ranks[task.share.node])
            words += [b"task", task.share.node.encode(), *self._streams(rank, task)]
            words.append(b"%d" % task.share.megabytes)
            words += [b"%d" % len(start), *start]
        return [*words, b"--", *command]

    def environment(self) -> list[bytes]:
        call, grant, shares = self.call, self.attempt.grant, self.step.shares
        least = {k: v for k, v in call.environment.items() if k.startswith(_KEPT_WITHOUT_EXPORT)}
        variables = environment.exported(self.options.get("export", ""), call.environment, least)
        if self._set_by_the_agent(variables.get(_THREADS)):
            del variables[_THREADS]
        if call.host in grant.nodes and any(share.node != call.host for share in shares):
            variables.pop(b"CUDA_VISIBLE_DEVICES", None)  # It names this node's.
        own = tasks_per_node(self.job_request, grant)
        described = launch.job_variables(self.job, self.attempt, self.job_request, own)
        counts = hostlist.counts(share.programs for share in shares)
        texts: dict[str, object] = {
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), self.step.number),
            "SLURM_STEP_NODELIST": hostlist.fold(share.node for share in shares),
            "SLURM_STEP_NUM_NODES": len(shares),
            "SLURM_STEP_NUM_TASKS": self.shape.tasks,
            "SLURM_STEP_TASKS_PER_NODE": counts,
            "BPSPOOL_ATTEMPT": self.attempt.id,
            "BPSPOOL_AGENT": os.fsdecode(agent_directory(call)),
        }
        if self.request.mem or self.request.mem_per_cpu:
            for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
                variables.pop(name.encode(), None)
                described.pop(name, None)
            per = "NODE" if self.request.mem else "CPU"
            texts[f"SLURM_MEM_PER_{per}"] = self.request.mem or self.request.mem_per_cpu
        if self.request.job_name:
            texts["SLURM_JOB_NAME"] = self.request.job_name
        if "preserve-env" not in self.options:
            texts |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), self.shape.tasks)
            texts |= {"SLURM_NNODES": len(shares), "SLURM_TASKS_PER_NODE": counts}
        if self.request.cpus_per_task or self.job_request.cpus_per_task:
            texts["SLURM_CPUS_PER_TASK"] = self.shape.cpus
        variables |= launch.encoded(described | texts)
        if self.serves_mpi:  # Each rank of Open MPI would take itself for a whole job.
            variables |= dict([environment.NO_OPEN_MPI])
        return list(map(b"=".join, variables.items()))

    def _set_by_the_agent(self, threads: bytes | None) -> bool:
        shares = self.attempt.grant.shares
        return any(it.node == self.call.host and threads == b"%d" % len(it.slots) for it in shares)

    def _has_terminal(self) -> bool:
        return "pty" in self.options and self.call.terminal

    def _tasks(self) -> list[Task]:
        """In the order of their ranks."""
        shares = enumerate(self.step.shares)
        tasks = [Task(share, at, local) for at, share in shares for local in range(share.programs)]
        is_cyclic = (self.request if "distribution" in self.options else self.job_request).cyclic
        return sorted(tasks, key=lambda task: task.local) if is_cyclic else tasks

    def _start(self, rank: int, task: Task, neighbours: list[int]) -> list[bytes]:
        """The words that go before the command: a ghost, and on the node `srun task`."""
        share, node = task.share, self.call.state.nodes[task.share.node]
        whole = next(each for each in self.attempt.grant.shares if each.node == share.node)
        cpus = self._cpus(task, len(whole.slots))
        each = self.shape.gpus_per_task
        gpus = share.gpus[task.local * each :][:each] if each else share.gpus
        there = os.fsencode(node.hello.directory if node.hello else "")
        variables: dict[str, object] = {
            "SLURM_PROCID": rank,
            "SLURM_LOCALID": task.local,
            "SLURM_NODEID": task.node_number,
            "SLURM_GTIDS": ",".join(map(str, neighbours)),
            "SLURM_CPUS_ON_NODE": len(share.slots if cpus else whole.slots),
            "SLURMD_NODENAME": share.node,
        }
        if whole.gpus:
            variables["SLURM_GPUS_ON_NODE"] = len(share.gpus or whole.gpus)
        if self.serves_mpi:
            variables |= {"PMI_RANK": rank, "PMI_SIZE": self.shape.tasks}
        given = self.call.environment.get(_THREADS)
        if given is None or self._set_by_the_agent(given):
            variables["OMP_NUM_THREADS"] = len(cpus) or max(1, len(whole.slots) // share.programs)
        words = [
            _program(there, "srun"),
            b"task",
            b"%d" % len(whole.slots),
            ",".join(map(str, cpus)).encode(),
            ",".join(map(str, gpus)).encode(),
            self.request.chdir,
            _program(there, "mpich_workaround.so") if self.serves_mpi else b"",
            b"measure" if share.megabytes else b"",
            *map(b"=".join, launch.encoded(variables).items()),
            b"--",
        ]
        return ghost_command(self.call, share.node, words, self._has_terminal() and rank == 0)

    def _cpus(self, task: Task, in_share: int) -> tuple[int, ...]:
        """The positions that it is bound to; none if it may use the job's whole share."""
        exact = self.request.cpus_per_task or self.request.exclusive or "exact" in self.options
        binding = set(self.options.get("cpu-bind", "").split(","))
        exact = bool(exact or self.request.cpus_per_gpu or binding & {"cores", "threads", "rank"})
        unbound = binding & {"none", "no"}
        if unbound or self.shape.overcommits or not (exact or len(task.share.slots) == in_share):
            return ()
        return task.share.slots[task.local * self.shape.cpus :][: self.shape.cpus]

    def _streams(self, rank: int, task: Task) -> Iterator[bytes]:
        """Its input, output and errors: each a path, or empty for srun's own."""
        marks = {
            **launch.marks_of(self.job, self.attempt.id.task, task.share.node),
            "J": self.id,
            "x": self.request.job_name or self.job.spec.name,
            "s": self.step.number,
            "n": task.node_number,
            "t": rank,
        }
        request = self.request
        directory = os.path.join(self.call.directory, request.chdir)
        no_input = self._has_terminal() and rank > 0
        for pattern in (
            b"none" if no_input else request.input,
            request.output,
            request.error or request.output,
        ):
            if pattern.lower() in (b"", b"all", b"-") or pattern == b"%d" % rank:
                yield b""
            elif pattern.lower() == b"none" or pattern.isdigit():
                yield b"/dev/null"
            else:
                yield patterns.fill(pattern, marks, directory)


def _program(directory: bytes, name: str) -> bytes:
    return directory + f"/{PROGRAMS}/{name}".encode()


def _process_mapping(tasks: list[Task]) -> str:
    """Tells MPICH which ranks share a node, as blocks of (first node, nodes, ranks on each)."""
    blocks: list[list[int]] = []
    for node, same in groupby(task.node_number for task in tasks):
        ranks = len(list(same))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, ranks):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    return f"(vector,{','.join('({},{},{})'.format(*block) for block in blocks)})"
