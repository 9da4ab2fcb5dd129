"""qstat: lists jobs of every dialect, or the queues."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from spooler.dialects.call import Call
from spooler.dialects.pacing import PARAGRAPHS, write
from spooler.dialects.pbs.attributes import clock, describe
from spooler.dialects.pbs.entries import Entry, entry_of, task_entries
from spooler.dialects.pbs.ids import UNKNOWN_JOB, parse_id, say_unknown
from spooler.dialects.pbs.resources import STOCK_QUEUES
from spooler.dialects.pbs.words import options_of
from spooler.model.job import Job
from spooler.model.refusal import Refusal

LETTERS = "1afHiJnQrtu:wx"
FINISHED_SHOWN = 1000
_WANTED = {"i": "QHW", "r": "RS", "H": "FX"}

_PLAIN = "{:25} {:16} {:15} {:>8} {:1} {}\n"
_PLAIN_HEAD = _PLAIN.format("Job ID", "Name", "User", "Time Use", "S", "Queue") + _PLAIN.format(
    *("-" * width for width in (25, 16, 15, 8, 1, 5))
)
_WIDE = "{:23} {:11} {:8} {:16} {:>6} {:>5} {:>6} {:>9} {:>9} {:1} {:>9}"
_WIDE_HEAD = (
    ("", "", "", "", "", "", "", "Req'd", "Req'd", "", "Elap"),
    (
        "Job ID",
        "Username",
        "Queue",
        "Jobname",
        "SessID",
        "NDS",
        "TSK",
        "Memory",
        "Time",
        "S",
        "Time",
    ),
    tuple("-" * width for width in (23, 11, 8, 16, 6, 5, 6, 9, 9, 1, 9)),
)
_QUEUE = "{:16} {:>5} {:>5} {:>3} {:>3} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {}\n"
_FULL_QUEUE = """\
Queue: {}
    queue_type = Execution
    total_jobs = {}
    state_count = Queued:{} Running:{} Held:{} Waiting:{} Transit:{} Exiting:{}
    enabled = True
    started = True

"""
_QUEUE_HEAD = (
    "Queue",
    "Max",
    "Tot",
    "Ena",
    "Str",
    "Que",
    "Run",
    "Hld",
    "Wat",
    "Trn",
    "Ext",
    "Type",
)


async def qstat(call: Call) -> int:
    options, operands = options_of(call.arguments, LETTERS)
    flags = {option.letter for option in options}
    if "Q" in flags:
        if flags - set("Qf"):
            raise Refusal("-Q takes no other option than -f; leave the rest out")
        return _queues(call, operands, "f" in flags)
    users = {u.partition("@")[0] for o in options if o.letter == "u" for u in o.value.split(",")}
    unknown: list[str] = []
    entries: Iterable[Entry] = _entries(call, operands, flags, unknown)
    entries = (entry for entry in entries if not users or entry.job.owner.name in users)
    if "J" in flags:
        entries = (entry for entry in entries if entry.job.spec.array)
    if states := "".join(_WANTED.get(flag, "") for flag in flags):
        entries = (entry for entry in entries if entry.state in states)
    await write(call, _texts(call, entries, flags), PARAGRAPHS)
    for text in unknown:
        say_unknown(call, text)
        if not flags & set("xH") and call.history.job(parse_id(text).job):
            call.hint("that job has ended; `qstat -x` shows it")
    return UNKNOWN_JOB if unknown else 0


def _entries(
    call: Call, operands: list[str], flags: set[str], unknown: list[str]
) -> Iterator[Entry]:
    ended, queues = bool(flags & set("xH")), {each for each in operands if not each[:1].isdigit()}
    for name in queues - set(_queue_names(call)):
        raise Refusal(f'Unknown queue "{name}"; `qstat -Q` lists the queues')
    if queues or not operands:
        past = call.history.jobs(None, FINISHED_SHOWN) if ended else []
        for job in sorted((*past, *call.state.jobs.values()), key=lambda job: job.id):
            if (ended or not job.ended) and (not queues or entry_of(call, job).queue in queues):
                yield from _of_job(call, job, "t" in flags, ended)
    for text in (each for each in operands if each not in queues):
        named = parse_id(text)
        found = call.state.jobs.get(named.job) or (call.history.job(named.job) if ended else None)
        entries: Iterator[Entry] = iter(())
        if found and named.tasks is None:
            entries = _of_job(call, found, "t" in flags, ended)
        elif found and found.spec.array:
            entries = task_entries(
                call, entry_of(call, found), named.among(found.spec.array), ended
            )
        if first := next(entries, None):
            yield from chain([first], entries)
        else:
            unknown.append(text)


def _of_job(call: Call, job: Job, each_task: bool, ended: bool) -> Iterator[Entry]:
    whole = entry_of(call, job)
    yield whole
    if each_task and job.spec.array:
        yield from task_entries(call, whole, job.spec.array, ended)


def _texts(call: Call, entries: Iterable[Entry], flags: set[str]) -> Iterator[str]:
    wide = bool(flags & set("aiHnru"))
    for count, entry in enumerate(entries):
        if "f" in flags:
            yield describe(call, entry)
            continue
        if count == 0:
            head = "".join(_WIDE.format(*line).rstrip() + "\n" for line in _WIDE_HEAD)
            yield f"\n{call.state.site.master}:\n{head}" if wide else _PLAIN_HEAD
        name = "_".join(entry.job.spec.name.split())[: None if "w" in flags else 16]
        if wide:
            yield _wide_row(call, entry, name) + _hosts(entry, flags) + "\n"
        else:
            used = clock(entry.cpu_seconds) if entry.attempt or entry.record else 0
            yield _PLAIN.format(
                entry.id, name, entry.job.owner.name, used, entry.state, entry.queue
            )


def _wide_row(call: Call, entry: Entry, name: str) -> str:
    needs, run = entry.job.spec.needs, entry.attempt or entry.record
    nodes = needs.whole_nodes or (needs.min_slots // needs.per_node if needs.per_node else 1)
    end = entry.record.ended if entry.record else call.state.now
    return _WIDE.format(
        *(entry.id, entry.job.owner.name, entry.queue, name, "--"),
        len(run.grant.shares) if run and run.grant else nodes,
        needs.min_slots,
        f"{needs.memory * needs.min_slots >> 20}mb" if needs.memory else "--",
        clock(needs.run_time) if needs.run_time else "--",
        entry.state,
        clock(end - run.started) if run and run.started else "--",
    )


def _hosts(entry: Entry, flags: set[str]) -> str:
    if "n" not in flags:
        return ""
    shares = entry.attempt.grant.shares if entry.attempt else ()
    hosts = "+".join(f"{share.node}/{slot}" for share in shares for slot in share.slots) or "--"
    return f"   {hosts}" if "1" in flags else f"\n   {hosts}"


def _queue_names(call: Call) -> list[str]:
    queues = call.state.site.queues.values()
    return list(dict.fromkeys((*STOCK_QUEUES, *(n for q in queues for n in (q.name, *q.aliases)))))


def _queues(call: Call, asked: list[str], full: bool) -> int:
    for name in set(asked) - set(_queue_names(call)):
        raise Refusal(f'Unknown queue "{name}"; `qstat -Q` lists the queues')
    entries = [entry_of(call, job) for job in call.state.jobs.values()]
    if not full:
        call.out(_QUEUE.format(*_QUEUE_HEAD))
        call.out(_QUEUE.format(*("-" * width for width in (16, 5, 5, 3, 3, 5, 5, 5, 5, 5, 5, 4))))
    for name in asked or _queue_names(call):
        states = Counter(entry.state for entry in entries if entry.queue == name)
        counts = (states["Q"], states["R"] + states["S"], states["H"], states["W"], 0, 0)
        if full:
            call.out(_FULL_QUEUE.format(name, states.total(), *counts))
        else:
            call.out(_QUEUE.format(name, 0, states.total(), "yes", "yes", *counts, "Exec"))
    return 0
