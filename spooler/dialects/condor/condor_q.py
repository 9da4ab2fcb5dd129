"""condor_q: lists the jobs in the queue, whichever dialect submitted them."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from spooler.classad import Ad
from spooler.core.task_states import states
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import ad_text, batch_view, columns, options
from spooler.dialects.condor.analysis import analysis
from spooler.dialects.condor.cluster import Cluster, JobStatus, dag_of, status_of
from spooler.dialects.condor.condor_history import left_in_queue
from spooler.dialects.condor.errors import reporting
from spooler.dialects.condor.log_reader import logged_ads
from spooler.dialects.condor.options import ParsedOptions
from spooler.dialects.condor.selection import Selection, Target, names_usage, target
from spooler.dialects.options import Option
from spooler.model.task_set import NO_TASKS, TaskSet

Found = list[tuple[Cluster, TaskSet]]

OPTIONS = (
    Option("allusers", "", "List everyone's jobs", shortest=3),
    Option("global", "", "Ask every scheduler; there is one"),
    Option("submitter", "VALUE", "List this user's jobs"),
    Option("nobatch", "", "Print a line for each job", shortest=3),
    Option("batch", "", "Print a line for each cluster, batch name or DAG", shortest=2),
    Option("dag", "", "List a DAG's nodes under it", shortest=2),
    Option("hold", "", "List held jobs, with the reasons", shortest=2),
    Option("held", shortest=4, same_as="hold"),
    Option("idle", "", "List idle jobs", shortest=2),
    Option("run", "", "List running jobs, with their nodes"),
    Option("running", shortest=4, same_as="run"),
    Option("totals", "", "Print the totals alone", shortest=3),
    Option("limit", "VALUE", "List at most this many jobs", shortest=3),
    Option("analyze", "", "Say why a job waits", shortest=2),
    Option("better-analyze", "", "Say why, condition by condition", shortest=2),
    Option("analyse", shortest=7, same_as="analyze"),
    Option("better-analyse", shortest=14, same_as="better-analyze"),
    Option("userlog", "VALUE", "List the jobs of this user log instead", shortest=2),
    *ad_text.OPTIONS,
)
_ONLY = {"hold": JobStatus.HELD, "idle": JobStatus.IDLE, "run": JobStatus.RUNNING}
_WORDS = {status: status.name.lower() for status in JobStatus}
_TOTALS = ("completed", "removed", "idle", "running", "held", "suspended")


@reporting
async def condor_q(call: Call) -> int:
    line = options.parse(call.arguments, OPTIONS)
    named = Selection(map(target, line.operands), line.all("constraint"), call.state.now)
    if log := line.last("userlog"):
        return await _list_ads(call, line, await logged_ads(call, log, named))
    found = await _chosen(call, line)
    await call.logs_written()
    if ad_text.is_wanted(line):
        await ad_text.write(call, line, (ad for _, ad in _ads(found)))
        return 0
    master, submitter = call.state.site.master, line.last("submitter")
    title = f"Submitter: {target(submitter).owner}@{master}" if submitter else f"Schedd: {master}"
    call.out(f"\n\n-- {title} : <{master}> @ {time.strftime('%m/%d/%y %H:%M:%S')}\n")
    if "analyze" in line or "better-analyze" in line:
        detailed = "better-analyze" in line
        texts = (analysis(call, c, task, detailed=detailed) for c, tasks in found for task in tasks)
        await pacing.write(call, texts, 2)
        return 0
    if "totals" not in line:
        await pacing.write(call, await _table(call, line, found), pacing.ROWS)
        if "run" in line:
            return 0
        call.out("\n")
    call.out(_totals("query", _counts(found)) + _totals("all users", await _census(call)) + "\n")
    return 0


async def _list_ads(call: Call, line: ParsedOptions, ads: Iterable[Ad]) -> int:
    wanted = {status for name, status in _ONLY.items() if name in line} or set(JobStatus)
    ads = islice((ad for ad in ads if ad["JobStatus"] in wanted), line.number("limit"))
    if ad_text.is_wanted(line):
        await ad_text.write(call, line, ads)
        return 0
    call.out(" ID        SUBMITTED   ST\n")
    await pacing.write(call, map(_logged_line, ads), pacing.PARAGRAPHS)
    return 0


def _logged_line(ad: Ad) -> str:
    name, letter = (
        f"{ad['ClusterId']:4}.{ad['ProcId']:<3}",
        JobStatus(columns.number(ad, "JobStatus")).letter,
    )
    return f"{name} {columns.date(columns.number(ad, 'QDate'))}  {letter}\n"


async def _chosen(call: Call, line: ParsedOptions) -> Found:
    targets = [target(word) for word in (*line.operands, *line.all("submitter"))]
    if not (targets or "allusers" in line or call.is_manager):
        targets = [Target(owner=call.user.name)]
    if "dag" in line:
        inside = (call.state.descendants.get(each.cluster or 0, ()) for each in list(targets))
        targets += [Target(number) for numbers in inside for number in numbers]
    selection = Selection(targets, line.all("constraint"), call.state.now)
    found, room = [], line.number("limit")
    only = [status for name, status in _ONLY.items() if name in line]
    for cluster, tasks in await _in_queue(call, line, selection):
        for status in only:
            tasks &= cluster.by_status[status]
        if room is not None:
            tasks = TaskSet.of(
                (task for task, _ in zip(tasks, range(room), strict=False)), tasks.step
            )
            room -= len(tasks)
        if tasks:
            found.append((cluster, tasks))
    return found


async def _in_queue(call: Call, line: ParsedOptions, selection: Selection) -> Found:
    whole_ads = ("long" in line or "json" in line) and "attributes" not in line
    sizes = ("nobatch" in line or "dag" in line) and not ad_text.is_wanted(line)
    live = await selection.live(call, whole_ads or sizes or names_usage(call.arguments))
    if any(name in line for name in (*_ONLY, "analyze", "better-analyze")):
        return live
    left = await left_in_queue(call, selection)
    found = {cluster.job.id: (cluster, tasks) for cluster, tasks in live}
    for job, ads in left:
        cluster, tasks = found.get(job.id) or (Cluster(call, job), NO_TASKS)
        ads = {task: ad for task, ad in ads.items() if task not in cluster.procs}
        if completed := cluster.leave_in_queue(ads):
            found[job.id] = cluster, tasks | completed if tasks else completed
    return [found[number] for number in sorted(found)]


def _ads(found: Found) -> Iterator[tuple[Cluster, Ad]]:
    return ((cluster, cluster.ad(task)) for cluster, tasks in found for task in tasks)


async def _table(call: Call, line: ParsedOptions, found: Found) -> Iterable[str]:
    if "batch" in line or not any(name in line for name in ("nobatch", "dag", *_ONLY)):
        return batch_view.lines(await batch_view.batches(call, found))
    return _job_lines(line, found)


def _job_lines(line: ParsedOptions, found: Found) -> Iterator[str]:
    owner = "OWNER/NODENAME" if "dag" in line else "OWNER"
    rest = "  SUBMITTED     RUN_TIME " + ("HOST(S)" if "run" in line else "ST PRI SIZE CMD")
    yield f" ID      {owner:14} " + ("HELD_SINCE  HOLD_REASON" if "hold" in line else rest) + "\n"
    dag_paths: dict[int, tuple[int, ...]] = {}
    is_tree = "dag" in line
    for cluster, _ in found:
        above = dag_paths.get(dag_of(cluster.job), ()) if is_tree else ()
        dag_paths[cluster.job.id] = (*above, cluster.job.id)
    is_plain = "hold" not in line and "run" not in line
    for cluster, tasks in sorted(found, key=lambda each: dag_paths[each[0].job.id]):
        job = cluster.job
        depth, submitted = len(dag_paths[job.id]) - 1, columns.date(job.submitted)
        for task in tasks:
            attempt = cluster.attempts.get(task)
            times = f"{submitted} {columns.duration(cluster.run_time(task))}"
            if is_plain and not depth and (values := cluster.listed(task)):
                end = _end(cluster, task, values["JobPrio"], columns.plain_command(values))
                yield f"{job.id:4}.{task:<3} {job.owner.name:14} {times} {end}"
                continue
            ad = cluster.ad(task)
            who = f"{' ' * depth}|-{columns.text(ad, 'DAGNodeName')}" if depth else job.owner.name
            start = f"{job.id:4}.{task:<3} {who:14}"
            if "hold" in line:
                since = columns.date(columns.number(ad, "EnteredCurrentStatus"))
                yield f"{start} {since} {columns.text(ad, 'HoldReason')}\n"
            elif "run" in line:
                host = columns.text(ad, "RemoteHost") or (attempt and attempt.host)
                yield f"{start} {times} {host}\n"
            else:
                end = _end(cluster, task, columns.number(ad, "JobPrio"), columns.command(ad))
                yield f"{start} {times} {end}"


def _end(cluster: Cluster, task: int, priority: object, command: str) -> str:
    usage, status = cluster.usage(task), cluster.status(task)
    megabytes = usage.peak_memory / 2**20 if usage else 0
    if status is JobStatus.COMPLETED:
        megabytes = columns.number(cluster.ad(task), "MemoryUsage")
    return f"{status.letter:2} {priority!s:<3} {megabytes:4.1f} {command}\n"


async def _census(call: Call) -> Counter[str]:
    counts = Counter[str]()
    async for jobs in pacing.slices(call, list(call.state.jobs.values()), pacing.LINES):
        for job in jobs:
            if job.holds or job.errors or job.started:
                for flags, tasks in states(call.state, job).items():
                    counts[_WORDS[status_of(flags)]] += len(tasks)
            else:
                counts["idle"] += len(job.waiting)
    for _, ads in await left_in_queue(call, Selection((), (), call.state.now)):
        counts["completed"] += len(ads)
    return counts


def _counts(found: Found) -> Counter[str]:
    counts = Counter[str]()
    for cluster, tasks in found:
        for status, each in cluster.by_status.items():
            if each is not NO_TASKS:
                counts[_WORDS[status]] += len(each if tasks is cluster.procs else each & tasks)
    return counts


def _totals(whose: str, counts: Counter[str]) -> str:
    parts = ", ".join(f"{counts[word]} {word}" for word in _TOTALS)
    return f"Total for {whose}: {counts.total()} jobs; {parts} \n"
