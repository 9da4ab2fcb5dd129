"""Makes each step of a proc from the submit file: its program, files and variables."""

import os
from shlex import join, quote

from msgspec.structs import replace

from nodeagent.protocol.attempt import Launch
from spooler.classad import Ad
from spooler.dialects import launch as launches
from spooler.dialects.attach import remote_command
from spooler.dialects.condor import attributes, past_runs, transfer
from spooler.dialects.condor.ad_text import long_form
from spooler.dialects.condor.cluster import slot_name
from spooler.dialects.condor.description import decode
from spooler.dialects.condor.proc import DAGMAN, Proc
from spooler.dialects.condor.submission import inherited_by
from spooler.dialects.dialect import LaunchContext
from spooler.model.attempt import Stage

_THREAD_COUNTS = [
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "TF_NUM_THREADS",
]


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    which, stage = context.attempt.id, context.attempt.current.stage
    proc = Proc(decode(context.payload.request), which.job, which.task)
    proc.match = match = _match(context, proc)
    if stage in (Stage.FETCH, Stage.DELIVER):
        return _transfer(context, proc, launch)
    scratch = os.fsdecode(context.scratch)
    directory = f"{scratch}/{transfer.SANDBOX}" if transfer.has_sandbox(proc) else proc.directory
    given = dict(entry.partition(b"=")[::2] for entry in context.payload.environment)
    environment = inherited_by(proc, given)
    for name, value in (_variables(context, proc, directory) | proc.environment).items():
        environment[os.fsencode(name)] = os.fsencode(value)
    program = transfer.program(proc, scratch)
    if proc.is_dagman:  # No program of the user's own gets round a quota under this name.
        program = os.fsdecode(context.agent_directory) + DAGMAN
    payload = replace(
        context.payload,
        argv=tuple(map(os.fsencode, (program, *proc.arguments))),
        directory=os.fsencode(directory if stage is Stage.JOB else proc.directory),
        environment=tuple(name + b"=" + value for name, value in environment.items()),
    )
    launch = launches.plain(replace(context, payload=payload))
    if stage is not Stage.JOB:
        return launch
    ads = zip((".job.ad", ".machine.ad"), map(long_form, match), strict=True)
    launch = replace(launch, files=launch.files | {name: os.fsencode(ad) for name, ad in ads})
    if proc.universe == "parallel":
        return _shell(launch, _parallel_script(context, proc))
    stdin, stdout, stderr = map(os.fsencode, _streams(proc))
    return replace(launch, stdin=stdin, stdout=stdout, stderr=stderr, truncate=True)


def _streams(proc: Proc) -> list[str]:
    """Outputs go straight to where a transfer would have left them."""
    remaps = transfer.remapped(proc) if transfer.has_sandbox(proc) else {}
    names = [proc.text("input"), *(remaps.get(n, n) for n in map(proc.text, ("output", "error")))]
    return [os.path.join(proc.directory, name or os.devnull) for name in names]


def _variables(context: LaunchContext, proc: Proc, directory: str) -> dict[str, str]:
    scratch = os.fsdecode(context.scratch)
    variables = {"_CONDOR_JOB_AD": f"{scratch}/.job.ad", "PWD": directory}
    if not proc.takes_slots:
        return variables | {"CONDOR_ID": f"{proc.cluster}.{proc.number}"}
    space = directory if transfer.has_sandbox(proc) else f"{scratch}/tmp"
    return variables | {
        **dict.fromkeys(_THREAD_COUNTS, str(_cpus(context))),
        "BATCH_SYSTEM": "HTCondor",
        "TEMP": f"{scratch}/tmp",
        "_CONDOR_JOB_IWD": directory,
        "_CONDOR_MACHINE_AD": f"{scratch}/.machine.ad",
        "_CONDOR_SCRATCH_DIR": space,
        "_CONDOR_SLOT": "slot1",
    }


def _cpus(context: LaunchContext) -> int:
    return context.job.spec.needs_of(context.attempt.id.task).per_node or 1


def _match(context: LaunchContext, proc: Proc) -> tuple[Ad, Ad]:
    """The job's ad, and that of its part of the node."""
    job, attempt, shares = context.job, context.attempt, context.attempt.grant.shares
    own: dict[str, object] = {"ClusterId": job.id, "ProcId": proc.number, "Owner": job.owner.name}
    own |= past_runs.of(job, proc.number, attempt.id.ordinal - 1) | {"QDate": int(job.submitted)}
    machine = {
        "Machine": attempt.host,
        "Name": slot_name(attempt.host, shares[0].slots if shares else ()),
        "Arch": context.architecture.upper(),
        "OpSys": "LINUX",
        "Cpus": _cpus(context),
        "Memory": shares[0].memory >> 20 if shares else 0,
        "Gpus": len(shares[0].gpus) if shares else 0,
    }
    return Ad(attributes.everything(proc) | own), Ad(machine)


def _transfer(context: LaunchContext, proc: Proc, launch: Launch) -> Launch:
    scratch, ending = os.fsdecode(context.scratch), context.attempt.ending
    if not transfer.has_sandbox(proc):
        script = ""
    elif ending is None:
        script = transfer.fetch_script(proc, scratch)
    else:
        wanted = (proc.integer("success_exit_code", -255) or 0) % 256
        script = transfer.deliver_script(
            proc, scratch, (ending.status, ending.signal) == (wanted, 0)
        )
    exports = context.scratch + b"/complaints"
    environment = (b"PATH=" + launches.SYSTEM_PATH, b"BPSPOOL_EXPORTS=" + exports)
    return replace(_shell(launch, script), environment=environment, directory=b"/", exports=exports)


def _parallel_script(context: LaunchContext, first: Proc) -> str:
    """Starts a copy for each machine. The job ends with the first, unless it asks to wait."""
    cpus, scratch = _cpus(context), os.fsdecode(context.scratch)
    nodes = [s.node for s in context.attempt.grant.shares for _ in range(len(s.slots) // cpus)]
    lines = []
    for number, node in enumerate(nodes):
        proc = Proc(first.description, first.cluster, first.number, number)
        proc.match = first.match
        argv = map(os.fsencode, (transfer.program(proc, scratch), *proc.arguments))
        own = proc.environment | {"_CONDOR_PROCNO": str(number), "_CONDOR_NPROCS": str(len(nodes))}
        remote = map(os.fsdecode, remote_command(context.agent_directory, node, list(argv)))
        stdin, stdout, stderr = map(quote, _streams(proc))
        command = _exec_with(own, list(remote))
        lines.append((f": >{stdout} 2>{stderr}", f"{command} <{stdin} >>{stdout} 2>>{stderr}"))
    script = [empty for empty, _ in lines] + [f"({start}) &" for _, start in lines[1:]]
    if "wait_for_all" in first.text("my.parallelshutdownpolicy").lower():
        return "\n".join([*script, f"({lines[0][1]})", "status=$?; wait; exit $status\n"])
    return "\n".join([*script, f"{lines[0][1]}\n"])


def _exec_with(variables: dict[str, str], argv: list[str]) -> str:
    """Anyone can read the arguments of `env`, so it sets only the names that a shell cannot."""
    plain = [f"{k}={v}" for k, v in variables.items() if k.isascii() and k.isidentifier()]
    odd = [f"{k}={v}" for k, v in variables.items() if not (k.isascii() and k.isidentifier())]
    return f"export {join(plain)}; exec {join(['/usr/bin/env', *odd, *argv])}"


def _shell(launch: Launch, script: str) -> Launch:
    argv = (b"/bin/sh", launch.scratch + b"/script")
    files = launch.files | {"script": os.fsencode(script)}
    return replace(launch, program=argv[0], argv=argv, files=files)
