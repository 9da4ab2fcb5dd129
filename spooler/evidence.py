"""What only a user's own files can tell of a job, since the spooler opens none of them."""

import os
import shlex
import signal
import zlib
from pathlib import Path

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.trace import MAX_BYTES, Program, Trace, parse_trace, read_trace
from spooler.failure_chain import failure_chain, is_passed_on
from spooler.model.refusal import Refusal
from spooler.model.requests import FailedRun, Output, Reason, TracePlace
from spooler.model.summary import JobInfo

COMMAND_WIDTH = 100


def trace_at(place: TracePlace, job: int) -> Trace:
    path, master = Path(place.path), place.master
    try:
        if place.fetched:
            content = zlib.decompressobj().decompress(place.fetched, 2 * MAX_BYTES)
            return parse_trace(content, master)
        return read_trace(path, master)
    except FileNotFoundError:
        if path.parent.is_dir():
            return Trace([], cut=False, damaged_lines=0)
        raise Refusal(f"traces are kept on {master}; run this command there") from None
    except zlib.error:
        raise Refusal(f"{master} sent a damaged trace; run this command there") from None
    except PermissionError:
        raise Refusal(f"only the owner of job {job} may read its trace") from None
    except OSError as error:
        raise Refusal(f"cannot read the trace of job {job}, {path}: {error.strerror}") from None


def output_path(output: Output) -> bytes:
    in_folder = output.name and os.path.isdir(output.path)
    return os.path.join(output.path, output.name) if in_folder else output.path


def with_evidence(
    reason: Reason, job: JobInfo, failed: FailedRun, traced: list[Program], outputs: list[Path]
) -> Reason:
    """Names the program that failed, and what there is to read."""
    wanted = {name for name in {each.attempt for each in traced} if _is_of(name, failed)}
    programs = [each for each in traced if each.attempt in wanted]
    chain = failure_chain(programs)
    if chain:  # A stored script ran from a copy, which is gone by now.
        copy = f"-{chain[0].attempt}/script"
        chain[0].argv = [job.name if word.endswith(copy) else word for word in chain[0].argv]
    details = _describe_chain(chain)
    if not programs:
        details = [f"{job.name} ended with status {failed.status} on {failed.host}"]
    cures = []
    if any(map(os.path.isfile, outputs)):
        task = f".{failed.task}" if job.tasks > 1 else ""
        cures.append(f"`bpspool logs {job.id}{task}` for what it printed")
    if programs:
        cures.append(f"`bpspool trace {job.id}` for all that it ran")
    cure = reason.cure or (f"see {', and '.join(cures)}" if cures else "")
    return replace(reason, details=(*details, *reason.details), cure=cure)


def _is_of(attempt: str, failed: FailedRun) -> bool:
    try:
        which = AttemptId(*map(int, attempt.split(".")))
    except (TypeError, ValueError):  # The job's owner can write anything into a trace.
        return False
    return (which.task, which.ordinal) == (failed.task, failed.attempt)


def _describe_chain(chain: list[Program]) -> list[str]:
    """Innermost first. Each ending is a fact, but that one led to the next is inferred."""
    lines = [_describe(program) for program in reversed(chain)]
    if len(lines) < 2:
        return lines
    first, rest = lines[0], [f"then {line}" for line in lines[1:]]
    if is_passed_on(chain):
        return [f"probably because {first}", *rest]
    return [f"{first}, which may or may not have mattered", *rest]


def _describe(program: Program) -> str:
    command = shlex.join(program.argv) or program.path
    if len(command) > COMMAND_WIDTH:
        command = command[: COMMAND_WIDTH - 3] + "..."
    if (number := program.signal) and number < signal.NSIG:
        how = f"was killed by signal {number} ({signal.strsignal(number)})"
    else:
        how = f"ended with status {program.status}"
    return f"`{command}` {how} on {program.host}"
