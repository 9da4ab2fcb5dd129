"""squeue: lists the jobs that wait, run, or have just ended."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.dialects.slurm import formats, ids, selection
from spooler.dialects.slurm.entries import (
    LIVE,
    Entry,
    ended_entries,
    live_entries,
    one_by_one,
    states_named,
)
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.formats import Field, Format, Row
from spooler.dialects.slurm.job_fields import JOB_FIELDS, STEP_FIELDS, UNCONVERTED, steps_of
from spooler.dialects.slurm.selection import Chosen, Filters
from spooler.dialects.slurm.words import COMMON, query_options, refused

_OPTIONS = (
    Option("jobs", "[ID_LIST]", "show these jobs", letter="j"),
    Option("user", "USER_LIST", "show these users' jobs", letter="u"),
    Option("users", "USER_LIST", "the same", same_as="user"),
    Option("me", "", "show your own"),
    Option("name", "NAME_LIST", "show jobs of these names", letter="n"),
    Option("states", "STATE_LIST", "show jobs in these states, or all", letter="t"),
    Option("partition", "NAME_LIST", "show jobs in these partitions", letter="p"),
    Option("partitions", "NAME_LIST", "the same", same_as="partition"),
    Option("account", "NAME_LIST", "show jobs of these accounts", letter="A"),
    Option("qos", "NAME_LIST", "show jobs with this --qos", letter="q"),
    Option("nodelist", "HOSTS", "show jobs on these nodes", letter="w"),
    Option("format", "FORMAT", "choose columns by letter", letter="o"),
    Option("Format", "FORMAT", "choose columns by name", letter="O"),
    Option("long", "", "show more columns", letter="l"),
    Option("start", "", "show the jobs that wait, with their --begin times"),
    Option("steps", "[ID_LIST]", "show the steps that run", letter="s"),
    Option("array", "", "give each task of an array a row", letter="r"),
    Option("sort", "LETTERS", "order the rows", letter="S"),
    Option("noheader", "", "leave out the heading", letter="h"),
    Option("all", "", "accepted; no partition is hidden", letter="a"),
    *(Option(name, "", "the same") for name in ("hide", "local", "only-job-state")),
    Option("noconvert", "", "give sizes in megabytes"),
    *COMMON,
    *refused("use `watch squeue`", "i,iterate"),
    *refused("use -o, or `bpspool jobs --json`", "json yaml"),
    *refused("leave it out", "L,licenses R,reservation P,priority federation sibling array-unique"),
)
_VARIABLES = {
    "SQUEUE_FORMAT": "format",
    "SQUEUE_FORMAT2": "Format",
    "SQUEUE_SORT": "sort",
    "SQUEUE_STATES": "states",
    "SQUEUE_USERS": "user",
    "SQUEUE_PARTITION": "partition",
    "SQUEUE_ACCOUNT": "account",
    "SQUEUE_NAMES": "name",
    "SQUEUE_ARRAY": "array",
}
_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}


async def squeue(call: Call) -> int:
    options, operands = query_options(call, "[OPTIONS]", _OPTIONS, _VARIABLES)
    if operands and not options.keys() & {"jobs", "steps"}:
        raise SlurmError(f"Unrecognized option: {operands[-1]}", cure="name jobs with -j ID,ID")
    listed = ",".join(filter(None, (options.get("jobs"), options.get("steps"), *operands)))
    states = states_named(options.get("states", "PD" * ("start" in options))) or LIVE
    filters = Filters(call, options)
    chosen = named(call, listed) if listed else everything(call, filters, bool(states - LIVE))
    entries = entries_of(call, chosen, filters, states)
    if "steps" in options:
        steps = (row for entry in entries if entry.attempt for row in steps_of(entry))
        labels: defaultdict[int, set[str]] = defaultdict(set)
        for job, _, label in filter(None, selection.targets(call, listed, "Invalid job id: {}")):
            labels[job.id].add(label)
        running = (
            row
            for row in steps
            if not (row.step and row.step.ended)
            and labels.get(row.entry.job.id, {""}) & {"", row.label}
        )
        await _print(call, options, running, STEP_FIELDS)
    else:
        rows = chain.from_iterable(map(one_by_one, entries)) if "array" in options else entries
        await _print(call, options, rows, UNCONVERTED if "noconvert" in options else JOB_FIELDS)
    await call.logs_written()
    return 0


def named(call: Call, listed: str) -> Chosen:
    found = selection.targets(call, listed, "Invalid job id: {}")
    known = [target for target in found if target and ids.is_remembered(call, target.job)]
    if len(found) == 1 and not known:
        cure = f"it ended over {ids.MIN_JOB_AGE} s ago; use sacct" if any(found) else ""
        raise SlurmError("slurm_load_jobs error: Invalid job id specified", cure=cure, bare=True)
    return selection.by_job(known)


def everything(call: Call, filters: Filters, with_ended: bool) -> Chosen:
    """As Slurm has them by default: the jobs that wait come first."""
    live = sorted(filters.live_jobs(call), key=lambda job: not job.waiting)
    ended = filters.ended_jobs(call, call.state.now - ids.MIN_JOB_AGE) if with_ended else ()
    return [(job, None) for job in chain(live, ended)]


def entries_of(
    call: Call, chosen: Chosen, filters: Filters, states: frozenset[str]
) -> Iterator[Entry]:
    with_ended = bool(states - LIVE)
    for job, tasks in chosen:
        if filters.admit_job(job):
            found: Iterable[Entry] = list(live_entries(call, job, tasks))
            if with_ended and (job.ended or job.spec.array):
                found = chain(found, ended_entries(call, job, tasks))
            yield from (each for each in found if each.state in states and filters.admit(each))


async def _print(
    call: Call, options: dict[str, str], rows: Iterable[Row], table: Sequence[Field[Row]]
) -> None:
    if "Format" in options:
        layout = Format.by_names(options["Format"], table, "job")
    else:
        stock = next(text for name, text in _FORMATS.items() if not name or name in options)
        layout = Format.by_letters(options.get("format", stock), table, "job")
    if "sort" in options:
        rows = formats.sort(rows, options["sort"], table)
    if "noheader" not in options:
        call.out(f"{time.ctime(call.state.now)}\n" * ("long" in options) + layout.heading)
    await pacing.write(call, map(layout.line, rows), pacing.LINES // 4)
