"""The spooler's half of `bpspool pe test`: a job whose every step is reported."""

import os
import signal

from msgspec.structs import replace

from nodeagent.protocol.attempt import Ending, Launch
from nodeagent.protocol.text import printable
from spooler.dialects import gridengine
from spooler.dialects.attach import attend, submit_attached
from spooler.dialects.call import Call
from spooler.dialects.dialect import Dialect, LaunchContext
from spooler.dialects.suitability import why_never
from spooler.model.attempt import Record, Stage, Step, StepEnd
from spooler.model.job import JobSpec, Payload
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal

_DEFAULT_SLOTS = 2
_DEFAULT_COMMAND = ("sh", "-c", 'cat "$PE_HOSTFILE"; cd / && bpsh -aspn uname -n')
_LINES_SHOWN = 200


def adapt_launch(context: LaunchContext, launch: Launch) -> Launch:
    """As a job of qsub, but with a file for each step in the folder that is `Payload.stdout`."""
    launch = gridengine.DIALECT.adapt_launch(context, launch)
    return replace(launch, stdout=_output(context.payload.stdout, context.attempt.current.stage))


async def trial(call: Call) -> int:
    """Its arguments are the environment, the slots or 0, a folder for output, and a command."""
    call.command = "bpspool"
    if len(call.arguments) < 3 or not call.arguments[1].isdecimal():
        raise Refusal("this command is private; use `bpspool pe test`")
    name, slots, folder, *command = call.arguments
    command = command or list(_DEFAULT_COMMAND)
    outputs = os.fsencode(folder)
    into_file = (b"/bin/sh", b"-c", b'exec >"$0" 2>&1 && exec "$@"', _output(outputs, Stage.JOB))
    payload = Payload(
        argv=(*into_file, *map(os.fsencode, command)),
        directory=call.directory,
        environment=tuple(map(b"=".join, call.environment.items())),
        umask=call.umask,
        stdout=outputs,
        commands=call.dialect,
    )
    job = submit_attached(call, _spec(call, name, int(slots)), payload)
    await call.flush()
    if job.id in call.state.jobs and not job.started:
        verdict = call.scheduler.explain(job, call.state.now)
        call.notice(f"bpspool: job {job.id} waits: {verdict.summary}\n")
    record = await attend(call, job)
    await _report(call, record, outputs)
    if not record.succeeded:
        raise Refusal(f"{name} failed: {record.detail or f'the job exited with {record.status}'}")
    call.out(f"{name} works\n")
    return 0


def _spec(call: Call, name: str, slots: int) -> JobSpec:
    known = call.state.site.environments
    if name not in known:
        raise Refusal(f'there is no parallel environment "{name}"; `qconf -spl` lists them')
    allocation = known[name].allocation
    slots = slots or (allocation if isinstance(allocation, int) else 0)
    needs = Needs(slots or 1, slots or _DEFAULT_SLOTS, environment=name)
    spec = JobSpec(f"test-{name}", DIALECT.name, needs)
    if obstacle := why_never(call, spec, call.user, call.group):
        raise Refusal(f"no job in {name} can start: {obstacle}")
    return spec


async def _report(call: Call, record: Record, outputs: bytes) -> None:
    if grant := record.grant:
        shares = ", ".join(f"{len(share.slots)} on {share.node}" for share in grant.shares)
        call.out(f"job {record.job} got slots of {grant.queue}: {shares}\n")
    began = record.started
    only = [StepEnd(Step(Stage.JOB, ""), record.ending, record.ended)] if record.ending else []
    for end in record.step_ends or only:
        await _report_step(call, end, end.time - began, outputs)
        began = end.time


async def _report_step(call: Call, end: StepEnd, seconds: float, outputs: bytes) -> None:
    heading = f"{end.step.stage}: {_outcome(end.ending)} after {seconds:.2f} s  {end.step.command}"
    call.out(printable(heading.rstrip()) + "\n")
    try:
        lines = (await call.read_file(_output(outputs, end.step.stage))).splitlines()
    except FileNotFoundError:
        return
    except OSError as error:
        lines = [f"(its output cannot be shown: {error.strerror})".encode()]
    if len(lines) > _LINES_SHOWN:
        lines = [b"(%d lines left out)" % (len(lines) - _LINES_SHOWN), *lines[-_LINES_SHOWN:]]
    call.out("".join(f"  | {printable(line.expandtabs())}\n" for line in lines))


def _outcome(ending: Ending) -> str:
    if ending.fault:
        return ending.detail or ending.fault
    if ending.signal:
        return f"killed by signal {ending.signal} ({signal.strsignal(ending.signal)})"
    return f"status {ending.status}"


def _output(folder: bytes, stage: Stage) -> bytes:
    return os.path.join(folder, stage.encode())


DIALECT = Dialect("trial", commands={"bpspool-pe-test": trial}, adapt_launch=adapt_launch)
