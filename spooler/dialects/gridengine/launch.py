"""Gives each step of a job what Grid Engine would: its variables, files, limits and interpreter."""

import os
from functools import lru_cache

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.gridengine import paths
from spooler.dialects.gridengine.request import Request, decode
from spooler.dialects.gridengine.resources import process_limits
from spooler.dialects.gridengine.shell import with_shell
from spooler.dialects.launch import SGE_ROOT, amend
from spooler.dialects.parallel import HOST_FILE
from spooler.model.attempt import Stage
from spooler.model.job import Placement
from spooler.model.node import grid_engine_arch

# MPI launchers run $SGE_ROOT/bin/$ARC/qrsh.
LINKS = tuple(
    f"{SGE_ROOT}/bin/{grid_engine_arch(architecture)}/qrsh"
    for architecture in ("x86_64", "aarch64", "i686", "ppc64le", "riscv64", "s390x")
)


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    request = _request(context.payload.request)
    launch = _with_files(context, launch)
    if context.attempt.current.stage is Stage.JOB:
        launch = with_shell(context, request, launch, _script(context))
        if limits := process_limits(request.hard_resources):
            launch = replace(launch, limits=launch.limits | limits)
    return amend(launch, _variables(context, request, launch))


@lru_cache(maxsize=16)
def _request(stored: bytes) -> Request:
    """An array's tasks all have one."""
    return decode("gridengine", stored)


@lru_cache(maxsize=256)
def _encoded(value: object) -> bytes:
    return os.fsencode(str(value))


def _with_files(context: LaunchContext, launch: Launch) -> Launch:
    job, attempt, payload = context.job, context.attempt, context.payload
    task, stage = attempt.id.task, attempt.current.stage
    lead = b"p" if stage is not Stage.JOB else b""

    def resolve(path: bytes) -> bytes:
        return paths.resolve(path, payload.directory, job, task, _host(context))

    out, err = (paths.default_name(job, task, lead + stream) for stream in (b"o", b"e"))
    return replace(
        launch,
        directory=resolve(launch.directory),
        stdin=resolve(payload.stdin) if stage is Stage.JOB else launch.stdin,
        stdout=resolve(payload.stdout or out),
        stderr=None if payload.stderr is None else resolve(payload.stderr or err),
        stdout_name=out,
        stderr_name=err,
    )


def _host(context: LaunchContext) -> str:
    """Where the job's own program runs."""
    on_node = context.attempt.placement is Placement.NODE
    return context.attempt.host if on_node else context.site.master


def _script(context: LaunchContext) -> bytes:
    return context.scratch + b"/script"


def _file(path: bytes, name_in_directory: bytes) -> bytes:
    return path + name_in_directory if path.endswith(b"/") else path


def _variables(
    context: LaunchContext, request: Request, launch: Launch
) -> dict[bytes, bytes | None]:
    job, attempt, grant = context.job, context.attempt, context.attempt.grant
    array, arch = job.spec.array, grid_engine_arch(context.architecture)
    tasks: tuple[object, ...] = ("undefined",) * 4
    if array:
        tasks = (attempt.id.task, *(request.tasks or (array.first, array.last, array.step)))
    root = f"{os.fsdecode(context.agent_directory)}/{SGE_ROOT}"
    name = request.name or job.spec.name
    texts = {
        b"ARC": arch,
        b"ENVIRONMENT": "BATCH",
        b"HOSTNAME": _host(context),
        b"JOB_ID": job.id,
        b"JOB_NAME": name,
        b"NHOSTS": len(grant.shares),
        b"NQUEUES": len(grant.shares),
        b"NSLOTS": grant.slots,
        b"QUEUE": grant.queue,
        b"REQNAME": name,
        b"REQUEST": name,
        b"RESTARTED": int(attempt.id.ordinal > 1),
        b"SGE_ACCOUNT": job.spec.account or "sge",
        b"SGE_ARCH": arch,
        b"SGE_BINARY_PATH": f"{root}/bin/{arch}",
        b"SGE_CELL": "default",
        b"SGE_ROOT": root,
        b"SGE_TASK_ID": tasks[0],
        b"SGE_TASK_FIRST": tasks[1],
        b"SGE_TASK_LAST": tasks[2],
        b"SGE_TASK_STEPSIZE": tasks[3],
    }
    host_file = context.scratch + b"/" + HOST_FILE.encode()
    stdout = _file(launch.stdout, launch.stdout_name)
    has_script = context.payload.script is not None
    return {
        **{variable: _encoded(value) for variable, value in texts.items()},
        b"JOB_SCRIPT": _script(context) if has_script else os.fsencode(request.program),
        b"PE": grant.environment.encode() or None,
        b"PE_HOSTFILE": host_file if grant.environment else None,
        b"PWD": launch.directory,
        b"SGE_CWD_PATH": launch.directory,
        b"SGE_JOB_SPOOL_DIR": context.scratch,
        b"SGE_STDIN_PATH": launch.stdin,
        b"SGE_STDOUT_PATH": stdout,
        b"SGE_STDERR_PATH": _file(launch.stderr, launch.stderr_name) if launch.stderr else stdout,
    }
