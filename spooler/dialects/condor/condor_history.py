"""condor_history: lists the jobs that have left the queue, the last to end first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from spooler import classad
from spooler.classad import Ad
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import ad_text, columns, options
from spooler.dialects.condor.cluster import Cluster, JobStatus
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.log_reader import logged_ads
from spooler.dialects.condor.selection import Selection, target
from spooler.dialects.options import Option
from spooler.model.attempt import Disposition, Record
from spooler.model.job import Job
from spooler.schedule.ads import expression

MAX_CLUSTERS = 20_000  # Older ones are found by their number.
OPTIONS = (
    Option("limit", "VALUE", "List at most this many jobs", shortest=3),
    Option("match", "VALUE", same_as="limit"),
    Option("backwards", "", "List the last to end first, as usual"),
    Option("forwards", "", "List the first to end first", shortest=4),
    Option(
        "completedsince",
        "VALUE",
        "List jobs that ended after this time, in seconds since 1970",
        shortest=3,
    ),
    Option("userlog", "VALUE", "Read this user log instead", shortest=2),
    *ad_text.OPTIONS,
)
_HEADING = " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            \n"

Ended = tuple[int, Cluster, Record, dict[int, list[Record]]]  # With each task's earlier records.


@reporting
async def condor_history(call: Call) -> int:
    line = options.parse(call.arguments, OPTIONS)
    selection = Selection(map(target, line.operands), line.all("constraint"), call.state.now)
    limit, since = line.number("limit") or None, line.number("completedsince") or 0
    ads: Iterable[Ad | None]
    if log := line.last("userlog"):
        logged = await logged_ads(call, log, selection)
        over = (JobStatus.COMPLETED, JobStatus.REMOVED)
        ads = islice((ad for ad in logged if ad["JobStatus"] in over), limit)
    else:
        ads = await ended_ads(call, selection, limit, since, backwards="forwards" not in line)
    if ad_text.is_wanted(line):
        await ad_text.write(call, line, ads)
    else:
        call.out(_HEADING)
        await pacing.write(call, ("" if ad is None else _row(ad) for ad in ads), pacing.PARAGRAPHS)
    return 0


async def ended_ads(
    call: Call,
    selection: Selection,
    limit: int | None = None,
    since: int = 0,
    backwards: bool = False,
) -> Iterator[Ad | None]:
    everyone = backwards and not (selection.targets or selection.constraints)
    ended: list[Ended] = []
    jobs = _jobs(call, selection, min(limit or MAX_CLUSTERS, MAX_CLUSTERS) if everyone else None)
    async for part in pacing.slices(call, jobs, pacing.PARAGRAPHS):
        for job in (job for job in part if selection.among(job, job.spec.tasks)):
            ended += [each for each in await _endings(call, job) if each[2].ended > since]
    ended.sort(key=lambda each: each[0], reverse=backwards)
    await call.logs_written()
    return _ads(ended, selection, limit, backwards)


async def left_in_queue(call: Call, selection: Selection) -> list[tuple[Job, dict[int, Ad]]]:
    """The completed procs that `leave_in_queue` keeps, by cluster."""
    stays = expression(f"JobStatus == {JobStatus.COMPLETED} && LeaveJobInQueue")
    found = []
    for number, listed in call.history.listed(selection.clusters).items():
        job = call.state.jobs.get(number) or call.history.job(number)
        if not (job and job.started and selection.among(job, listed)):
            continue
        kept, ads = {}, _ads(await _endings(call, job), selection, None, False)
        async for some in pacing.slices(call, ads, pacing.PARAGRAPHS):
            for ad in filter(None, some):
                proc = columns.number(ad, "ProcId")
                if proc in listed and classad.holds(stays, ad, now=call.state.now):
                    kept[proc] = ad
        found += [(job, kept)] if kept else []
        await call.flush()
    return found


def _jobs(call: Call, selection: Selection, most: int | None) -> Iterable[Job]:
    live, history = call.state.jobs, call.history
    if (numbers := selection.clusters) is not None:
        return list(filter(None, (live.get(number) or history.job(number) for number in numbers)))
    arrays = [job for job in live.values() if job.spec.array and (job.started or job.failed)]
    return chain(arrays, history.jobs(None, most or MAX_CLUSTERS))


async def _endings(call: Call, job: Job) -> list[Ended]:
    cluster, position = Cluster(call, job), 0
    earlier: defaultdict[int, list[Record]] = defaultdict(list)
    endings: list[Ended] = []
    while records := call.history.records(job.id, position, pacing.LINES):
        for position, record in records:
            if record.disposition is Disposition.END:
                endings.append((position, cluster, record, earlier))
            else:
                earlier[record.tasks.first].append(record)
        if len(records) < pacing.LINES:
            break
        await call.flush()
    return endings


def _ads(
    ended: list[Ended], selection: Selection, room: int | None, backwards: bool
) -> Iterator[Ad | None]:
    """Empties `ended` as it goes, since to free it all at once would stall other callers."""
    ended.reverse()
    while ended:
        _, cluster, record, earlier = ended.pop()
        tasks = selection.among(cluster.job, record.tasks)
        spans = [range(start, stop, tasks.step) for start, stop in tasks.runs]
        for span in (each[::-1] for each in spans[::-1]) if backwards else spans:
            for task in span:
                if room == 0:
                    return
                ad = cluster.final_ad(task, [*earlier.get(task, ()), record])
                is_taken = selection.accepts(ad)
                room = room and room - is_taken
                yield ad if is_taken else None


def _row(ad: Ad) -> str:
    name = f"{ad['ClusterId']}.{ad['ProcId']}"
    ran, done = columns.number(ad, "RemoteWallClockTime"), columns.number(ad, "CompletionDate")
    status = JobStatus(columns.number(ad, "JobStatus")).letter
    return (
        f"{name:7} {columns.text(ad, 'Owner'):14} {columns.date(columns.number(ad, 'QDate'))} "
        f"{columns.duration(ran) if ran else '':12} {status:2} "
        f"{columns.date(done) if done else '':11} {columns.command(ad, whole_path=True):15}\n"
    )
