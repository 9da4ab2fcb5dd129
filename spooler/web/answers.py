"""What the page is told. Each answer has a bound on its size, whatever the cluster's."""

import getpass
import heapq
import os
import shlex
import time
from collections import Counter

from nodeagent.protocol.trace import Program
from spooler.api import Client, Error
from spooler.dagman.watching import DagWatcher, NotADag
from spooler.web.lanes import Bar, lanes_of

MAX_JOBS, ENDED_JOBS = 200, 25
MAX_BARS = 50_000
MAX_DAG_NODES = 500
MAX_OUTPUT = 64 << 10


def cluster(client: Client) -> object:
    jobs = client.jobs(ended=ENDED_JOBS)
    live = sorted((job for job in jobs if not job.ended), key=lambda job: not job.running)
    ended = sorted((job for job in jobs if job.ended), key=lambda job: -(job.ended or 0))
    return {
        "now": time.time(),
        "user": getpass.getuser(),
        "nodes": client.nodes(),
        "jobs": live[:MAX_JOBS] + ended,
        "hidden": max(0, len(live) - MAX_JOBS),
        "tasks": {"running": sum(j.running for j in live), "waiting": sum(j.waiting for j in live)},
    }


def story(client: Client, job: int) -> object:
    return {"now": time.time(), "why": client.why(job)}


def timeline(client: Client, job: int) -> object:
    """A bar is its row, start, length, outcome, name's place in `names`, and pid."""
    info, programs = client.job(job), client.programs(job)
    end = info.ended or time.time()
    origin = programs[0].started if programs else end
    drawn = programs
    if len(programs) > MAX_BARS:
        drawn = heapq.nlargest(MAX_BARS, programs, key=lambda each: each.seconds or end)
    names: dict[str, int] = {}

    def row(bar: Bar) -> tuple[int, float, float, str, int, int]:
        name = names.setdefault(os.path.basename(bar.program.path), len(names))
        outcome = _outcome(bar.program, job_ended=bool(info.ended))
        start, seconds = round(bar.start - origin, 6), round(bar.seconds, 4)
        return bar.row, start, seconds, outcome, name, bar.program.pid

    lanes = [
        {"name": lane.name, "moved": lane.bars[0].program.moved, "bars": [*map(row, lane.bars)]}
        for lane in lanes_of(drawn, end)
    ]
    return {
        "origin": origin,
        "span": end - origin,
        "ended": bool(info.ended),
        "lanes": lanes,
        "names": list(names),
        "counts": Counter(_outcome(each, bool(info.ended)) for each in programs if each.moved),
        "stayed": sum(not each.moved for each in programs),
        "undrawn": len(programs) - len(drawn),
    }


def _outcome(program: Program, job_ended: bool) -> str:
    if program.seconds is None:
        return "unknown" if job_ended else "running"
    return "failed" if program.status else "done"


def program(client: Client, job: int, pid: int, at: float) -> object:
    """The program of that pid whose bar starts nearest to that time."""
    same = (each for each in client.programs(job) if each.pid == pid)
    found = min(same, key=lambda each: abs(each.started + each.waited - at), default=None)
    if not found:
        raise Error(f"job {job} has no program with the pid {pid}")
    command = shlex.join(found.argv or [found.path]) + " ..." * found.argv_cut
    return {"program": found, "command": command}


def output(client: Client, job: int, task: int | None) -> object:
    files = [{"path": _text(bytes(p)), "text": _end_of(p)} for p in client.outputs(job, task)]
    return {"files": files}


def _end_of(path: os.PathLike[str]) -> str | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_OUTPUT))
        return _text(file.read(MAX_OUTPUT))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def dag(client: Client, job: int) -> object:
    try:
        nodes, links = DagWatcher(client, job).read(client.job(job))
    except NotADag:
        return None
    fits = len(nodes) <= MAX_DAG_NODES
    return {
        "counts": Counter(node.phase for node in nodes),
        "nodes": [(node.name, node.phase, node.job) for node in nodes] if fits else [],
        "links": links if fits else [],
    }
