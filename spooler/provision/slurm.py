"""Slurm as a source of pilots."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf

from nodeagent.protocol.allocation import Allocation
from spooler.dialects import durations
from spooler.model.pilot import Bounds, SiteJob
from spooler.model.refusal import Refusal
from spooler.provision.site_scheduler import (
    CommandRunner,
    Option,
    SiteScheduler,
    devices,
    mentions_gpus,
)

_ONE_NODE = "a pilot is one node; ask for its CPUs with -c, and for more pilots with --max-pilots"
_REFUSED = {
    **dict.fromkeys(("-a", "--array"), "allow more pilots with --max-pilots"),
    **dict.fromkeys(("-M", "--clusters"), "set SLURM_CLUSTERS, which squeue and scancel heed too"),
    **dict.fromkeys(("-W", "--wait", "--wrap", "--test-only", "--requeue"), "leave it out"),
    **dict.fromkeys(("-Q", "--quiet"), "it hides the pilot's job id, so leave it out"),
    **dict.fromkeys(("-h", "--help", "--usage", "-V", "--version"), "give that to sbatch itself"),
}
# These take no value, or only one that is joined to them.
_SWITCHES = (
    *("-h", "-H", "-k", "-O", "-Q", "-s", "-v", "-V", "-W", "--contiguous", "--exclusive"),
    *("--get-user-env", "--help", "--hold", "--ignore-pbs", "--nice", "--no-kill", "--no-requeue"),
    *("--overcommit", "--oversubscribe", "--parsable", "--propagate", "--quiet", "--reboot"),
    *("--requeue", "--spread-job", "--test-only", "--usage", "--use-min-nodes", "--verbose"),
    *("--version", "--wait"),
)
_LONG = {"-c": "--cpus-per-task", "-n": "--ntasks", "-t": "--time", "-G": "--gpus"}
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_OVER = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
_SIZE = re.compile(r"(\d{1,12})([KMGT]?)B?", re.ASCII | re.IGNORECASE)


def _split(words: Sequence[str]) -> Iterator[Option]:
    """A long option with no value is for sbatch to judge, which may know more switches."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word == ":":
            raise Refusal(f"a pilot cannot be a heterogeneous job (:); {_ONE_NODE}")
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        elif word.startswith("-"):
            name, joined, value = word[:2], word[2:], word[2:]
        else:
            yield word, ()
            continue
        if name in _SWITCHES:
            if len(name) == 2 and value and name != "-k":
                rest.insert(0, f"-{value}")
        elif not joined and not (name.startswith("--") and (not rest or rest[0][:1] == "-")):
            if not rest:
                raise Refusal(f"{name} needs a value; see `man sbatch`")
            value = rest.pop(0)
        if name in ("-N", "--nodes") and value not in ("1", "1-1"):
            raise Refusal(f"a pilot cannot take {name} {value}; {_ONE_NODE}")
        yield name, (value,)


def _bounds(options: Sequence[Option]) -> Bounds:
    given = {_LONG.get(name, name): values[0] for name, values in options}
    lifetime = _seconds(given.get("--time", "")) or inf
    if "--exclusive" in given:
        return Bounds(lifetime=lifetime)
    tasks = given.get("--ntasks") or given.get("--ntasks-per-node") or "1"
    each = given.get("--cpus-per-task", "")
    slots = int(tasks) * int(each) if tasks.isdecimal() and each.isdecimal() else 0
    memory = _bytes(given.get("--mem", "")) or slots * _bytes(given.get("--mem-per-cpu", ""))
    has_gpus = "--gpus" in given or mentions_gpus(options)
    return Bounds(slots or None, memory or None, None if has_gpus else 0, lifetime)


def _submission(name: str, log: str, options: Sequence[str]) -> list[str]:
    defaults = (f"--job-name={name}", f"--output={log.replace('%', '%%')}", "--open-mode=append")
    return [*defaults, *options, "--nodes=1", "--no-requeue", "--parsable"]


def _list_jobs(run: CommandRunner, user: str, is_ours: Callable[[str, str], bool]) -> list[SiteJob]:
    columns = "--format=%i|%T|%l|%L|%N|%r|%j"
    listing = run("squeue", "--noheader", "--all", "--states=all", f"--user={user}", columns)
    rows = (line.split("|", 6) for line in listing.splitlines() if line.count("|") >= 6)
    return [
        SiteJob(
            job,
            name,
            running=state not in (*_WAITING, *_OVER),
            over=state in _OVER,
            time_limit=_seconds(limit) or inf,
            time_left=inf if left in ("UNLIMITED", "NOT_SET") else _seconds(left),
            host=host,
            remark=state if reason == "None" else f"{state} ({reason})",
        )
        for job, state, limit, left, host, reason, name in rows
        if is_ours(job, name)
    ]


def _allocation(variables: Mapping[str, str], options: Sequence[Option]) -> Allocation:
    if (nodes := variables.get("SLURM_JOB_NUM_NODES", "1")) != "1":
        raise Refusal(f"Slurm gave the pilot {nodes} nodes; {_ONE_NODE}")
    slots = int(variables.get("SLURM_CPUS_ON_NODE", 1))
    granted = any(variables.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"))
    gpus = devices(variables.get("CUDA_VISIBLE_DEVICES", "")) if granted else ()
    counts = {"NODE": 1, "CPU": slots, "GPU": len(gpus)}
    sizes = (n * _bytes(variables.get(f"SLURM_MEM_PER_{unit}", "")) for unit, n in counts.items())
    return Allocation(slots, next(filter(None, sizes), 0), gpus)


def _seconds(text: str) -> float:
    """0 for anything but a time."""
    return durations.read_duration(text, durations.SLURM) or 0


def _bytes(text: str) -> int:
    found = _SIZE.fullmatch(text)
    return int(found[1]) << 10 * " KMGT".index(found[2].upper() or "M") if found else 0


SLURM = SiteScheduler(
    title="Slurm",
    submit="sbatch",
    query="squeue",
    cancel="scancel",
    refused=_REFUSED,
    trial=("--test-only",),
    foreign=r"SLURM_(?!CONF|CLUSTERS|JWT).*|SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|WAIT)",
    split=_split,
    bounds=_bounds,
    submission=_submission,
    site_jobs=_list_jobs,
    allocation=_allocation,
)
