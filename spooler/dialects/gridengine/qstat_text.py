"""qstat's listings as tables."""

from collections.abc import Iterable, Iterator
from itertools import chain

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call
from spooler.dialects.columns import Column, Table
from spooler.dialects.gridengine import details, readings
from spooler.dialects.gridengine.instances import Instance
from spooler.dialects.gridengine.job_rows import DEPARTMENT, Listing, Row
from spooler.dialects.gridengine.qstat_view import View

# One with no source is for what we do not have, such as tickets.
_COLUMNS = (
    Column("job-ID  ", "%7d ", "job.id"),
    Column("prior   ", "%7.5f ", "priority"),
    Column("nurg    ", "0.00000 ", needs="-urg -pri"),
    Column("npprior ", "%7.5f ", "user_priority", needs="-pri"),
    Column("ntckts  ", "0.00000 ", needs="-ext -pri"),
    Column("urg      rrcontr  wtcontr  dlcontr  ", f"{0:8} " * 4, needs="-urg"),
    Column(" ppri ", "%5d ", "job.spec.priority", needs="-pri"),
    Column("name       ", "%-10.10s ", "job.spec.name"),
    Column("user         ", "%-12.12s ", "job.owner.name"),
    Column("project          department ", f"%-16.16s {DEPARTMENT:.10} ", "project", "-ext"),
    Column("state ", "%-5s ", "state"),
    Column("submit/start at     ", "%s ", "time", unless="-ext"),
    Column(" deadline           ", " " * 20, needs="-urg"),
    Column("cpu        mem     io      ", "%-26s ", "usage", needs="-ext"),
    Column("tckts ovrts otckt ftckt stckt share ", f"{0:5} " * 5 + "0.00  ", needs="-ext"),
    Column("queue                          ", "%-30.30s ", "queue", unless="-f"),
    Column("slots ", "%5d ", "slots", unless="roles"),
    Column("master ", "%-6s ", "role", needs="roles"),
)
_TASK_HEADINGS = "task-ID state cpu        mem     io      stat failed "
_QUEUE_HEADING = "queuename                      qtype resv/used/tot. load_avg arch          states"
_PENDING = " - PENDING JOBS" * 5
_FINISHED = " --  FINISHED JOBS" + "  -  FINISHED JOBS" * 3 + "  --  "
_NO_TASK = " " * 7
_BEFORE_THE_QUEUE = ("queue ", "master ")


class JobTable:
    def __init__(self, call: Call, view: View) -> None:
        self._call, self._view = call, view
        features = {*view.given, *["-f"] * view.full, *["roles"] * view.by_slot}
        self._table = Table(_COLUMNS, features)
        self.heading = f"{self._table.heading}ja-task-ID {_TASK_HEADINGS * ('-t' in view)}"
        headings = [column.heading for column in self._table.columns]
        self._job_width = sum(
            len(each) for each in headings if not each.startswith(_BEFORE_THE_QUEUE)
        )

    def lines(self, rows: Iterable[Row]) -> Iterator[str]:
        line_of, requests = self._table.line_of, "-r" in self._view
        last = None
        for row in rows:
            line = f"{line_of(row)}{row.task_list or _NO_TASK}\n"
            if (
                row.role == "SLAVE"
                and last
                and (last.attempt, last.queue) == (row.attempt, row.queue)
            ):
                queue = "" if self._view.full else f"{row.queue:30.30} "
                line = f"{'':{self._job_width}}{queue}SLAVE  {row.task_list or _NO_TASK}\n"
            elif requests:
                line += "".join(self._requests(row))
            yield line
            last = row

    def _requests(self, row: Row) -> Iterator[str]:
        job, grant = row.job, row.attempt and row.attempt.grant
        request = details.request_of(self._call, job)
        hard = [f"{name}={value} (0.000000)" for name, value in request.hard_resources]
        soft = [f"{name}={value}" for name, value in request.soft_resources]
        fields: dict[str, Iterable[object]] = {
            "Full jobname": [job.spec.name],
            "Master Queue": [f"{row.attempt.grant.queue}@{row.attempt.host}"]
            if row.attempt
            else [],
            "Requested PE": [f"{request.environment} {details.slot_range(request)}"]
            * bool(request.environment),
            "Granted PE": [f"{grant.environment} {grant.slots}"]
            if grant and grant.environment
            else [],
            "Hard Resources": hard or [""],
            "Soft Resources": soft or [""],
            "Hard requested queues": request.hard_queues,
            "Soft requested queues": request.soft_queues,
            "Predecessor Jobs (request)": request.hold_jid,
            "Predecessor Jobs": details.predecessors(job, each_task=False),
            "Predecessor Array Jobs (request)": request.hold_jid_ad,
            "Predecessor Array Jobs": details.predecessors(job, each_task=True),
            "Binding": [] if "-ncb" in self._view else ["NONE"],
        }
        for name, values in fields.items():
            between = "\n" + " " * 25 if name.endswith("Resources") else ", "
            if texts := [printable(str(value)) for value in values]:
                yield f"       {f'{name}:':17} {between.join(texts)}\n"


def lines(call: Call, view: View, listing: Listing) -> Iterator[str]:
    table = JobTable(call, view)
    if view.full:
        return _by_queue(call, table, view, listing)
    rule = "-" * (len(table.heading) - 1 + 5 * ("-pri" in view))
    rows = chain(listing.running, listing.waiting, listing.ended)
    return _under(f"{table.heading}\n{rule}\n", table.lines(rows))


def _by_queue(call: Call, table: JobTable, view: View, listing: Listing) -> Iterator[str]:
    rule = "-" * (189 if "-ext" in view else 81)
    if listing.queues:
        yield f"{_QUEUE_HEADING}\n"
    for instance, rows in listing.queues:
        yield f"{rule}\n{_queue_line(instance)}\n"
        for reason in instance.explained("".join(view.items("-explain"))):
            yield f"\t{printable(reason)}\n"
        if "-F" in view:
            yield from (
                f"\t{each}\n" for each in readings.of_queue(call, instance, view.items("-F"))
            )
        yield from table.lines(rows)
    yield from _under(f"{rule}\n", table.lines(listing.running))
    fence = "#" * (186 if "-ext" in view else 76)
    for title, others in ((_PENDING, listing.waiting), (_FINISHED, listing.ended)):
        yield from _under(f"\n{fence}\n{title}\n{fence}\n", table.lines(others))


def _queue_line(instance: Instance) -> str:
    load = "-NA-" if instance.load is None else f"{instance.load:.2f}"
    return (
        f"{instance.name:30.30} {instance.qtype:5} {instance.occupancy:14} {load:8} "
        f"{instance.arch or '-NA-':13} {instance.states}"
    )


def _under(heading: str, texts: Iterator[str]) -> Iterator[str]:
    """The heading comes only if something follows it."""
    first = next(texts, None)
    return iter(()) if first is None else chain((heading, first), texts)
