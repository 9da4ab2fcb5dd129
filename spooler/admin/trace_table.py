"""A trace as a table for people, and as JSON."""

import shlex
import signal
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from nodeagent.protocol.text import printable
from nodeagent.protocol.trace import MAX_BYTES, Program, Trace
from spooler.admin.session import table

COMMAND_WIDTH = 44
_SIGNALS = {int(each): each.name.removeprefix("SIG") for each in signal.Signals}
_RIGHT_ALIGNED = {"START", "TIME", "CPU", "MEMORY"}


def as_json(job: int, name: str, trace: Trace, notes: Sequence[str]) -> bytes:
    report = {
        "job": job,
        "name": printable(name),
        "notes": [printable(note) for note in notes],
        "cut": trace.cut,
        "programs": trace.programs,
    }
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def as_table(trace: Trace) -> Iterator[str]:
    if not trace.programs:
        return
    rows = [_row(program, trace.programs[0].started) for program in trace.programs]
    several_attempts = len({program.attempt for program in trace.programs}) > 1
    titles = [title for title in rows[0] if title != "ATTEMPT" or several_attempts]
    cells = ([row[title] for title in titles] for row in rows)
    yield from table(titles, cells, _RIGHT_ALIGNED).split("\n")
    yield ""
    yield summary(trace)


def _row(program: Program, origin: float) -> dict[str, str]:
    return {
        "ATTEMPT": printable(program.attempt[:24]),
        "START": duration(program.started - origin),
        "PROGRAM": command(program, COMMAND_WIDTH),
        "HOST": printable(program.host[:64]),
        "TIME": duration(program.seconds),
        "CPU": duration(program.cpu_seconds),
        "MEMORY": size(program.peak_memory),
        "STATUS": outcome(program),
        "WHY": printable(program.reason),
    }


def summary(trace: Trace) -> str:
    hosts = Counter(program.host for program in trace.programs if program.moved)
    places = ", ".join(f"{count} to {printable(host)}" for host, count in sorted(hosts.items()))
    moved = f"{hosts.total()} moved ({places})" if hosts else "none moved"
    count = len(trace.programs)
    return f"{count} program{'s' * (count != 1)}: {moved}, {count - hosts.total()} stayed"


def caveats(trace: Trace) -> Iterator[str]:
    if trace.cut:
        yield f"the trace was cut at {MAX_BYTES >> 20} MB; later programs are not in it"
    if trace.damaged_lines:
        yield f"damaged lines were skipped: {trace.damaged_lines}"
    if not trace.programs:
        yield "the trace has no programs: the job has not started, or ran without the hook"


def command(program: Program, width: int) -> str:
    """What does not fit loses its folders before its arguments: the program's, then a script's."""
    words = list(program.argv or [program.path])
    for at, word in enumerate(words[:3]):
        if len(shlex.join(words[:width])) > width and (at == 0 or word.startswith("/")):
            words[at] = min(word, f".../{word.rstrip('/').rpartition('/')[2]}", key=len)
    line = printable(shlex.join(words)[: width + 1], escaped=True)
    return line if len(line) <= width and not program.argv_cut else line[: width - 3] + "..."


def outcome(program: Program) -> str:
    if program.signal:
        return _SIGNALS.get(program.signal, f"signal {program.signal}")
    if program.status is None:
        return "exec" if program.replaced else "-"
    return str(program.status)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 60:
        return f"{seconds:.3f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / (1 << 20):.1f}M" if count < 1 << 30 else f"{count / (1 << 30):.1f}G"
