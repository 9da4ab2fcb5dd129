"""Finds, in traces, the programs that are misplaced or large, and words the rule for each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil

from nodeagent.protocol.text import QUOTES, printable
from nodeagent.protocol.trace import Program, Trace
from spooler.admin.trace_table import duration, size

# Worth moving: much CPU in all and enough in one run to pay for the move, or much memory.
COSTLY_SECONDS = 10
COSTLY_RUN_SECONDS = 0.05
COSTLY_MEMORY = 1 << 30
# Not worth moving: many runs, and not one of them cost more than the move itself.
TRIVIAL_RUNS = 20
TRIVIAL_RUN_SECONDS = 0.01
TRIVIAL_MEMORY = 64 << 20

# Worth a need rule: a heavy program with this much memory, or that kept several cores busy.
LARGE_MEMORY = 100 << 20
THREADED_CORES, THREADED_SECONDS = 1.5, 1
MARGIN = 1.1

_INTERPRETERS = re.compile(r"/(python|pypy|perl|ruby|Rscript|node|julia|java|php|lua)[\d.]*$")
_SHELLS = re.compile(r"/(ba|da|z|k|mk|t?c|fi)?sh$|for its interpreter, \w*sh$")
_NOT_LITERAL = re.compile(rf"""[*{{}}\[\]$#\\,;|=]|\s(?=[~.]?/|$)|["'{QUOTES}]$""")


@dataclass
class _ProgramTotals:
    runs: int = 0
    cpu: float = 0
    most_cpu: float = 0
    memory: int = 0
    cores: int = 0
    jobs: set[int] = field(default_factory=set)

    def is_costly(self) -> bool:
        busy = self.cpu >= COSTLY_SECONDS and self.cpu / self.runs >= COSTLY_RUN_SECONDS
        return busy or self.memory >= COSTLY_MEMORY

    def is_trivial(self) -> bool:
        light = self.most_cpu < TRIVIAL_RUN_SECONDS and self.memory < TRIVIAL_MEMORY
        return light and self.runs >= TRIVIAL_RUNS

    def __str__(self) -> str:
        return (
            f"{duration(self.cpu)} of CPU and at most {size(self.memory)} in "
            f"{_count(self.runs, 'run')} of {_count(len(self.jobs), 'job')}"
        )


def advice(traces: Iterable[tuple[int, Trace]]) -> Iterator[str]:
    """Yields the lines of a rules file, with the evidence as comments."""
    stayed: defaultdict[tuple[str, str], _ProgramTotals] = defaultdict(_ProgramTotals)
    moved: defaultdict[str, _ProgramTotals] = defaultdict(_ProgramTotals)
    heavy: defaultdict[str, _ProgramTotals] = defaultdict(_ProgramTotals)
    for job, trace in traces:
        parents = {program.parent for program in trace.programs}
        for program in trace.programs:
            if subject := _subject_of_need(program):
                _add_needs(heavy[subject], job, program)
            kept_by_parent = program.moved and program.host == program.parent_host
            if program.cpu_seconds is None or kept_by_parent:
                continue
            tally = moved[program.path] if program.moved else stayed[program.path, _cure(program)]
            tally.runs += 1
            tally.jobs.add(job)
            tally.cpu += program.cpu_seconds
            tally.most_cpu = max(tally.most_cpu, program.cpu_seconds)
            if program.moved or program.pid not in parents:  # A parent's peak may be its child's.
                tally.memory = max(tally.memory, program.peak_memory or 0)
    for (path, cure), tally in sorted(stayed.items(), key=lambda item: -item[1].cpu):
        if tally.is_costly():
            yield f"# {printable(path)} stayed, and used {tally}."
            yield cure
    for path, tally in sorted(moved.items(), key=lambda item: -item[1].runs):
        if tally.is_trivial():
            yield f"# {printable(path)} moved, and used only {tally}."
            yield f"stay {_pattern(path)}"

    for subject, tally in sorted(heavy.items(), key=lambda item: -item[1].memory):
        amounts = [f"mem={ceil(tally.memory * MARGIN / 2**20)}M"] * (tally.memory >= LARGE_MEMORY)
        if amounts := amounts + [f"cpus={tally.cores}"] * bool(tally.cores):
            yield f"# {printable(subject)} used {tally}."
            yield " ".join(("need", _pattern(subject), *amounts))


def _subject_of_need(program: Program) -> str:
    """What a need rule would name: the program, or an interpreter's script. Empty if none would."""
    took_a_slot = program.moved or program.reason.startswith("its slot is on this host")
    if not took_a_slot or program.cpu_seconds is None or program.reason.startswith("need rule"):
        return ""
    if not _INTERPRETERS.search(program.path):
        return program.path
    words = iter(program.argv[1:])
    for word in words:
        if re.fullmatch(r"-\w{0,2}[ceE]", word):  # Inline code has no name.
            return ""
        if not word.startswith("-"):
            return os.path.basename(word)
        if word in ("-W", "-X", "-I", "-cp"):
            next(words, None)
    return ""


def _add_needs(tally: _ProgramTotals, job: int, program: Program) -> None:
    cpu, seconds = program.cpu_seconds or 0, program.seconds or 0
    tally.runs += 1
    tally.jobs.add(job)
    tally.cpu += cpu
    tally.memory = max(tally.memory, program.peak_memory or 0)
    if seconds >= THREADED_SECONDS and cpu >= THREADED_CORES * seconds:
        tally.cores = max(tally.cores, round(cpu / seconds))


def _cure(program: Program) -> str:
    if not program.reason.startswith("stay rule"):
        return f"# No rule can move it: {printable(program.reason)}."
    if _SHELLS.search(program.path) or _SHELLS.search(program.reason):
        return "# The shell itself did that work: run the script with --placement node."
    return f"move {_pattern(program.path)}"


def _pattern(path: str) -> str:
    plain = re.sub(r"\\x[89a-f][0-9a-f]", "?", printable(path))
    return _NOT_LITERAL.sub(lambda found: "?" * len(found[0].encode()), plain)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
