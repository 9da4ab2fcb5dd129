"""condor_q: lists the jobs in the queue, whichever dialect submitted them."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from spooler.classad import Ad
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import ad_text, batch_view, columns, options
from spooler.dialects.condor.analysis import analysis
from spooler.dialects.condor.cluster import Cluster, Status, dag_of
from spooler.dialects.condor.complaint import reporting
from spooler.dialects.condor.options import Line, Option
from spooler.dialects.condor.selection import Selection, Target, target
from spooler.model.task_set import TaskSet

Found = list[tuple[Cluster, TaskSet]]

OPTIONS = (
    Option("allusers", 3, help="List everyone's jobs"),
    Option("global", 1, help="Ask every scheduler; there is one"),
    Option("submitter", 1, 1, "List this user's jobs"),
    Option("nobatch", 3, help="Print a line for each job"),
    Option("batch", 2, help="Print a line for each cluster, batch name or DAG"),
    Option("dag", 2, help="List a DAG's nodes under it"),
    Option("hold", 2, help="List held jobs, with the reasons"),
    Option("held", 4, same_as="hold"),
    Option("idle", 2, help="List idle jobs"),
    Option("run", 1, help="List running jobs, with their nodes"),
    Option("running", 4, same_as="run"),
    Option("totals", 3, help="Print the totals alone"),
    Option("limit", 3, 1, "List at most this many jobs"),
    Option("analyze", 2, help="Say why a job waits"),
    Option("better-analyze", 2, help="Say why, condition by condition"),
    Option("analyse", 7, same_as="analyze"),
    Option("better-analyse", 14, same_as="better-analyze"),
    *ad_text.OPTIONS,
)
_ONLY = {"hold": Status.HELD, "idle": Status.IDLE, "run": Status.RUNNING}
_TOTALS = ("completed", "removed", "idle", "running", "held", "suspended")


@reporting
async def condor_q(call: Call) -> int:
    line = options.parse(call.arguments, OPTIONS)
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
        await pacing.write(call, await _table(call, line, found), pacing.PARAGRAPHS)
        if "run" in line:
            return 0
        call.out("\n")
    call.out(_totals("query", _counts(found)) + _totals("all users", await _census(call)) + "\n")
    return 0


async def _chosen(call: Call, line: Line) -> Found:
    targets = [target(word) for word in (*line.operands, *line.all("submitter"))]
    if not (targets or "allusers" in line or call.is_manager):
        targets = [Target(owner=call.user.name)]
    if "dag" in line:
        inside = (call.state.descendants.get(each.cluster or 0, ()) for each in list(targets))
        targets += [Target(number) for numbers in inside for number in numbers]
    selection = Selection(targets, line.all("constraint"), call.state.now)
    found, room = [], line.number("limit")
    for cluster, tasks in await selection.live(call):
        for name, status in _ONLY.items():
            tasks = tasks & cluster.by_status[status] if name in line else tasks
        if room is not None:
            tasks = TaskSet.of(
                (task for task, _ in zip(tasks, range(room), strict=False)), tasks.step
            )
            room -= len(tasks)
        if tasks:
            found.append((cluster, tasks))
    return found


def _ads(found: Found) -> Iterator[tuple[Cluster, Ad]]:
    return ((cluster, cluster.ad(task)) for cluster, tasks in found for task in tasks)


async def _table(call: Call, line: Line, found: Found) -> Iterable[str]:
    if "batch" in line or not any(name in line for name in ("nobatch", *_ONLY)):
        return batch_view.lines(await batch_view.batches(call, found))
    return _job_lines(line, found, call.state.now)


def _job_lines(line: Line, found: Found, now: float) -> Iterator[str]:
    owner = "OWNER/NODENAME" if "dag" in line else "OWNER"
    rest = "  SUBMITTED     RUN_TIME " + ("HOST(S)" if "run" in line else "ST PRI SIZE CMD")
    yield f" ID      {owner:14} " + ("HELD_SINCE  HOLD_REASON" if "hold" in line else rest) + "\n"
    lineage: dict[int, tuple[int, ...]] = {}
    for cluster, _ in found:
        above = lineage.get(dag_of(cluster.job), ()) if "dag" in line else ()
        lineage[cluster.job.id] = (*above, cluster.job.id)
    for cluster, ad in _ads(sorted(found, key=lambda each: lineage[each[0].job.id])):
        job, task = cluster.job, columns.number(ad, "ProcId")
        depth, attempt = len(lineage[job.id]) - 1, cluster.attempts.get(task)
        who = f"{' ' * depth}|-{columns.text(ad, 'DAGNodeName')}" if depth else job.owner.name
        start = f"{job.id:4}.{task:<3} {who:14}"
        ran = columns.duration(now - attempt.started if attempt else 0)
        times = f"{columns.date(job.submitted)} {ran}"
        if "hold" in line:
            since = columns.date(columns.number(ad, "EnteredCurrentStatus"))
            yield f"{start} {since} {columns.text(ad, 'HoldReason')}\n"
        elif "run" in line:
            host = columns.text(ad, "RemoteHost") or (attempt and attempt.host)
            yield f"{start} {times} {host}\n"
        else:
            state = f"{cluster.status(task).letter:2} {columns.number(ad, 'JobPrio'):<3}"
            yield f"{start} {times} {state}  0.0 {columns.command(ad)}\n"


async def _census(call: Call) -> Counter[str]:
    counts = Counter[str]()
    async for jobs in pacing.slices(call, list(call.state.jobs.values()), pacing.LINES):
        for job in jobs:
            if job.holds or job.errors or job.started:
                cluster = Cluster(call, job)
                counts.update(_counts([(cluster, cluster.procs)]))
            else:
                counts["idle"] += len(job.waiting)
    return counts


def _counts(found: Found) -> Counter[str]:
    counts = Counter[str]()
    for cluster, tasks in found:
        counts.update({s.name.lower(): len(each & tasks) for s, each in cluster.by_status.items()})
    return counts


def _totals(whose: str, counts: Counter[str]) -> str:
    parts = ", ".join(f"{counts[word]} {word}" for word in _TOTALS)
    return f"Total for {whose}: {counts.total()} jobs; {parts} \n"
