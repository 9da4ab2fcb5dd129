"""qacct: the records of ended work, and their sums."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from nodeagent.protocol.text import printable
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.columns import fitted
from spooler.dialects.gridengine import values
from spooler.dialects.gridengine.errors import UsageError
from spooler.dialects.gridengine.flags import failure, misuse, parse, with_help
from spooler.dialects.gridengine.job_rows import DEPARTMENT
from spooler.dialects.gridengine.qacct_record import record_text
from spooler.dialects.options import Option, by_name
from spooler.model.attempt import Failure, Record
from spooler.model.history import Heading, Search, Totals

FLAGS = by_name(
    Option("-A", "account", "only work of this account"),
    Option("-b", "time", "only work that started after [[CC]YY]MMDDhhmm[.SS]"),
    Option("-d", "days", "only work that started in the last days"),
    Option("-D", "[department]", "sum by department"),
    Option("-e", "time", "only work that started before [[CC]YY]MMDDhhmm[.SS]"),
    Option("-g", "[group]", "sum by group, or only this one"),
    Option("-h", "[host]", "sum by host, or only this one"),
    Option("-j", "[id|name|pattern]", "the records of these jobs, or of all"),
    Option("-o", "[owner]", "sum by owner, or only this one"),
    Option("-P", "[project]", "sum by project, or only this one"),
    Option("-pe", "[pe]", "sum by parallel environment, or only this one"),
    Option("-q", "[queue]", "sum by queue, or only this one"),
    Option("-slots", "[slots]", "sum by number of slots, or only this one"),
    Option("-t", "first[-last[:step]]", "with -j, only these tasks"),
    Option("-u", "[owner]", "the same as -o"),
)
MOST_CANCELLED = 1000  # More tasks than this, cancelled together, are one record with a range.
_PAGE = 500
_SUMS = (
    "    WALLCLOCK         UTIME         STIME           CPU             MEMORY                 IO"
    "                IOW"
)


class _Grouping(NamedTuple):
    title: str
    heading: Heading | None  # None where all work has the same value.
    unset: str = "NONE"


_GROUPINGS = {
    "-h": _Grouping("HOST", "host"),
    "-q": _Grouping("CLUSTER QUEUE", "queue"),
    "-g": _Grouping("GROUP", "group"),
    "-o": _Grouping("OWNER", "owner"),
    "-P": _Grouping("PROJECT", "project"),
    "-D": _Grouping("DEPARTMENT", None, DEPARTMENT),
    "-pe": _Grouping("PE", "environment"),
    "-slots": _Grouping("SLOTS", "slots", "0"),
    "-A": _Grouping("ACCOUNT", "account", "sge"),
}


class _Question(NamedTuple):
    patterns: dict[_Grouping, str]  # In the order of the columns.
    search: Search
    job: str | None  # Empty for all jobs; None for sums alone.
    tasks: tuple[int, int, int] | None

    def cells(self, facts: dict[Heading, str | int]) -> list[str] | None:
        """Work's value in each column, or None if it was not asked for."""
        cells = [
            str((each.heading and facts[each.heading]) or each.unset) for each in self.patterns
        ]
        return cells if all(map(fnmatchcase, cells, self.patterns.values())) else None


@with_help(FLAGS)
async def qacct(call: Call) -> int:
    question = _question(call)
    found = question.job is not None and await _show_records(call, question)
    if not question.job:
        headings = tuple(each.heading for each in question.patterns if each.heading)
        totals = await call.history.totals(question.search, headings)
        call.out("".join(_sums(question, headings, totals)))
    elif not found and question.tasks:
        first, last, step = question.tasks
        raise failure(f"error: Job-array tasks {question.job}.{first}-{last}:{step} not found")
    elif not found:
        live = _is_number(question.job) and int(question.job) in call.state.jobs
        raise failure(
            f"error: job {'id' if _is_number(question.job) else 'name'} {question.job} not found",
            f"it has not ended; see `qstat -j {question.job}`" if live else "",
        )
    return 0


def _question(call: Call) -> _Question:
    given = {
        "-o" if flag == "-u" else flag: printable("".join(arguments))
        for flag, arguments in parse("qacct", FLAGS, call.arguments)
    }
    if "-t" in given and not given.get("-j"):
        raise misuse("qacct", FLAGS, "error: -t option requires -j option with an argument")
    for flag, text in (("-d", given.get("-d", "0")), ("-slots", given.get("-slots") or "0")):
        if not _is_number(text):
            raise misuse("qacct", FLAGS, f'error: {flag} takes a number, not "{text}"')
    if given.get("-q"):
        given["-q"], _, host = given["-q"].partition("@")
        given["-h"] = host or given.get("-h", "")
    try:
        after, before = (values.date_time(given[f]) if f in given else None for f in ("-b", "-e"))
        tasks = values.task_range(given["-t"]) if "-t" in given else None
    except UsageError:
        text = "error: -b and -e take [[CC]YY]MMDDhhmm[.SS], and -t takes FIRST[-LAST[:STEP]]"
        raise misuse("qacct", FLAGS, text) from None
    if "-d" in given:
        span = int(given["-d"]) * 86_400
        if after is None:
            after = (before or call.state.now) - span
        elif before is None:
            before = after + span
    job = given.get("-j")
    patterns = {column: given[flag] or "*" for flag, column in _GROUPINGS.items() if flag in given}
    name = job if job and not _is_number(job) else None
    equal: dict[Heading, str | int] = {
        column.heading: pattern
        for column, pattern in patterns.items()
        if column.heading and pattern != column.unset and set(pattern).isdisjoint("*?[")
    }
    return _Question(patterns, Search(name, equal, after, before), job, tasks)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,18}", text))


async def _show_records(call: Call, question: _Question) -> bool:
    found = False
    async for page in _pages(call, question):
        texts = (text for record in page for text in _texts(record, question))
        async for part in pacing.slices(call, texts, pacing.PARAGRAPHS):
            call.out("".join(part))
            found = True
        starved = (record for record in page if record.failure is Failure.MEMORY)
        if question.job and (last := [r for r in starved if any(_texts(r, question))][-1:]):
            call.hint(f"job {last[0].job}: {last[0].detail}")
    return found


async def _pages(call: Call, question: _Question) -> AsyncIterator[list[Record]]:
    position = 0
    while True:
        if question.job and _is_number(question.job):
            page = call.history.records(int(question.job), position, _PAGE)
        else:
            page = await call.history.search(question.search, position, _PAGE)
        yield [record for _, record in page]
        if len(page) < _PAGE:
            return
        position = page[-1][0]
        await call.flush()


def _texts(record: Record, question: _Question) -> Iterator[str]:
    grant, started, search = record.grant, record.started or record.ended, question.search
    facts: dict[Heading, str | int] = {
        "host": grant.shares[0].node if grant and grant.shares else "",
        "queue": grant.queue if grant else "",
        "environment": grant.environment if grant else "",
        "slots": grant.slots if grant else 0,
        "group": record.group,
        "owner": record.owner,
        "project": record.project,
        "account": record.account,
    }
    in_time = (search.started_after or 0) <= started <= (search.started_before or started)
    if not in_time or question.cells(facts) is None:
        return
    tasks = record.tasks.select(*question.tasks) if question.tasks else record.tasks
    for task in [tasks] if len(tasks) > MOST_CANCELLED else tasks:
        yield record_text(record, str(task))


def _sums(question: _Question, by: Sequence[Heading], totals: list[Totals]) -> Iterator[str]:
    rows = [
        (cells, each)
        for each in totals
        if (cells := question.cells(dict(zip(by, each.key, strict=True)))) is not None
    ]
    titles = [column.title for column in question.patterns]
    right = [at for at, title in enumerate(titles) if title == "SLOTS"]
    padded = fitted([titles, *(cells for cells, _ in rows)], right)
    leads = ("".join(f"{cell} " for cell in cells) for cells in padded)
    heading = next(leads) + _SUMS
    yield "Total System Usage\n" * (not titles) + f"{heading}\n{'=' * len(heading)}\n"
    for lead, (_, each) in zip(leads, rows, strict=True):
        cpu = each.user_seconds + each.system_seconds
        yield (
            f"{lead}{each.wall_seconds:13.0f} {each.user_seconds:13.3f} "
            f"{each.system_seconds:13.3f} {cpu:13.3f} {each.byte_seconds / 2**30:18.3f} "
            f"{0:18.3f} {0:18.3f}\n"
        )
