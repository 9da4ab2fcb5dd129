"""qstat: lists jobs and queues."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from operator import attrgetter

from nodeagent.protocol.text import printable
from spooler.core.read_only import ReadOnlyState
from spooler.core.task_states import never_met
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.gridengine import job_rows, qstat_jobs, qstat_text, qstat_xml
from spooler.dialects.gridengine.flags import with_help
from spooler.dialects.gridengine.instances import Instance, could_run
from spooler.dialects.gridengine.job_rows import Listing, Row
from spooler.dialects.gridengine.qstat_view import FLAGS, View, read_view
from spooler.dialects.gridengine.queue_summary import summary_text, summary_xml
from spooler.model.job import Job

MOST_ENDED = 100
MOST_HINTS = 10


@with_help(FLAGS)
async def qstat(call: Call) -> int:
    view = await read_view(call)
    xml = "-xml" in view
    if "-j" in view:
        if names := view.items("-j"):
            return await qstat_jobs.show_jobs(call, names, view.items("-u"), xml)
        return await qstat_jobs.show_reasons(call, xml)
    instances = view.queues.select(call) if view.full or view.queues or "c" in view.groups else []
    if view.queues.names_nothing(call):
        return 1
    if "c" in view.groups:
        call.out((summary_xml if xml else summary_text)(instances, "-ext" in view))
        return 0
    listing, stuck_jobs = await _list(call, view, instances)
    texts = (qstat_xml if xml else qstat_text).lines(call, view, listing)
    await pacing.write(call, texts, pacing.PARAGRAPHS if xml or "-r" in view else pacing.LINES)
    for job in stuck_jobs[:MOST_HINTS]:
        if reason := never_met(call.state, job):
            call.hint(printable(f"job {job.id} can never start: {reason}"))
    if len(stuck_jobs) > MOST_HINTS:
        call.hint(f"nor can {len(stuck_jobs) - MOST_HINTS} more jobs; `qstat -j ID` says why")
    return 0


async def _list(call: Call, view: View, instances: list[Instance]) -> tuple[Listing, list[Job]]:
    """A job's rows are taken at one moment, so one that starts between slices is not missed."""
    state, states = call.state, view.states
    users = [call.user.name if each == "$user" else each for each in view.items("-u")]
    wanted = _owner_test(users or [call.user.name])
    may_run = could_run(call.scheduler, instances) if view.queues.narrows_jobs else None
    running: list[Row] = []
    waiting: list[Row] = []
    async for jobs in pacing.slices(call, state.jobs_owned(wanted), pacing.LINES):
        for job in jobs:
            if job.id in state.running:
                running += job_rows.running_rows(state, job, states)
            if may_run is None or may_run(job):
                waiting += job_rows.waiting_rows(call, job, states)
    if "-ext" in view:
        used = await call.usage({row.job.id: row.job for row in running}.values())
        for row in running:
            row.used = used.get(row.attempt.id) if row.attempt else None
    waiting.sort(key=attrgetter("priority"), reverse=True)
    ended = [
        job_rows.ended_row(job)
        for job in (reversed([*call.history.jobs(None, MOST_ENDED)]) if "z" in states else ())
        if wanted(job.owner.name, job.group)
    ]
    placed = list(_placed(call.state, view, running, instances))
    under: dict[str, list[Row]] = defaultdict(list)
    for row in placed:
        under[row.queue].append(row)
    queues = [(each, under[each.name]) for each in instances if "-ne" not in view or each.used]
    if view.full:
        shown = {each.name for each in instances}
        placed = [row for row in placed if row.queue not in shown]
    pending = job_rows.by_task(waiting) if "d" in view.groups else waiting
    suspects = (state.jobs[job] for job in state.stuck)
    stuck_jobs = [job.id for job in suspects if job.stuck_reason and job.stuck & job.waiting]
    stuck = [
        job for job in _with_dependents(state, stuck_jobs) if wanted(job.owner.name, job.group)
    ]
    return Listing(queues if view.full else [], placed, pending, ended), stuck


def _with_dependents(state: ReadOnlyState, jobs: list[int]) -> list[Job]:
    found, fresh = set(jobs), set(jobs)
    while fresh:
        fresh = {other for job in fresh for other in state.dependents.get(job, ())} - found
        found |= fresh
    return [state.jobs[job] for job in sorted(found) if job in state.jobs]


def _placed(
    state: ReadOnlyState, view: View, running: Iterable[Row], instances: list[Instance]
) -> Iterator[Row]:
    """The running rows in the queues that were asked for, taken apart as far as was asked."""
    names = {each.name for each in instances}
    for row in running:
        if not (view.full or view.by_slot or view.queues):
            yield row
            continue
        parts = list(job_rows.by_node(row)) or [row]
        parts = [part for part in parts if not view.queues or part.queue in names]
        if view.by_slot:
            yield from (slot for part in parts for slot in job_rows.by_slot(state, part))
        elif view.full:
            yield from parts
        elif parts:
            yield row


def _owner_test(patterns: list[str]) -> Callable[[str, str], bool]:
    @cache
    def wanted(user: str, group: str) -> bool:
        return any(fnmatchcase(user, each) or each == f"@{group}" for each in patterns)

    return wanted
