"""A step's launch: `plain` makes it, the job's dialect adapts it, and a `for_` finishes it."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from nodeagent.protocol.attempt import Hooking, Launch, User
from spooler.dialects import parallel
from spooler.dialects.attach import remote_command
from spooler.dialects.dialect import LaunchContext
from spooler.dialects.script_text import clean_script, interpreter
from spooler.model.attempt import Stage
from spooler.model.job import Placement
from spooler.model.refusal import Refusal
from spooler.model.script_line import CHOSEN_BY_THE_OWNER, ScriptLine

SYSTEM_PATH = b"/usr/local/bin:/usr/bin:/bin"
ADMIN_PATH = b"/usr/local/sbin:/usr/sbin:/sbin:" + SYSTEM_PATH
SGE_ROOT = "gridengine"  # In an agent's directory.
_HOOKING = {Placement.AUTO: Hooking.MOVE, Placement.MASTER: Hooking.WATCH}

# All that a script which runs as another user sees of the job's environment.
_DESCRIBE_THE_JOB = frozenset(
    b"ARC JOB_ID JOB_NAME NHOSTS NODES NQUEUES NSLOTS PE QUEUE RESTARTED SGE_CELL SGE_ROOT "
    b"SGE_STDERR_PATH SGE_STDIN_PATH SGE_STDOUT_PATH SGE_TASK_ID".split()
)


def variables(launch: Launch) -> dict[bytes, bytes]:
    return dict(entry.partition(b"=")[::2] for entry in launch.environment)


def amend(launch: Launch, changes: Mapping[bytes, bytes | None]) -> Launch:
    """Sets variables of its environment, or with None removes them."""
    kept = [entry for entry in launch.environment if entry.partition(b"=")[0] not in changes]
    kept += [name + b"=" + value for name, value in changes.items() if value is not None]
    return replace(launch, environment=tuple(kept))


def plain(context: LaunchContext) -> Launch:
    payload, attempt = context.payload, context.attempt
    argv, files = payload.argv, parallel.files(context)
    if payload.script is not None and attempt.current.stage is Stage.JOB:
        files["script"] = script = clean_script(payload.script)
        argv = (*interpreter(script), context.scratch + b"/script", *argv)
    launch = Launch(
        program=argv[0] if argv else b"",
        argv=argv,
        environment=payload.environment,
        directory=payload.directory,
        scratch=context.scratch,
        files=files,
        umask=payload.umask,
        stdin=payload.stdin,
        stdout=payload.stdout,
        stderr=payload.stderr,
    )
    path = next((e[5:] for e in payload.environment if e.startswith(b"PATH=")), SYSTEM_PATH)
    ours = [_commands(context), *parallel.commands(context)]
    temporary = context.scratch + b"/tmp"
    return amend(
        launch,
        {
            b"PATH": b":".join([*ours, *(d for d in path.split(b":") if d not in ours)]),
            b"TMPDIR": temporary,
            b"TMP": temporary,
            **parallel.variables(context),
        },
    )


def for_job(context: LaunchContext, launch: Launch) -> Launch:
    attempt = context.attempt
    attached = bool(context.job.spec.attached_to)
    if attached and attempt.placement is Placement.NODE and attempt.host != attempt.current.host:
        terminal, strict = context.payload.terminal, context.dialect.checks_paths_when_attached
        argv = remote_command(context.agent_directory, attempt.host, launch.argv, terminal, strict)
        launch = replace(launch, program=argv[0], argv=tuple(argv), traced=strict)
    return replace(
        amend(launch, _exported(context)) if attempt.exports else launch,
        hooking=_HOOKING.get(attempt.placement, Hooking.NONE),
        rules=context.payload.rules,
        timeout=attempt.timeout(context.job.spec),
        grace=context.job.spec.kill_wait,
        warning=attempt.grant.warning_time,
        attached=attached,
        moves_script=context.job.spec.moves_script,
    )


def for_script(context: LaunchContext, launch: Launch, line: ScriptLine) -> Launch:
    """An admin's script, run as the job's owner in the job's environment."""
    if line.user not in ("", context.job.owner.name):
        raise Refusal(f"there is no user {line.user}; correct the script's user@ prefix")
    return _script(context, amend(launch, _exported(context)), line)


def for_other_user(
    context: LaunchContext,
    launch: Launch,
    line: ScriptLine,
    user: User,
    home: bytes,
    scratch: bytes,
) -> Launch:
    """An admin's script, which gets nothing that the job's owner could have chosen or can write."""
    # A dialect that does not set each of them could pass on a value that the owner has chosen.
    described = variables(launch if context.dialect.sets_script_variables else plain(context))
    known = {name: value for name, value in described.items() if name in _DESCRIBE_THE_JOB}
    fresh = replace(launch, environment=(), directory=b"/", scratch=scratch, user=user, umask=0o022)
    own = {
        b"HOME": home,
        b"USER": os.fsencode(user.name),
        b"LOGNAME": os.fsencode(user.name),
        b"PATH": _commands(context) + b":" + ADMIN_PATH,
        b"TMPDIR": scratch + b"/tmp",
        b"PE_HOSTFILE": scratch + b"/" + parallel.HOST_FILE.encode(),
    }
    return _script(context, amend(fresh, known | own), line)


def check_scripts(context: LaunchContext, launch: Launch) -> None:
    """Raises UnsafeValue if any script of the attempt could not be given the job's values."""
    for step in context.attempt.steps:
        if step.command:
            ScriptLine.parse(step.command).check(_script_values(context, launch))


def _script_values(context: LaunchContext, launch: Launch) -> dict[str, str]:
    job, attempt = context.job, context.attempt
    values = {
        "host": attempt.host,
        "ja_task_id": attempt.id.task,
        "job_id": job.id,
        "job_name": job.spec.name,
        "job_owner": job.owner.name,
        "merge_stderr": int(launch.stderr is None),
        "pe": attempt.grant.environment,
        "pe_hostfile": f"{os.fsdecode(launch.scratch)}/{parallel.HOST_FILE}",
        "pe_slots": attempt.grant.slots,
        "queue": attempt.grant.queue,
        "sge_root": f"{os.fsdecode(context.agent_directory)}/{SGE_ROOT}",
        "stdin_path": os.fsdecode(launch.stdin),
        "stdout_path": os.fsdecode(launch.stdout),
        "stderr_path": os.fsdecode(launch.stderr or launch.stdout),
    }
    return {name: str(value) for name, value in values.items()}


def _script(context: LaunchContext, launch: Launch, line: ScriptLine) -> Launch:
    attempt, values = context.attempt, _script_values(context, launch)
    argv = tuple(map(os.fsencode, line.expand(values)))
    if not context.dialect.sets_script_variables:
        exact = CHOSEN_BY_THE_OWNER.items()
        launch = amend(launch, {held.encode(): os.fsencode(values[name]) for name, held in exact})
    exports = launch.scratch + f"/exports.{attempt.current.stage}".encode()
    return replace(
        amend(launch, {b"BPSPOOL_EXPORTS": exports}),
        program=argv[0],
        argv=argv,
        stdin=b"/dev/null",
        limits={},
        timeout=context.site.script_timeout,
        exports=b"" if attempt.current.stage.cleans_up else exports,
    )


def _exported(context: LaunchContext) -> dict[bytes, bytes]:
    lines = context.attempt.exports.replace(b"\0", b"").splitlines()
    pairs = (line.removeprefix(b"export ").partition(b"=") for line in lines)
    return {name.strip(): value for name, equals, value in pairs if name.strip() and equals}


def _commands(context: LaunchContext) -> bytes:
    return context.agent_directory + b"/commands/" + context.payload.commands.encode()
