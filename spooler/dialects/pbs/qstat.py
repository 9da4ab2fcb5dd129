"""qstat: lists jobs of every dialect, or the queues."""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.columns import Table, titled
from spooler.dialects.durations import format_duration
from spooler.dialects.pacing import PARAGRAPHS, write
from spooler.dialects.pbs import attributes, queues
from spooler.dialects.pbs.entries import JobEntry, entry_of, task_entries
from spooler.dialects.pbs.ids import UNKNOWN_JOB, parse_id, say_unknown
from spooler.dialects.pbs.words import options_of
from spooler.model.job import Job
from spooler.model.refusal import Refusal

LETTERS = "1aBEfF:HiJnqQrstu:wx"
FINISHED_SHOWN = 1000
KEEP_COMPLETED = 300  # Seconds for which Torque's listings show a job that has ended.
_WIDE_FLAGS = frozenset("aiHnrsu")
_WANTED = {"i": "QHW", "r": "RS", "H": "CFX"}

_PLAIN = Table(
    (
        *(titled("Job ID", "%-25s"), titled("Name", "%-16s"), titled("User", "%-15s")),
        *(titled("Time Use", "%8s"), titled("S", "%1s"), titled("Queue", "%s")),
    ),
    gap=" ",
)
_WIDE = Table(
    (
        *(titled("Job ID", "%-23s"), titled("Username", "%-11s"), titled("Queue", "%-8s")),
        *(titled("Jobname", "%-16s"), titled("SessID", "%6s"), titled("NDS", "%5s")),
        *(titled("TSK", "%6s"), titled("Memory", "%9s"), titled("Time", "%9s")),
        *(titled("S", "%1s"), titled("Time", "%9s")),
    ),
    gap=" ",
)
_PLAIN_HEAD = f"{_PLAIN.heading}\n{_PLAIN.rule}\n"
_WIDE_TOP = _WIDE.line(*[""] * 7, "Req'd", "Req'd", "", "Elap")
_WIDE_HEAD = f"{_WIDE_TOP}\n{_WIDE.heading}\n{_WIDE.rule}\n"


async def qstat(call: Call) -> int:
    options, operands = options_of(call.arguments, LETTERS)
    flags = {option.name for option in options}
    if flags & set("BqQ"):
        _summarize(call, operands, flags)
        return 0
    forms = {option.value.lower() for option in options if option.name == "F"}
    if forms and (forms != {"json"} or "f" not in flags):
        raise Refusal("-F takes only json, and goes with -f; write `qstat -f -F json`")
    users = {u.partition("@")[0] for o in options if o.name == "u" for u in o.value.split(",")}
    unknown: list[str] = []
    entries: Iterable[JobEntry] = _entries(call, operands, flags, unknown)
    entries = (entry for entry in entries if not users or entry.job.owner.name in users)
    if "J" in flags:
        entries = (entry for entry in entries if entry.job.spec.array)
    if states := "".join(_WANTED.get(flag, "") for flag in flags):
        entries = (entry for entry in entries if entry.state in states)
    if flags & set("fx") or not flags & _WIDE_FLAGS:
        used = await call.usage(_running_jobs(call, operands, users))
        entries = (e._replace(measured=used.get(e.attempt.id)) if e.attempt else e for e in entries)
    await write(call, _texts(call, entries, flags), PARAGRAPHS)
    for text in unknown:
        say_unknown(call, text)
        if not _shows_ended(call, flags) and call.history.job(parse_id(text).job):
            call.hint("that job has ended; `qstat -x` shows it")
    return UNKNOWN_JOB if unknown else 0


def _running_jobs(call: Call, operands: list[str], users: set[str]) -> Iterator[Job]:
    numbers = set(call.state.running)
    if operands and all(each[:1].isdigit() for each in operands):
        numbers &= {parse_id(each).job for each in operands}
    jobs = (call.state.jobs[number] for number in numbers)
    return (job for job in jobs if not users or job.owner.name in users)


def _summarize(call: Call, operands: list[str], flags: set[str]) -> None:
    if flags == {"q"}:
        queues.show_limits(call, operands)
    elif flags - set("f1w") == {"Q"}:
        queues.show_queues(call, operands, "f" in flags)
    elif flags - set("f1w") == {"B"}:
        queues.show_server(call, "f" in flags)
    else:
        raise Refusal("-q stands alone, and -Q and -B go only with -f; leave the rest out")


def _shows_ended(call: Call, flags: set[str]) -> bool:
    return call.state.site.pbs.torque or bool(flags & set("xH"))


def _entries(
    call: Call, operands: list[str], flags: set[str], unknown: list[str]
) -> Iterator[JobEntry]:
    ended = _shows_ended(call, flags)
    destinations = [each for each in operands if not each[:1].isdigit()]
    if destinations or not operands:
        wanted = queues.named_queues(call, destinations)
        histories = call.history.jobs(None, FINISHED_SHOWN) if ended else iter(())
        if call.state.site.pbs.torque and "H" not in flags:
            histories = takewhile(
                lambda job: job.ended > call.state.now - KEEP_COMPLETED, histories
            )
        for job in sorted((*histories, *call.state.jobs.values()), key=lambda job: job.id):
            whole = entry_of(call, job)
            if (ended or not job.ended) and (not destinations or whole.queue in wanted):
                yield from _of_job(call, whole, flags)
    for text in (each for each in operands if each not in destinations):
        named = parse_id(text)
        found = call.state.jobs.get(named.job) or (call.history.job(named.job) if ended else None)
        entries: Iterator[JobEntry] = iter(())
        if found and named.tasks is None:
            entries = _of_job(call, entry_of(call, found), flags)
        elif found and found.spec.array:
            entries = task_entries(
                call, entry_of(call, found), named.among(found.spec.array), ended
            )
        if first := next(entries, None):
            yield from chain([first], entries)
        else:
            unknown.append(text)


def _of_job(call: Call, whole: JobEntry, flags: set[str]) -> Iterator[JobEntry]:
    tasks = whole.job.spec.array if "t" in flags else None
    if not (tasks and call.state.site.pbs.torque):
        yield whole
    if tasks:
        yield from task_entries(call, whole, tasks, _shows_ended(call, flags))


def _texts(call: Call, entries: Iterable[JobEntry], flags: set[str]) -> Iterator[str]:
    if "F" in flags:
        return attributes.as_json(call, entries)
    if "x" in flags and call.state.site.pbs.torque:
        return attributes.as_xml(call, entries)
    return attributes.as_text(call, entries) if "f" in flags else _table(call, entries, flags)


def _table(call: Call, entries: Iterable[JobEntry], flags: set[str]) -> Iterator[str]:
    wide = bool(flags & _WIDE_FLAGS)
    for count, entry in enumerate(entries):
        if count == 0:
            yield f"\n{call.state.site.pbs_server}:\n{_WIDE_HEAD}" if wide else _PLAIN_HEAD
        name = "_".join(entry.job.spec.name.split())[: None if "w" in flags else 16]
        if wide:
            yield _wide_row(call, entry, name) + "".join(_remarks(call, entry, flags)) + "\n"
        else:
            unknown = "--" if entry.attempt else "0"
            used = format_duration(entry.usage.cpu_seconds) if entry.usage else unknown
            cells = entry.id, name, entry.job.owner.name, used, entry.state, entry.queue
            yield _PLAIN.line(*cells) + "\n"


def _wide_row(call: Call, entry: JobEntry, name: str) -> str:
    needs, run = entry.job.spec.needs, entry.attempt or entry.record
    nodes = needs.whole_nodes or (needs.min_slots // needs.per_node if needs.per_node else 1)
    end = entry.record.ended if entry.record else call.state.now
    return _WIDE.line(
        *(entry.id, entry.job.owner.name, entry.queue, name, "--"),
        len(run.grant.shares) if run and run.grant else nodes,
        needs.min_slots,
        f"{needs.memory * needs.min_slots >> 20}mb" if needs.memory else "--",
        format_duration(needs.run_time) if needs.run_time else "--",
        entry.state,
        format_duration(end - run.started) if run and run.started else "--",
    )


def _remarks(call: Call, entry: JobEntry, flags: set[str]) -> Iterator[str]:
    gap = "   " if "1" in flags else "\n   "
    if "n" in flags:
        yield gap + (entry.hosts or "--")
    if "s" in flags:
        yield gap + printable(attributes.comment(call, entry) or "--")
