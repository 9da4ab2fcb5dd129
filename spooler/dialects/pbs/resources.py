"""Turns a list of -l resources into needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from spooler.classad import quote
from spooler.dialects.call import Call
from spooler.dialects.durations import PBS, parse_duration
from spooler.dialects.pbs.request import Request
from spooler.dialects.text import parse_size
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal

STOCK_QUEUES = ("workq", "batch")  # PBS's and Torque's: without such a queue, any will do.
MAX_CHUNKS = 100_000
_DECISIVE = ("place", "mem", "pmem")  # They override what select, vmem and pvmem imply.


@dataclass(slots=True)
class Chunks:
    """Equal parts of a job, each of which lies on one node."""

    count: int = 1
    cpus: int = 1
    ranks: int = 0  # Lines of the node file for each; 0 for one a CPU.
    threads: int = 0
    gpus: int = 0
    memory: int = 0
    job_memory: int = 0
    cpu_memory: int = 0
    run_time: float = 0
    cpu_time: float = 0
    place: str = "scatter"
    exclusive: bool = False
    clauses: list[str] = field(default_factory=list)
    consumables: dict[str, int] = field(default_factory=dict)


def chunks_of(request: Request) -> Chunks:
    """A resource that PBS does not define is a consumable or an attribute of the site's."""
    chunks = Chunks(exclusive=request.exclusive)
    for name, value in sorted(request.resources.items(), key=lambda item: item[0] in _DECISIVE):
        try:
            if name in _JOB:
                _JOB[name](chunks, value)
            else:
                chunks.consumables[name] = _count(value, least=0)
        except Refusal as error:
            cause = error if name in _JOB else f"unknown resource; use {', '.join(_JOB)}"
            raise Refusal(f'"-l {name}={value}": {cause}') from None
    return chunks


def needs_of(call: Call, request: Request) -> Needs:
    chunks, site = chunks_of(request), call.state.site
    for name in chunks.consumables.keys() - site.consumables:
        known = ", ".join((*_JOB, *sorted(site.consumables)))
        raise Refusal(f'"-l {name}": unknown resource; those known are {known}')
    slots = chunks.count * chunks.cpus
    memory = max(chunks.cpu_memory, chunks.memory // chunks.cpus, chunks.job_memory // slots)
    needs = Needs(
        min_slots=slots,
        max_slots=slots,
        whole_nodes=chunks.count if chunks.exclusive else 0,
        memory=memory,
        memory_limit=memory,
        gpus=chunks.gpus,
        consumables=tuple(sorted(chunks.consumables.items())),
        queues=_queues(call, request.queue),
        project=request.project if request.project in site.projects else "",  # Or a mere label.
        run_time=chunks.run_time,
        requirements=" && ".join(chunks.clauses + [f"Slots >= {chunks.cpus}"] * chunks.exclusive),
    )
    return needs if chunks.exclusive else _laid_out(call, needs, chunks)


def _laid_out(call: Call, needs: Needs, chunks: Chunks) -> Needs:
    """A chunk to a node if there are nodes enough; otherwise several, as PBS and Torque allow."""
    if chunks.place == "free" and chunks.cpus == 1 and not chunks.gpus:
        return needs
    together = [n for n in range(1, min(chunks.count, 256) + 1) if chunks.count % n == 0]
    layouts = [
        replace(needs, per_node=n * chunks.cpus, gpus=n * chunks.gpus)
        for n in {"pack": [chunks.count], "strict": [1]}.get(chunks.place, together)
    ]
    if chunks.place == "scatter" and chunks.cpus == 1 and not chunks.gpus:
        layouts.insert(1, needs)
    possible = call.scheduler.could_ever_run
    return next((each for each in layouts if possible(call.user, call.group, each)), layouts[0])


def _queues(call: Call, destination: str) -> tuple[str, ...]:
    name = destination.partition("@")[0]
    if queue := call.scheduler.queue_named(name):
        return (queue.name,)
    if name and name not in STOCK_QUEUES:
        raise Refusal(f'Unknown queue "{name}"; `qstat -Q` lists the queues')
    return ()


def _count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or not least <= int(text) <= MAX_CHUNKS:
        raise Refusal(f'"{text}" is not a number from {least} to {MAX_CHUNKS:,}')
    return int(text)


def _duration(text: str) -> float:
    return parse_duration(text, PBS)


def _sets(name: str, convert: Callable[[str], object]) -> Callable[[Chunks, str], None]:
    return lambda chunks, text: setattr(chunks, name, convert(text))


def _on_hosts(chunks: Chunks, names: list[str]) -> None:
    chunks.clauses.append(f"member(Machine, {{{', '.join(map(quote, names))}}})")


def _has(chunks: Chunks, name: str, value: str = "") -> None:
    """A node's property, or an attribute with that value: both are the admin's to define."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise Refusal(f'"{name}" cannot name a property of a node; check the spelling')
    wanted = quote(value or "true")
    chunks.clauses.append(f"(string(TARGET.{name}) == {wanted})")


def _parts(chunks: Chunks, text: str) -> list[str]:
    """Takes the fields that the parts between plus signs share, and gives each one's first."""
    parts = [part.split(":") for part in text.split("+")]
    parts = [["1", *part] if "=" in part[0] else part for part in parts]
    if any(sorted(part[1:]) != sorted(parts[0][1:]) for part in parts):
        raise Refusal("parts that differ are not supported; ask for equal ones")
    for name, equals, value in (each.partition("=") for each in parts[0][1:]):
        if name.lower() in _CHUNK and equals:
            _CHUNK[name.lower()](chunks, value)
        else:
            _has(chunks, name, value)
    return [part[0] for part in parts]


def _nodes(chunks: Chunks, text: str) -> None:
    heads = _parts(chunks, text)
    if all(head[:1].isdigit() for head in heads):
        chunks.count = _count(str(sum(map(_count, heads))))
    else:
        chunks.count, chunks.place = len(heads), "strict"
        _on_hosts(chunks, heads)


def _select(chunks: Chunks, text: str) -> None:
    chunks.ranks, chunks.place = 1, "free"
    heads = _parts(chunks, text)
    chunks.count = _count(str(sum(map(_count, heads))))


def _procs(chunks: Chunks, text: str) -> None:
    chunks.count, chunks.place = _count(text), "free"


def _place(chunks: Chunks, text: str) -> None:
    ways = {"free": "free", "pack": "pack", "scatter": "strict", "vscatter": "strict"}
    for word in text.lower().split(":"):
        if word not in (*ways, "excl", "exclhost", "shared"):
            raise Refusal(f"{word} is not supported; write free, pack or scatter, and excl")
        chunks.place = ways.get(word, chunks.place)
        chunks.exclusive |= word.startswith("excl")


def _arch(chunks: Chunks, text: str) -> None:
    chunks.clauses.append(f"(Arch == {quote(text)} || OpSys == {quote(text)})")


_CHUNK: dict[str, Callable[[Chunks, str], None]] = {
    "ppn": _sets("cpus", _count),
    "ncpus": _sets("cpus", _count),
    "mpiprocs": _sets("ranks", _count),
    "ompthreads": _sets("threads", _count),
    "gpus": _sets("gpus", lambda text: _count(text, least=0)),
    "ngpus": _sets("gpus", lambda text: _count(text, least=0)),
    "mem": _sets("memory", parse_size),
    "vmem": _sets("memory", parse_size),
    "host": lambda chunks, text: _on_hosts(chunks, [text]),
    "vnode": lambda chunks, text: _on_hosts(chunks, [text]),
    "arch": _arch,
}
_JOB: dict[str, Callable[[Chunks, str], None]] = {
    "nodes": _nodes,
    "select": _select,
    "procs": _procs,
    "place": _place,
    **{name: _CHUNK[name] for name in ("ncpus", "gpus", "ngpus", "host", "arch")},
    "mem": _sets("job_memory", parse_size),
    "vmem": _sets("job_memory", parse_size),
    "pmem": _sets("cpu_memory", parse_size),
    "pvmem": _sets("cpu_memory", parse_size),
    "walltime": _sets("run_time", _duration),
    "cput": _sets("cpu_time", _duration),
    "pcput": _sets("cpu_time", _duration),
    "feature": _has,
}
