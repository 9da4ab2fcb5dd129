"""srun: runs a program's tasks as a step of a job. Outside one it first gets a job of its own.

The call notes the step in its attempt, has the client run it, and notes its end. So the step's
CPUs are free again as soon as the client is gone, however it went. Neither note is waited for on
disk, which would add a third to a short step.
"""

import os
import signal

from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending, Fault
from nodeagent.protocol.text import printable
from spooler.dialects.attach import agent_directory, attend, status_of
from spooler.dialects.call import Call
from spooler.dialects.options import Given
from spooler.dialects.slurm import ids, values, words
from spooler.dialects.slurm.allocation import allocate
from spooler.dialects.slurm.entries import request_of
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.needs import requirements
from spooler.dialects.slurm.options import NOT_FOR_STEPS, SRUN, SRUN_VARIABLES, STEP_VARIABLES
from spooler.dialects.slurm.request import Request, invalid, take
from spooler.dialects.slurm.step_command import StepCommand
from spooler.dialects.slurm.step_layout import StepShape, lay_out, shape_of
from spooler.model.attempt import Attempt
from spooler.model.events import ConfirmJobStep, EndJobStep, StartJobStep
from spooler.model.job import Job
from spooler.model.job_step import JobStep
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal

OUT_OF_MEMORY = signal.SIGSTKFLT  # The step then dies by this signal, which Linux never sends.
_BINDINGS = ("q", "quiet", "none", "no", "cores", "threads", "rank")
_MPI_TYPES = ("pmi2", "none")


async def srun(call: Call) -> int:
    typed, command = words.command_line(call, "[OPTIONS] PROGRAM [ARG...]", SRUN, anywhere=False)
    if Given("mpi", "list") in typed:
        call.out("MPI plugin types are...\n" + "".join(f"\t{name}\n" for name in _MPI_TYPES))
        return 0
    if not command:
        raise SlurmError("No command given to execute.", cure="name a program after the options")
    if ":" in command:
        raise SlurmError("heterogeneous steps are not supported; start the parts separately")
    named = [option.value for option in typed if option.name == "jobid"]
    attempt = _attempt_named(call, named[-1]) if named else _own_attempt(call)
    inherited = words.from_variables(call, STEP_VARIABLES if attempt else SRUN_VARIABLES)
    request = Request("srun")
    options = take(request, call.state.now, inherited, typed)
    _check(options)
    argv = list(map(os.fsencode, command))
    if attempt is None:
        words.refuse_variables(call, "SLURM_", SRUN)
        return await _in_a_new_job(call, request, options, argv[0])
    usual = 0 if any(option.name == "ntasks" for option in typed) else request.ntasks
    request.ntasks -= usual
    if "test-only" in options:
        raise SlurmError("--test-only is for a new job, and not for a step; leave it out")
    status = await _as_a_step(call, attempt, request, options, argv, usual)
    return 128 - status if status < 0 else status


def _check(options: dict[str, str]) -> None:
    if (kind := options.get("mpi", "none")) not in _MPI_TYPES:
        raise invalid("mpi", kind, "srun serves PMI-1, as pmi2; start Open MPI with mpirun")
    if not set(words.items(binding := options.get("cpu-bind", ""))) <= set(_BINDINGS):
        raise invalid("cpu-bind", binding, f"bpspool takes only {', '.join(_BINDINGS)}")
    for name in ("wait", "relative"):
        try:
            values.number(options.get(name, "0"), least=0)
        except ValueError as error:
            raise invalid(name, options[name], str(error)) from None


def _own_attempt(call: Call) -> Attempt | None:
    """A caller without $SLURM_JOB_ID gets a job of its own, even from inside another."""
    if not (named := os.fsdecode(call.environment.get(b"SLURM_JOB_ID", b""))):
        return None
    if call.inside is None:
        return _attempt_named(call, named)
    job = call.state.jobs[call.inside.id.job]
    is_its_own = job.spec.dialect == "slurm" and named == str(ids.own_id(job, call.inside.id.task))
    return call.inside if is_its_own else _attempt_named(call, named)


def _attempt_named(call: Call, text: str) -> Attempt:
    try:
        target = ids.find(call, text)
    except ValueError:
        target = None
    attempts = call.state.attempts_of(target.job, target.tasks) if target else []
    if not (target and len(attempts) == 1 and target.job.owner.uid == call.user.uid):
        raise SlurmError(
            f"Unable to confirm allocation for job {text}: Invalid job id specified",
            cure="it is no running job of yours here; for a new one, unset SLURM_JOB_ID",
        )
    return attempts[0]


async def _in_a_new_job(
    call: Call, request: Request, options: dict[str, str], program: bytes
) -> int:
    """The job's program is this same command, which then finds itself in a job."""
    itself = [agent_directory(call) + b"/commands/slurm/srun", *map(os.fsencode, call.arguments)]
    job = await allocate(call, request, options, itself, program, moves=False)
    return status_of(call, await attend(call, job)) if job else 0


async def _as_a_step(
    call: Call,
    attempt: Attempt,
    request: Request,
    options: dict[str, str],
    argv: list[bytes],
    usual_tasks: int,
) -> int:
    job = call.state.jobs[attempt.id.job]
    call.inside = None  # Or the job would lend its CPUs to other jobs while this call waits.
    of_job, is_nested = request_of(call, job), b"SLURM_STEP_ID" in call.environment
    if of_job.command == "srun" and not is_nested and "jobid" not in options:
        # These options were for the job, which has had them.
        request = replace(request, time=0, exclusive=False, nodelist=[], nodes=0, max_nodes=0)
        request.mem = request.mem_per_cpu = request.mem_per_gpu = request.cpus_per_gpu = 0
    else:
        _apply_job_options(call, job, attempt, of_job, request, options)
    if "pty" in options and not call.terminal:
        call.notice("srun: error: Not using a pseudo-terminal, disregarding --pty option\n")
    try:
        shape = shape_of(
            request, of_job, attempt.grant, int(options.get("relative", 0)), usual_tasks
        )
    except Refusal as refusal:
        raise _no_step(job, attempt, str(refusal)) from None
    name = request.job_name or printable(os.path.basename(argv[0]))
    # A step inside a step would wait for ever for the CPUs of the outer one.
    overlaps = "overlap" in options or is_nested
    step = _begun(call, attempt)
    step = step or await _begin(
        call, job, attempt, JobStep(call.id, name[:256], (), overlaps), shape, options
    )
    plan = StepCommand(call, job, attempt, of_job, request, options, shape, step)
    ending = None
    try:
        status = await call.run_once(plan.argv(argv), plan.environment())
        ending = Ending(signal=-status) if status < 0 else Ending(status)
        if status == -OUT_OF_MEMORY and any(share.megabytes for share in step.shares):
            status, ending = 1, Ending(1, fault=Fault.MEMORY)
    except OSError as error:
        raise SlurmError(f"cannot start the step: {error.strerror}") from None
    finally:
        if not call.will_repeat:
            call.apply(EndJobStep(job.id, None, call.user.name, attempt.id, step.number, ending))
    return status


def _apply_job_options(
    call: Call,
    job: Job,
    attempt: Attempt,
    of_job: Request,
    request: Request,
    options: dict[str, str],
) -> None:
    """Options that choose among a cluster's nodes choose among the job's, or are named as idle."""
    for name in filter(options.__contains__, NOT_FOR_STEPS):
        field = name.replace("-", "_")
        if "quiet" not in options and getattr(request, field, 0) != getattr(of_job, field, None):
            call.hint(f"--{name} is for a new job, so Slurm ignores it for a step")
    if any(count > of_job.gres.get(name, 0) for name, count in request.gres.items()):
        raise _no_step(job, attempt, "Invalid generic resource (gres) specification")
    traits = Request(constraint=request.constraint, gpu_type=request.gpu_type, tmp=request.tmp)
    for node in attempt.grant.nodes if traits != Request() else ():
        wanted = " && ".join(requirements(call, replace(traits, nodelist=[node])))
        if not call.scheduler.could_ever_run(job.owner, job.group, Needs(requirements=wanted)):
            request.exclude = [*request.exclude, node]


def _begun(call: Call, attempt: Attempt) -> JobStep | None:
    return next((step for step in reversed(attempt.job_steps) if step.call == call.id), None)


async def _begin(
    call: Call, job: Job, attempt: Attempt, step: JobStep, shape: StepShape, options: dict[str, str]
) -> JobStep:
    told = "quiet" in options
    while True:
        if not call.state.attempt(attempt.id) or attempt.failure:
            raise _no_step(job, attempt, "Job/step already completing or completed")
        if shares := lay_out(shape, attempt.grant, () if step.overlaps else attempt.job_steps):
            break
        if "immediate" in options:
            raise _no_step(job, attempt, "Requested nodes are busy")
        if not told:
            told, own = True, ids.own_id(job, attempt.id.task)
            busy = "step creation temporarily disabled, retrying (Requested nodes are busy)"
            call.notice(f"srun: Job {own} {busy}\n")
        await call.changed(job.id)
    call.apply(StartJobStep(job.id, None, call.user.name, attempt.id, replace(step, shares=shares)))
    return attempt.job_steps[-1]


def _no_step(job: Job, attempt: Attempt, cause: str) -> SlurmError:
    own = ids.own_id(job, attempt.id.task)
    return SlurmError(f"Unable to create step for job {own}: {cause}")


async def step_signals(call: Call) -> int:
    """Writes a byte for each signal that is meant for a step, until the step has ended.

    A step that has run for a moment starts this command, as `bpspool-step-signals JOB.STEP`. A
    client drops the output that it has had already, so no signal comes twice after a restart.
    """
    attempt, call.inside = call.inside, None
    number, written = "".join(call.arguments).rpartition(".")[2], 0
    if attempt and number.isascii() and number.isdigit() and len(number) < 10:
        call.apply(ConfirmJobStep(attempt.id.job, None, call.user.name, attempt.id, int(number)))
    while attempt and call.state.attempt(attempt.id):
        step = next((each for each in attempt.job_steps if str(each.number) == number), None)
        if step is None or step.ended:
            return 0
        call.out(bytes(step.signals[written:]))
        written = len(step.signals)
        await call.changed(attempt.id.job)
    return 0
