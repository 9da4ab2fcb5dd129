"""sacct: lists jobs and their steps, from the queue and the history together."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.dialects.slurm import selection, values
from spooler.dialects.slurm.entries import Entry, ended_entries, live_entries, states_named
from spooler.dialects.slurm.errors import SlurmError
from spooler.dialects.slurm.formats import WIDEST
from spooler.dialects.slurm.job_fields import steps_of
from spooler.dialects.slurm.sacct_fields import FIELDS, MEASURED, Field
from spooler.dialects.slurm.selection import Chosen, Filters
from spooler.dialects.slurm.words import COMMON, items, query_options, refused
from spooler.model.job import Job
from spooler.model.task_set import TaskSet

_OPTIONS = (
    Option("jobs", "ID_LIST", "show these jobs or steps, of any age", letter="j"),
    Option("user", "USER_LIST", "show these users' jobs, and not your own", letter="u"),
    Option("uid", "USER_LIST", "the same", same_as="user"),
    Option("allusers", "", "show everybody's", letter="a"),
    Option("name", "NAME_LIST", "show jobs of these names"),
    Option("state", "STATE_LIST", "show jobs in these states", letter="s"),
    Option("partition", "NAME_LIST", "show jobs in these partitions", letter="r"),
    Option("account", "NAME_LIST", "show jobs of these accounts", letter="A"),
    Option("accounts", "NAME_LIST", "the same", same_as="account"),
    Option("qos", "NAME_LIST", "show jobs with this --qos", letter="q"),
    Option("wckey", "NAME_LIST", "show jobs with this --wckey", letter="W"),
    Option("wckeys", "NAME_LIST", "the same", same_as="wckey"),
    Option("nodelist", "HOSTS", "show jobs on these nodes", letter="N"),
    Option("starttime", "TIME", "show jobs that had not ended by then; midnight", letter="S"),
    Option("endtime", "TIME", "show jobs that were submitted by then", letter="E"),
    Option("allocations", "", "leave out the steps", letter="X"),
    Option("duplicates", "", "show each run of a job that was requeued", letter="D"),
    Option("format", "FIELD_LIST", "choose columns, each as NAME[%WIDTH]", letter="o"),
    Option("fields", "FIELD_LIST", "the same", same_as="format"),
    Option("brief", "", "show fewer columns", letter="b"),
    Option("long", "", "show more columns", letter="l"),
    Option("helpformat", "", "list the columns", letter="e"),
    Option("noheader", "", "leave out the heading", letter="n"),
    Option("parsable", "", "end each column with |", letter="p"),
    Option("parsable2", "", "put | between columns", letter="P"),
    Option("delimiter", "TEXT", "use this in place of |"),
    Option("units", "K|M|G|T", "give MaxRSS and ReqMem in this unit"),
    Option("noconvert", "", "give MaxRSS in bytes, and ReqMem in megabytes"),
    Option("allclusters", "", "accepted; there is one cluster", letter="L"),
    Option("local", "", "the same"),
    Option("help", "", "show this text", letter="h"),
    *COMMON[1:],
    *refused("use --parsable2, or `bpspool jobs --all --json`", "json yaml"),
    *refused(
        "leave it out",
        "B,batch-script c,completion f,file g,gid group i,nnodes I,ncpus k,timelimit-min "
        "K,timelimit-max T,truncate x,associations env-vars federation whole-hetjob",
    ),
)
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,"
    "ReqMem,ReqTRES,AllocTRES",
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
}
_UNITS = "KMGT"


class Listing:
    def __init__(self, options: dict[str, str]) -> None:
        stock = next(text for name, text in _FORMATS.items() if not name or name in options)
        names = re.split(r"[,\s]+", options.get("format", stock))
        self.fields = [field for name in filter(None, names) for field in _fields_named(name)]
        self._parsable = bool(options.keys() & {"parsable", "parsable2"})
        self._gap = options.get("delimiter", "|") if self._parsable else " "
        self._end = "\n" if "parsable2" in options else self._gap + "\n"
        self._unit = options.get("units", "").upper()[:1]
        self._in_bytes = "noconvert" in options
        if self._unit not in _UNITS:
            raise SlurmError(f"Invalid unit type: {options['units']}", cure="write K, M, G or T")

    def heading(self) -> str:
        cells = [
            field.name if self._parsable else field.name[: abs(field.width)]
            for field in self.fields
        ]
        rule = ["-" * abs(field.width) for field in self.fields]
        return self._line(cells) + ("" if self._parsable else self._line(rule))

    def lines(self, entry: Entry, steps: set[str] | None) -> Iterator[str]:
        """`steps` are those to show; None for all."""
        yield self._line(self._cell(field, field.of_job(entry)) for field in self.fields)
        for row in steps_of(entry) if steps is None or steps else ():
            if steps is None or row.label in steps:
                yield self._line(self._cell(field, field.of_step(row)) for field in self.fields)

    def _cell(self, field: Field, value: object) -> str:
        text = str(value)
        if field.name not in ("MaxRSS", "ReqMem") or text[-1:] not in tuple(_UNITS):
            return text
        size = int(text[:-1]) << 10 * (1 + _UNITS.index(text[-1]))
        if self._unit:
            amount = size / 1024 ** (1 + _UNITS.index(self._unit))
            return f"{amount:.{0 if amount.is_integer() else 2}f}{self._unit}"
        if self._in_bytes:
            return str(size) if field.name == "MaxRSS" else f"{size >> 20}M"
        return text

    def _line(self, cells: Iterable[str]) -> str:
        if not self._parsable:
            cells = map(_fitted, cells, (field.width for field in self.fields))
        return self._gap.join(cells) + self._end


def _fitted(cell: str, width: int) -> str:
    cut = cell if len(cell) <= abs(width) else cell[: abs(width) - 1] + "+"
    return cut.ljust(-width) if width < 0 else cut.rjust(width)


def _fields_named(text: str) -> list[Field]:
    """A name may be cut short."""
    name, _, width = text.lower().partition("%")
    found = [field for field in FIELDS if field.name.lower().startswith(name) or name == "all"]
    if not (name and found and re.fullmatch(r"(-?\d{1,9})?", width, re.ASCII)):
        raise SlurmError(f'Invalid field requested: "{text}"', cure="`sacct -e` lists the fields")
    if name != "all":
        found = [field for field in found if field.name.lower() == name] or found[:1]
    places = max(-WIDEST, min(int(width or 0), WIDEST))
    return [field._replace(width=places or field.width) for field in found]


async def sacct(call: Call) -> int:
    options, operands = query_options(call, "[OPTIONS]", _OPTIONS, {"SACCT_FORMAT": "format"})
    if operands:
        raise SlurmError("Unknown arguments:", f" {operands[0]}", cure="name jobs with -j ID,ID")
    if "helpformat" in options:
        call.out("".join(f"{name}\n" for name in sorted(field.name for field in FIELDS)))
        return 0
    listing, states = Listing(options), states_named(options.get("state", ""))
    if not options.keys() & {"user", "allusers", "jobs"} and call.user.uid:
        options["me"] = ""
    filters = Filters(call, options)
    since = _moment(call, options.get("starttime", "" if "jobs" in options else "today"))
    until = _moment(call, options.get("endtime", ""))
    steps: dict[int, set[str]] = {}
    if "jobs" in options:
        targets = selection.targets(call, options["jobs"], "Bad job/step specified: {}")
        for job, _, step in filter(None, targets):
            steps.setdefault(job.id, set()).add(step)
        chosen = selection.by_job(targets)
    else:
        chosen = await _jobs_since(call, filters, since)

    def lines(job: Job, tasks: TaskSet | None) -> Iterator[str]:
        named = steps.get(job.id, {""})
        shown = set() if "allocations" in options else None if "" in named else named
        ended = ended_entries(call, job, tasks, reruns="duplicates" in options)
        for entry in sorted(
            chain(ended, live_entries(call, job, tasks)),
            key=lambda it: (it.task is None, it.tasks.first),
        ):
            if entry.attempt:
                entry.usage = used.get(entry.attempt.id)
            in_time = not entry.record or entry.record.ended >= since
            state = entry.state_in_full.partition(" ")[0]
            if in_time and (not states or state in states) and filters.admit(entry):
                yield from listing.lines(entry, shown)

    if "noheader" not in options:
        call.out(listing.heading())
    wanted = [
        it for it in chosen if filters.admit_job(it[0]) and not 0 < until < int(it[0].submitted)
    ]
    measures = any(field.name in MEASURED for field in listing.fields)
    used = await call.usage(job for job, _ in wanted) if measures else {}
    await pacing.write(call, (line for each in wanted for line in lines(*each)), pacing.PARAGRAPHS)
    await call.logs_written()
    return 0


async def _jobs_since(call: Call, filters: Filters, since: float) -> Chosen:
    jobs = {job.id: job for job in filters.live_jobs(call)}
    async for some in pacing.slices(call, filters.ended_jobs(call, since), pacing.LINES):
        jobs |= {job.id: job for job in some if filters.admit_job(job)}
    return [(jobs[number], None) for number in sorted(jobs)]


def _moment(call: Call, text: str) -> float:
    try:
        return values.moment(text, call.state.now, past=True) if items(text) else 0
    except ValueError as error:
        raise SlurmError(f"Invalid time specification: {text}", cure=str(error)) from None
