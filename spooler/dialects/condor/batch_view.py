"""condor_q's default table, with a line for each cluster, batch name or DAG."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.condor import columns
from spooler.dialects.condor.cluster import Cluster, JobStatus, dag_of
from spooler.model.job import Job
from spooler.model.task_set import TaskSet


@dataclass
class BatchRow:
    owner: str
    name: str
    submitted: float
    done: int = 0
    total: int = 0
    is_dag: bool = False
    counts: Counter[JobStatus] = field(default_factory=Counter)
    ids: list[tuple[int, int]] = field(default_factory=list)
    manager: str = ""


async def batches(call: Call, found: list[tuple[Cluster, TaskSet]]) -> list[BatchRow]:
    grouped: dict[tuple[str, int | str], BatchRow] = {}
    listed = {cluster.job.id for cluster, _ in found}
    async for part in pacing.slices(call, found, pacing.ROWS):
        for cluster, tasks in part:
            job, ad = cluster.job, cluster.ad(tasks.first)
            name, top = columns.text(ad, "JobBatchName"), _top(call, job, listed)
            is_manager = "DAG_NodesTotal" in ad
            key = job.owner.name, top if is_manager or top != job.id or not name else name
            fresh = BatchRow(job.owner.name, name or f"ID: {job.id}", job.submitted)
            batch = grouped.setdefault(key, fresh)
            if is_manager and batch is fresh:
                batch.is_dag, batch.total = True, columns.number(ad, "DAG_NodesTotal")
                batch.done, batch.manager = columns.number(ad, "DAG_NodesDone"), f"{job.id}.0"
                if cluster.by_status[JobStatus.RUNNING]:
                    continue
            elif not batch.is_dag:
                batch.total += len(job.spec.tasks)
                batch.done += len(job.spec.tasks) - len(cluster.procs)
            batch.counts.update({s: len(each & tasks) for s, each in cluster.by_status.items()})
            batch.ids += [(job.id, tasks.first), (job.id, tasks.last)]
    return list(grouped.values())


def lines(listed: list[BatchRow]) -> Iterator[str]:
    shown = [JobStatus.RUNNING, JobStatus.IDLE]
    if not listed or any(batch.counts[JobStatus.HELD] for batch in listed):
        shown.append(JobStatus.HELD)
    owners = max([5, *(len(batch.owner) for batch in listed)])
    names = max([11, *(len(batch.name) for batch in listed)]) if listed else 13
    headings = "   DONE   RUN    IDLE" + "   HOLD" * (JobStatus.HELD in shown) + "  TOTAL"
    yield f"{'OWNER':{owners}} {'BATCH_NAME':{names}}   SUBMITTED{headings} JOB_IDS\n"
    for batch in listed:
        counts = (batch.done, *(batch.counts[status] for status in shown), batch.total)
        cells = "".join(f" {count or '_':>6}" for count in counts)
        when = columns.date(batch.submitted)
        yield f"{batch.owner:{owners}} {batch.name:{names}} {when}{cells} {_ids(batch)}\n"


def _top(call: Call, job: Job, listed: set[int]) -> int:
    while dag_of(job) in listed and job.parent in call.state.jobs:
        job = call.state.jobs[job.parent]
    return job.id


def _ids(batch: BatchRow) -> str:
    if not batch.ids:
        return batch.manager
    first, last = min(batch.ids), max(batch.ids)
    if first[0] != last[0]:
        return "{}.{} ... {}.{}".format(*first, *last)
    return "{}.{}".format(*first) + f"-{last[1]}" * (first != last)
