"""What a run's heavy programs have come to, and what would have made the run quicker."""

import os
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nodeagent.protocol.messages import Process
from nodeagent.protocol.text import printable
from nodeagent.protocol.trace import Program, Trace
from spooler.admin.trace_table import duration
from spooler.model.summary import NodeInfo

SHORTEST_LOOP = 8
WORTH_SECONDS = 2  # A cure must concern at least so long, and this part of the run.
WORTH_PART = 0.3

_IN_PLACE = "its slot is on this host"
_WANTS_A_NODE = re.compile(r"no rule keeps it|move rule|its parent's node had no free slot")
_ENDED_ON_PURPOSE = (signal.SIGPIPE, signal.SIGTERM, signal.SIGINT)
_SCRIPT = re.compile(r".*\.(py|R|r|pl|rb|jl|js)")
_POOL_WORKER = re.compile(r"--multiprocessing-fork|popen_loky|multiprocessing\.forkserver")


class Counts(NamedTuple):
    done: int = 0
    running: int = 0
    waiting: int = 0
    failed: int = 0


class Pool(NamedTuple):
    node: str
    owner: str  # The name of the script that made it.


def count(programs: Iterable[Program]) -> Counts:
    """Of the programs that take a slot."""
    return Counts(**Counter(filter(None, map(_state, programs))))


def _state(program: Program) -> str:
    has_ended = program.seconds is not None
    at_origin = program.host == program.parent_host and program.slot is None
    if at_origin and _WANTS_A_NODE.match(program.reason):
        return "" if has_ended else "waiting"
    if not _is_heavy(program):
        return ""
    if not has_ended:
        return "running"
    return "failed" if program.status and program.signal not in _ENDED_ON_PURPOSE else "done"


def _is_heavy(program: Program) -> bool:
    return program.moved or program.reason.startswith(_IN_PLACE)


def pools_among(processes: Mapping[str, Sequence[Process]], job: int) -> Counter[Pool]:
    """The workers of Python's process pools, from the processes on each host at one moment."""
    found = Counter[Pool]()
    for node, listed in processes.items():
        own = {each.pid: each for each in listed if each.attempt.job == job and not each.ghost}
        for process in own.values():
            parent = own.get(process.parent)
            if not parent or not os.path.basename(parent.argv[0]).startswith("python"):
                continue
            if process.argv == parent.argv or any(map(_POOL_WORKER.search, process.argv)):
                found[Pool(node, _name(parent.argv))] += 1
    return found


def cures(
    trace: Trace,
    seconds: float,
    nodes: Sequence[NodeInfo],
    pools: Mapping[Pool, int],
    most_slots: int = 0,
) -> Iterator[str]:
    """`seconds` is the length of the run, and `most_slots` its own limit, if it had one."""
    slots = {node.name: node.slots for node in nodes if node.state == "up"}
    total, worth = sum(slots.values()), max(WORTH_SECONDS, WORTH_PART * seconds)

    def with_room(wanted: int) -> str:
        return f", and give the job {wanted} slots" if 0 < most_slots < wanted else ""

    for name, runs in _loops(trace.programs).items() if total > 1 else ():
        if (spent := sum(run.seconds or 0 for run in runs)) >= worth:
            width = min(len(runs), total)
            yield (
                f"{len(runs)} runs of {name} took {duration(spent)}, one at a time; if they are "
                f"independent, start them with `xargs -P {width}` or `&`{with_room(width)}"
            )
    for pool, workers in pools.items():
        if workers > 1 and total > slots.get(pool.node, 0):
            yield (
                f"the {workers} workers of {pool.owner}'s process pool were confined to "
                f"{printable(pool.node)}; to use the cluster's {total} slots, take "
                "ProcessPoolExecutor from spooler.futures, or for joblib `import spooler.joblib`"
                f"{with_room(total)}"
            )
            break
    node, waited = max(trace.view_seconds.items(), key=lambda wait: wait[1], default=("", 0))
    if waited >= worth:
        yield (
            f"programs on {printable(node)} waited {duration(waited)} for the master's files in "
            "the view; use fewer and larger files, or a file system that the nodes share"
        )


def _loops(programs: Iterable[Program]) -> dict[str, list[Program]]:
    """By name, the programs that ran often and never two at once."""
    runs: defaultdict[str, list[Program]] = defaultdict(list)
    for program in filter(_is_heavy, programs):
        runs[_name(program.argv or [program.path])].append(program)
    return {
        name: each
        for name, each in runs.items()
        if len(each) >= SHORTEST_LOOP
        and all(a.seconds and a.started + a.seconds <= b.started for a, b in pairwise(each))
    }


def _name(argv: Sequence[str]) -> str:
    script = next(filter(_SCRIPT.fullmatch, argv[:3]), argv[0])
    return printable(os.path.basename(script)[:60])
