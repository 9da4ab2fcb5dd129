"""Gives each step of a job what PBS would: its variables, its node file and its output files."""

import os
import re

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects import shells
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.launch import amend
from spooler.dialects.pbs.ids import full_id
from spooler.dialects.pbs.request import Request, decode
from spooler.dialects.pbs.resources import STOCK_QUEUES, Chunks, chunks_of
from spooler.model.attempt import Attempt, Stage
from spooler.model.job import Job

NODE_FILE = "pbs_nodefile"
_IN_A_PATH = re.compile(rb"\^array_index\^|\$\{?(PBS_JOBID|PBS_JOBNAME|PBS_ARRAY_?(?:ID|INDEX))\}?")


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    request = decode("pbs", context.payload.request)
    chunks = chunks_of(request)
    nodes = node_list(context.attempt, chunks)
    variables = _variables(context, request, chunks, nodes)
    files = launch.files | {NODE_FILE: "".join(f"{node}\n" for node in nodes).encode()}
    launch = _with_outputs(context, request, replace(launch, files=files), variables)
    if context.attempt.current.stage is Stage.JOB:
        shell = os.fsencode(request.shell.split(",")[0].partition("@")[0])
        if shell and context.payload.script is not None:
            chosen = shells.with_script_options([shell], context.payload.script)
            argv = (*chosen, context.scratch + b"/script", *context.payload.argv)
            launch = replace(launch, program=shell, argv=argv)
        if context.payload.script is not None and not context.job.spec.attached_to:
            launch = shells.after_login(shell or context.shell, launch)
        if seconds := int(chunks.cpu_time):
            launch = replace(launch, limits={"CPU": (seconds, seconds)})
    return amend(launch, variables)


def node_list(attempt: Attempt, chunks: Chunks) -> list[str]:
    """A line for each CPU, or with `select` for each MPI process."""
    lines = []
    for share in attempt.grant.shares:
        ranks = max(1, len(share.slots) // chunks.cpus) * chunks.ranks
        lines += [share.node] * (ranks or len(share.slots))
    return lines


def queue_name(request: Request, granted: str) -> str:
    """The name that the job was submitted to, where that is one of PBS's own."""
    asked = request.queue.partition("@")[0]
    return asked or (STOCK_QUEUES[0] if granted in ("", "all.q") else granted)


def default_name(job: Job, request: Request, stream: str, task: int | None) -> bytes:
    name = re.sub(r"[/\s]", "_", job.spec.name)[:200]
    index = "" if task is None else f"{'-' if request.torque_array else '.'}{task}"
    return f"{name}.{stream}{job.id}{index}".encode()


def _with_outputs(
    context: LaunchContext, request: Request, launch: Launch, variables: dict[bytes, bytes]
) -> Launch:
    job, attempt = context.job, context.attempt
    task = attempt.id.task if job.spec.array else None

    def file(stream: str) -> tuple[bytes, bytes]:
        given = (launch.stdout if stream == "o" else launch.stderr) or b""
        path = _IN_A_PATH.sub(lambda m: variables.get(m[1] or b"PBS_ARRAYID", m[0]), given)
        if request.torque_array and path == given and not re.search(rb"/$|^/dev/", path):
            path += b"-%d" % attempt.id.task
        return path, default_name(job, request, stream, task)

    stdout, stdout_name = file("e" if request.join == "eo" else "o")
    stderr, stderr_name = file("e")
    alone = task is None or request.torque_array or stdout != launch.stdout
    return replace(
        launch,
        stdout=stdout,
        stdout_name=stdout_name,
        stderr=stderr
        if request.join == "n" and (stderr != stdout or stderr.endswith(b"/"))
        else None,
        stderr_name=stderr_name,
        delivers=attempt.current.stage is Stage.JOB and not job.spec.attached_to,
        truncate=alone and not request.append and attempt.step == 0 and attempt.id.ordinal == 1,
    )


def _variables(
    context: LaunchContext, request: Request, chunks: Chunks, nodes: list[str]
) -> dict[bytes, bytes]:
    job, attempt, server = context.job, context.attempt, context.site.pbs_server
    queue = queue_name(request, attempt.grant.queue)
    texts: dict[bytes, object] = {
        b"ENVIRONMENT": "BATCH",
        b"NCPUS": chunks.threads or chunks.cpus,
        b"PBS_ENVIRONMENT": "PBS_INTERACTIVE" if request.interactive else "PBS_BATCH",
        b"PBS_JOBID": full_id(job, server, attempt.id.task),
        b"PBS_JOBNAME": job.spec.name,
        b"PBS_NODEFILE": f"{os.fsdecode(context.scratch)}/{NODE_FILE}",
        b"PBS_NODENUM": 0,
        b"PBS_NP": len(nodes),
        b"PBS_NUM_NODES": len(attempt.grant.shares),
        b"PBS_NUM_PPN": chunks.cpus,
        b"PBS_O_QUEUE": queue,
        b"PBS_O_SERVER": server,
        b"PBS_QUEUE": queue,
        b"PBS_SERVER": server,
        b"PBS_TASKNUM": 1,
        b"PBS_VNODENUM": 0,
        b"PBS_WALLTIME": int(attempt.grant.run_time),
        b"PWD": os.fsdecode(context.payload.directory),
    }
    if chunks.threads:
        texts[b"OMP_NUM_THREADS"] = chunks.threads
    if job.spec.array:
        texts |= dict.fromkeys((b"PBS_ARRAYID", b"PBS_ARRAY_INDEX"), attempt.id.task)
        texts[b"PBS_ARRAY_ID"] = full_id(job, server)
    return {name: os.fsencode(str(value)) for name, value in texts.items()}
