"""The doctor's trial: a real job on each node, whose moved programs carry a stream and a file."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nodeagent.protocol.master_port import HANDSHAKE_SECONDS
from nodeagent.protocol.rule_file import make_rule
from nodeagent.protocol.trace import read_trace
from spooler.admin.diagnosis import Level, Result
from spooler.admin.session import ask
from spooler.api import Client, Error
from spooler.model.refusal import Refusal
from spooler.model.requests import ClusterStatus, NodeStatus, SubmitJobs, TracePlace, TraceQuery
from spooler.model.summary import JobInfo, JobState
from spooler.submission import InheritedEnvironment, Submission, job_of

MOST_NODES = 64
START_SECONDS, RUN_SECONDS = 5, 60
_MOVED = ("cat", "dd")
_NOT_DIRECT = 75
# The stream's first half is long enough to get a direct connection, and the second half takes it.
# A ghost that has one maps its tunnel's rings.
_STREAM = f"""#!/bin/sh -e
folder=$(mktemp -d /tmp/bpspool-doctor.XXXXXX); trap 'rm -r "$folder"' EXIT
maps() {{ grep -q "$1" "/proc/$(sed 1q "$folder/pid")/maps"; }}
await_direct() {{
    deadline=$(($(date +%s) + {HANDSHAKE_SECONDS}))
    while maps '/ghost$' && ! maps memfd:rings; do
        [ "$(date +%s)" -lt $deadline ] || {{ : > "$folder/slow"; break; }}
        sleep 0.05
    done
}}
carry() {{ sh -c 'echo $$ > "$0"; exec cat' "$folder/pid"; }}
carried=$({{ seq 300000; await_direct; seq 300001 500000; }} | carry | cksum)
[ "$carried" = "$(seq 500000 | cksum)" ]
"""
_END = f'[ ! -e "$folder/slow" ] || exit {_NOT_DIRECT}\n'
_FILE = """seq 50000 > "$folder/in"
dd if="$folder/in" of="$folder/out" bs=64k
[ "$(cksum < "$folder/in")" = "$(cksum < "$folder/out")" ]
"""
_AGAIN = "run this again when it can take a job"


class _Verdict(NamedTuple):
    level: Level
    finding: str
    cure: str = ""


def try_nodes(status: ClusterStatus, known: Sequence[Result]) -> list[Result]:
    """Leaves out the nodes that are `known` to have a problem, and all if the master has one."""
    unwell = {name for each in known if each.level is Level.PROBLEM for name in each.nodes}
    master, *nodes = status.nodes
    if master.name in unwell:
        return []
    sound = [n for n in nodes if n.joined and n.name not in unwell and _is_like(n, master)]
    names: defaultdict[_Verdict, list[str]] = defaultdict(list)
    for name, verdict in sorted(_verdicts(status, sound).items()):
        names[verdict].append(name)
    return [Result(each.level, "trial", names[each], each.finding, each.cure) for each in names]


def _is_like(node: NodeStatus, master: NodeStatus) -> bool:
    return len({each.machine.architecture for each in (node, master) if each.machine}) < 2


def _verdicts(status: ClusterStatus, sound: Sequence[NodeStatus]) -> dict[str, _Verdict]:
    """Of very many nodes, it takes a sample."""
    found, free = {}, []
    for node in sound:
        if node.state == "up" and node.slots_used < node.slots:
            free.append(node)
        else:
            found[node.name] = _note("not tried, since it has no free slot", _AGAIN)
    chosen = random.sample(free, min(len(free), MOST_NODES))
    try:
        return found | dict(_run(status, chosen))
    except (Error, Refusal) as refusal:
        cause, _, cure = str(refusal).partition("; ")
        return found | {node.name: _note(f"not tried: {cause}", cure) for node in chosen}


def _run(status: ClusterStatus, nodes: Sequence[NodeStatus]) -> Iterator[tuple[str, _Verdict]]:
    if not nodes:
        return
    rules = tuple(make_rule(name, True, "bpspool doctor") for name in _MOVED)
    given = InheritedEnvironment(b"/usr/bin", (), 0o077, rules)
    trials = [job_of(_submission(node), given) for node in nodes]
    jobs = ask(SubmitJobs(trials, (), as_nobody=True), list[int])
    client = Client()
    try:
        with suppress(TimeoutError):
            client.wait(*jobs, timeout=START_SECONDS)
        now = [client.job(job) for job in jobs]
        erred = {job.id: client.why(job.id) for job in now if job.state is JobState.ERROR}
        if started := [job.id for job in now if job.id not in erred and job.started]:
            with suppress(TimeoutError):
                client.wait(*started, timeout=RUN_SECONDS)
        ends = [client.job(job) for job in jobs]
    finally:
        client.cancel(*jobs)
    for node, job in zip(nodes, ends, strict=True):
        if job.id in started:
            yield node.name, _judge(status, node, job)
        elif job.id in erred:  # A site may well keep `nobody` out of its scratch directory.
            cause = erred[job.id].reasons[0].cause
            cure = f"if users' jobs do not start either, mend that; if they do, admit {job.owner}"
            yield node.name, _note(f"not tried, since its job could not start: {cause}", cure)
        else:
            yield node.name, _note("not tried, since it took no job", _AGAIN)


def _submission(node: NodeStatus) -> Submission:
    return Submission(
        script=_STREAM + _FILE * (not node.no_view) + _END,
        name="doctor",
        environment={"PATH": os.defpath},
        requirements=f'Machine == "{node.name}"',
        placement="auto",
        run_time=2 * RUN_SECONDS,
        rerunnable=False,
    )


def _judge(status: ClusterStatus, node: NodeStatus, job: JobInfo) -> _Verdict:
    if job.status == _NOT_DIRECT:
        finding = "a busy stream got no direct connection, so streams and files are slow"
        cure = (
            "let the node open further connections to the master's port; "
            "its agent's log, or the master's, has the cause"
        )
        return _Verdict(Level.PROBLEM, finding, cure)
    if job.state is not JobState.SUCCEEDED:
        finding = "a trial job failed" if job.ended else f"a trial job ran for over {RUN_SECONDS} s"
        return _Verdict(Level.PROBLEM, finding, f"see `bpspool why {job.id}`")
    try:
        trace = read_trace(Path(ask(TraceQuery(job.id), TracePlace).path), status.master)
    except OSError:
        cure = "run this on the master, as root"
        return _note("a trial job succeeded, but may not have moved", cure)
    for program in trace.programs:
        if program.argv[0] in _MOVED and not program.moved:
            finding = f"a trial program stayed on the master: {program.reason}"
            level = Level.NOTE if node.no_view else Level.PROBLEM
            return _Verdict(level, finding, "read the log of the node's agent")
    copied = "" if node.no_view else ", and copied a file of the master's"
    return _Verdict(Level.OK, f"a moved program carried a stream directly{copied}")


def _note(finding: str, cure: str) -> _Verdict:
    return _Verdict(Level.NOTE, finding, cure)
