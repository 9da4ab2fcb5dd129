"""Reads a job's trace. The job's owner can write anything there, so no line is trusted.

native/lib/exec/trace.c appends lines of tab-separated fields: a letter, microseconds, a pid, and

    X  parent attempt reason path argv...          an exec
    F                                              that exec failed
    M  slot node                                   the program runs on a node
    S  reason                                      it stays after all
    E  writer status user_us system_us peak_kB     a moved program ended, says its ghost
    R  writer status user_us system_us peak_kB     the writer reaped the process
    V  microseconds                                the node's view has waited so long for the master
    K  signal process group                        it signals one of the two; ghosts read this

A line that starts with the fields `@` and a node was written there, below a moved program.
"""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

MAX_BYTES = 32 << 20  # Writers stop here.
_OVERSHOOT = 1 << 20
_CUT = "\\+"  # A last field that stands for the rest of a long record.
_ESCAPE = re.compile(r"\\([tn\\])")
_ESCAPED = {"t": "\t", "n": "\n", "\\": "\\"}


class Program(Struct):
    """One exec. Bytes that are not UTF-8 stand as \\xNN, and None means that nobody saw it."""

    argv: list[str]
    host: str
    moved: bool
    reason: str
    path: str
    attempt: str
    pid: int
    parent: int
    started: float  # Seconds since the epoch.
    parent_host: str = ""  # Where it was started, and where `pid` and `parent` hold.
    argv_cut: bool = False
    slot: int | None = None
    waited: float = 0  # From its exec until it ran on its node. `seconds` includes this.
    seconds: float | None = None
    status: int | None = None
    signal: int | None = None
    replaced: bool = False  # It ended by an exec, and the next program has its usage.
    cpu_seconds: float | None = None  # If it stayed, without the children that it waited for.
    peak_memory: int | None = None  # Bytes; the most of it and of those children.


class Trace(Struct, frozen=True):
    programs: list[Program]
    cut: bool  # The file was full, so later programs are missing.
    damaged_lines: int
    view_seconds: dict[str, float] = {}  # By node: how long it waited for the master's files.


def read_trace(path: Path, master: str) -> Trace:
    """Raises OSError."""
    return parse_trace(read_content(path), master)


def read_content(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return file.read(MAX_BYTES + _OVERSHOOT) if regular else b""


def parse_trace(content: bytes, master: str) -> Trace:
    programs: list[Program] = []
    stories = {b"": _Story(master, programs, on_node=False)}
    records = []
    damaged = 0
    *lines, _unfinished = content.split(b"\n")
    for line in lines:
        try:
            _, node, record = line.split(b"\t", 2) if line.startswith(b"@\t") else (b"", b"", line)
            if node not in stories:
                stories[node] = _Story(_text(node.decode(errors="replace")), programs, on_node=True)
            kind, time, pid, rest = (record + b"\t").split(b"\t", 3)
            records.append(
                (_number(time) / 1e6, stories[node], _HANDLERS[kind], _number(pid), rest)
            )
        except (KeyError, ValueError):
            damaged += 1
    # posix_spawn's caller learns the pid, and so writes the X, after the child has begun.
    records.sort(key=lambda record: record[0])
    for seconds, story, handler, process, rest in records:
        try:
            handler(story, seconds, process, rest.decode(errors="surrogateescape").split("\t")[:-1])
        except ValueError:
            damaged += 1
    failed = {each for story in stories.values() for each in story.failed}
    programs = [program for program in programs if id(program) not in failed]
    waits = {story.host: story.view_seconds for story in stories.values() if story.view_seconds}
    return Trace(programs, len(content) >= MAX_BYTES, damaged, waits)


def _number(field: str | bytes) -> int:
    if len(field) > 18 or (number := int(field)) < 0:
        raise ValueError(field)
    return number


def _text(field: str) -> str:
    if "\\" in field:
        field = _ESCAPE.sub(lambda match: _ESCAPED[match[1]], field)
    if field.isascii():
        return field
    return field.encode(errors="surrogateescape").decode(errors="backslashreplace")


class _Story:
    """What was started on one host."""

    def __init__(self, host: str, programs: list[Program], on_node: bool) -> None:
        self.host = host
        self.on_node = on_node
        self.programs = programs
        self.failed: set[int] = set()
        self.running: dict[int, list[Program]] = {}  # By pid, each replacing the one before.
        self.children_cpu: dict[int, float] = {}
        self.view_seconds = 0.0

    def on_exec(self, time: float, pid: int, fields: list[str]) -> None:
        cut = fields[-1:] == [_CUT]
        parent, attempt, reason, path, *argv = map(_text, fields[:-1] if cut else fields)
        program = Program(
            argv, self.host, self.on_node, reason, path, attempt, pid, _number(parent), time
        )
        program.parent_host, program.argv_cut = self.host, cut
        chain = self.running.setdefault(pid, [])
        if chain and (chain[-1].attempt != attempt or chain[-1].moved):
            chain.clear()  # The pid has come round again.
        if chain:
            chain[-1].replaced, chain[-1].seconds = True, time - chain[-1].started
        chain.append(program)
        self.programs.append(program)

    def on_failure(self, time: float, pid: int, fields: list[str]) -> None:
        if chain := self.running.get(pid):
            self.failed.add(id(chain.pop()))
        if chain:
            chain[-1].replaced, chain[-1].seconds = False, None

    def on_move(self, time: float, pid: int, fields: list[str]) -> None:
        slot, node = fields
        number = None if slot == "-1" else _number(slot)
        if chain := self.running.get(pid):
            chain[-1].moved, chain[-1].host, chain[-1].slot = True, _text(node), number
            chain[-1].waited = round(time - chain[-1].started, 6)

    def on_stay(self, time: float, pid: int, fields: list[str]) -> None:
        reason, *_ = fields
        if chain := self.running.get(pid):
            program = chain[-1]
            program.moved, program.host, program.slot = self.on_node, self.host, None
            program.reason = _text(reason)

    def on_end(self, time: float, pid: int, fields: list[str]) -> None:
        _, status, user, system, peak = map(_number, fields)
        if chain := self.running.get(pid):
            _end(chain[-1], time, status)
            chain[-1].cpu_seconds, chain[-1].peak_memory = (user + system) / 1e6, peak << 10

    def on_view_time(self, time: float, pid: int, fields: list[str]) -> None:
        (microseconds,) = map(_number, fields)
        self.view_seconds = max(self.view_seconds, microseconds / 1e6)

    def on_reap(self, time: float, pid: int, fields: list[str]) -> None:
        waiter, status, user, system, peak = map(_number, fields)
        cpu = (user + system) / 1e6
        own_cpu = max(0, cpu - self.children_cpu.pop(pid, 0))
        self.children_cpu[waiter] = self.children_cpu.get(waiter, 0) + cpu
        if not (chain := self.running.pop(pid, None)):
            return
        if chain[-1].seconds is None:
            _end(chain[-1], time, status)
        if not chain[-1].moved:  # A ghost's usage says nothing of its program.
            chain[-1].cpu_seconds, chain[-1].peak_memory = round(own_cpu, 6), peak << 10
        elif self.on_node and chain[-1].host == self.host:
            chain[-1].cpu_seconds, chain[-1].peak_memory = round(cpu, 6), peak << 10


def _end(program: Program, time: float, status: int) -> None:
    program.seconds = round(time - program.started, 6)
    program.signal = status & 0x7F or None
    program.status = 128 + program.signal if program.signal else status >> 8 & 0xFF


_HANDLERS: dict[bytes, Callable[[_Story, float, int, list[str]], None]] = {
    b"X": _Story.on_exec,
    b"F": _Story.on_failure,
    b"M": _Story.on_move,
    b"S": _Story.on_stay,
    b"E": _Story.on_end,
    b"R": _Story.on_reap,
    b"V": _Story.on_view_time,
    # Stored traces may also hold W and T records, which say nothing about a program.
    **dict.fromkeys((b"K", b"W", b"T"), lambda *_: None),
}
