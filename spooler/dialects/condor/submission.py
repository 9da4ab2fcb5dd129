"""From the text of a submit file to a job: a cluster is one job, and its procs are the tasks."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, cast

from nodeagent.protocol.text import printable, with_look_alike
from spooler.dialects.condor import attributes, transfer
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.demand import Demand, demand_of
from spooler.dialects.condor.description import CLUSTER_MACROS, Description, ProcGroup, encode
from spooler.dialects.condor.files import Files, OwnFiles
from spooler.dialects.condor.keywords import KNOWN, REFUSED
from spooler.dialects.condor.proc import BadCommand, Proc
from spooler.dialects.condor.submit_file import TRUTHS, SubmitFileReader
from spooler.model.job import JobSpec, MailWhen, Payload, Placement
from spooler.model.job_rules import ArrayPart
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.task_set import NO_TASKS, TaskSet
from spooler.schedule.ads import names_in

MAX_PARTS = 1000
CHECKED = 200  # Procs of each statement. A fault in a later one holds it when its turn comes.
_MAIL = {
    "never": (),
    "always": (MailWhen.END, MailWhen.ABORT),
    "complete": (MailWhen.END,),
    "error": (MailWhen.ABORT,),
}


class Prepared(NamedTuple):
    spec: JobSpec
    payload: Payload
    warnings: list[str]
    description: Description


class NothingQueued(Refusal):
    pass


def prepare_here(text: bytes, context: Context) -> Prepared:
    """For a process that runs as the submitter. An event loop would cost more than the work."""
    try:
        prepare(text, context, OwnFiles(context.directory)).send(None)
    except StopIteration as end:
        return cast(Prepared, end.value)
    raise AssertionError("nothing in OwnFiles waits")


async def prepare(text: bytes, context: Context, files: Files) -> Prepared:
    reader = SubmitFileReader(context, files)
    description = await reader.read(text)
    if not description.batches:
        raise NothingQueued(f'"{context.source}" has only empty "queue" commands -- no jobs queued')
    try:
        used = await _check(description, files)
        demands = await _demands(description, files)
        first = Proc(description, 0, 0)
        spec, payload = _spec(first, demands, context), _payload(first, context)
    except BadCommand as fault:
        message = f"{reader.places.get(fault.name, context.source)}: {fault}"
        typed = description.batches[-1].macros.get(fault.name, "")
        raise Refusal(with_look_alike(message, typed)) from None
    unused = reader.own_names - KNOWN - used - reader.macros.used - first.macros.used
    defined = description.batches[-1].macros
    typos = [
        f"the line '{name} = {defined[name]}' was unused by condor_submit. Is it a typo?"
        for name in sorted(unused & defined.keys())
    ]
    return Prepared(spec, payload, reader.warnings + typos, description)


async def _check(description: Description, files: Files) -> set[str]:
    """Expands a sample of the procs in full, and gives the names that they use."""
    used: set[str] = set()
    seen: set[str] = set()
    for batch in description.batches:
        for number in {*batch.procs[:CHECKED], batch.procs[-1]}:
            proc = Proc(description, 0, number)
            for name in REFUSED.keys() & batch.macros.keys():
                if TRUTHS.get(proc.text(name).lower() or "false") is not False:
                    raise BadCommand(name, f"it is not supported; {REFUSED[name]}")
            if any("$$(" in proc.text(name) for name in ("log", "dagman_log", "initialdir")):
                raise Refusal(f"{description.source}: log and initialdir cannot use $$(); use $()")
            attributes.everything(proc)
            transfer.check(proc)
            used |= proc.macros.used
            await _check_paths(Proc(description, 0, number), files, seen)
            if number % 50 == 49:
                await files.pause()
    return used


async def _check_paths(proc: Proc, files: Files, seen: set[str]) -> None:
    wanted = [("executable", proc.executable, stat.S_ISREG, "a file")]
    if not proc.flag("transfer_executable", True):
        wanted.clear()
    if proc.spelling("initialdir"):
        wanted.append(("initialdir", proc.directory, stat.S_ISDIR, "a directory"))
    for command, path, is_right, kind in wanted:
        if path not in seen and "$$(" not in path and proc.macros.used.isdisjoint(CLUSTER_MACROS):
            seen.add(path)
            mode = await files.mode(os.fsencode(path))
            if mode is None or not is_right(mode):
                problem = "does not exist" if mode is None else f"is not {kind}"
                raise BadCommand(command, f"{path} {problem}; correct the path")


async def _demands(description: Description, files: Files) -> dict[Demand, TaskSet]:
    runs: defaultdict[Demand, list[tuple[int, int]]] = defaultdict(list)
    for batch in description.batches:
        first = Proc(description, 0, batch.first)
        varying = [name for name in attributes.custom_commands(first) if _varies(first, name)]
        steady = [name for name in attributes.custom_commands(first) if name not in varying]
        constant = attributes.custom(first, steady)
        first = Proc(description, 0, batch.first)
        demand = demand_of(first, constant, varying)
        if len(batch.procs) == 1 or not first.macros.individual:
            runs[demand].append((batch.procs.start, batch.procs.stop))
            continue
        # Procs ask for the same when the commands that were read for the first expand alike.
        read = [name for name in first.macros.used & batch.macros.keys() if _varies(first, name)]
        read = _outermost(read, batch) + ["procid"] * _reads_proc_id(demand)
        known: dict[tuple[str, ...], list[tuple[int, int]]] = {}
        for number in batch.procs:
            proc = Proc(description, 0, number)
            key = tuple(map(proc.text, read))
            if key not in known:
                known[key] = runs[demand_of(proc, constant, varying)]
                _check_parts(len(runs))
            known[key].append((number, number + 1))
            if number % 500 == 499:
                await files.pause()
    _check_parts(len(runs))
    return {demand: TaskSet.of_runs(each) for demand, each in runs.items()}


def _varies(proc: Proc, name: str) -> bool:
    fresh = Proc(proc.description, proc.cluster, proc.number)
    fresh.text(name)
    return fresh.macros.individual


def _outermost(names: list[str], batch: ProcGroup) -> list[str]:
    """The commands among these macros, and any command that is one of the statement's variables."""
    return [
        n for n in (*names, *batch.variables) if n in KNOWN or n.startswith(("my.", "request_"))
    ]


def _reads_proc_id(demand: Demand) -> bool:
    return any(name == "ProcId" for name, _ in demand.needs.attributes)


def _check_parts(count: int) -> None:
    if count > MAX_PARTS:
        raise Refusal(f"a cluster's jobs make at most {MAX_PARTS:,} different requests; round them")


def _spec(first: Proc, demands: dict[Demand, TaskSet], context: Context) -> JobSpec:
    lead, count = next(iter(demands)), first.description.count
    parts: defaultdict[tuple[Needs, int], TaskSet] = defaultdict(TaskSet)
    held = NO_TASKS
    for demand, tasks in demands.items():
        if (demand.job_rules, demand.not_before) != (lead.job_rules, lead.not_before):
            raise Refusal(
                f"{context.source}: its jobs differ in their signals, deferral_time, or on_exit "
                "and periodic commands; submit them from separate files"
            )
        parts[demand.needs, demand.priority] |= tasks
        held |= tasks if demand.held else NO_TASKS
    leads = (Proc(first.description, 0, batch.first) for batch in first.description.batches)
    universes = {proc.universe for proc in leads}
    if any("procid" in names_in(rule) for rule in lead.job_rules.periodic):
        raise Refusal(f"{context.source}: a periodic command cannot read ProcId; test an attribute")
    if "parallel" in universes and len(first.description.batches) > 1:
        raise BadCommand("universe", "a parallel job has one queue statement; branch on $(Node)")
    ordered = sorted(parts.items(), key=lambda item: -item[0][1])
    return JobSpec(
        name=_name(first.description),
        dialect="condor",
        needs=ordered[0][0][0],
        priority=ordered[0][0][1],
        parts=tuple(ArrayPart(tasks, *key) for key, tasks in ordered) if len(parts) > 1 else (),
        array=TaskSet.span(0, count - 1) if count > 1 else None,
        held=held,
        max_running=first.integer("max_materialize") or 0,
        placement=Placement.MASTER if "parallel" in universes else context.placement,
        not_before=lead.not_before,
        rerunnable=True,
        account=printable(first.text("accounting_group").strip('"')),
        mail_on=_MAIL[first.choice("notification", *attributes.NOTIFICATIONS)],
        mail_to=tuple(first.text("notify_user").replace(",", " ").split()),
        job_rules=lead.job_rules,
        staged=any(demand.staged for demand in demands),
        logged=any(demand.logged for demand in demands),
        stays_listed=any(
            name in batch.macros
            for batch in first.description.batches
            for name in ("leave_in_queue", "my.leavejobinqueue")
        ),
    )


def _name(description: Description) -> str:
    """For other dialects' listings. The cluster's number is not yet known, and is left out."""
    proc = Proc(description, 0, 0)
    proc.macros.own = {**proc.macros.own, **dict.fromkeys(CLUSTER_MACROS, "")}
    name = proc.text("batch_name").strip('"').rstrip("+") or os.path.basename(proc.executable)
    return printable(name)[:200]


def _payload(first: Proc, context: Context) -> Payload:
    """It describes the first proc, for other dialects' listings; each gets its own at launch."""
    statements = [Proc(first.description, 0, batch.first) for batch in first.description.batches]
    inherited = {k: v for p in statements for k, v in inherited_by(p, context.environment).items()}
    return Payload(
        argv=tuple(map(os.fsencode, (first.executable, *first.arguments))),
        directory=os.fsencode(first.directory),
        environment=tuple(name + b"=" + value for name, value in inherited.items()),
        umask=context.umask,
        rules=context.rules,
        commands=context.commands,
        request=encode(first.description),
    )


def inherited_by(proc: Proc, environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """getenv is true, false, or patterns of names; one after "!" leaves names out."""
    text = proc.text("getenv") or "false"
    if text.lower() in TRUTHS or text in ("0", "1"):
        return dict(environment) if proc.flag("getenv") else {}
    patterns = [os.fsencode(word).upper() for word in re.split(r"[\s,;]+", text.strip('"')) if word]
    wanted = [pattern for pattern in patterns if not pattern.startswith(b"!")] or [b"*"]
    barred = [pattern[1:] for pattern in patterns if pattern.startswith(b"!")]
    return {
        name: value
        for name, value in environment.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in wanted)
        and not any(fnmatchcase(name.upper(), pattern) for pattern in barred)
    }
