"""Queries beside a million finished jobs: copies of a real one, which the real store writes."""

import os
import subprocess
import time
from functools import partial

from msgspec.structs import replace

from benchmarks.daemons import kill_spooler, start
from benchmarks.growth import Figures
from benchmarks.systems import GridEngine
from benchmarks.timing import Failure, call, median_ms, seconds
from spooler.home import Home
from spooler.model.receipt import Receipt
from spooler.store.history import RECEIPT_SECONDS, StoredHistory
from spooler.store.store import Store

JOBS = 1_000_000
A_COMMIT = 50_000
SPAN_SECONDS = 5 * 86_400
OWNERS, NAMES = 20, 1000
ALICE = "as-user", "alice"  # She owns only the first job, which is the hardest to find.
QUERIES = {
    "qacct_name": ("qacct", "-j", "first"),
    "qacct_owner": ("qacct", "-o", "alice"),
    "qacct_all": ("qacct", "-o"),
    "condor": ("condor_history", "-limit", "10"),
    "jobs": (*ALICE, "bpspool", "jobs", "--all"),
}


def fill() -> None:
    store = Store(Home.find().store)
    history = StoredHistory(store, committed=None)  # type: ignore[arg-type]
    job, record, payload = history.job(1), history.last_record(1), store.outline(1)
    assert job and record
    owners = [replace(job.owner, name=f"user{number}") for number in range(OWNERS)]
    now = time.time()
    store.batch.ended_jobs[1] = replace(job, ended=now - SPAN_SECONDS)
    for number in range(2, JOBS + 1):
        ended = now - SPAN_SECONDS * (1 - number / JOBS)
        name, owner = f"step{number % NAMES}", owners[number % OWNERS]
        times = {"submitted": ended - 2, "started": ended - 1, "ended": ended}
        spec = replace(job.spec, name=name)
        store.batch.ended_jobs[number] = replace(job, id=number, owner=owner, spec=spec, **times)
        store.batch.payloads[number] = payload
        store.add_record(replace(record, job=number, name=name, owner=owner.name, **times))
        if ended > now - RECEIPT_SECONDS:
            store.batch.receipts[os.urandom(16)] = Receipt(owner.uid, ended, [number])
        if number % A_COMMIT == 0 or number == JOBS:
            store.batch.facts["last_job"] = number
            if not store.commit():
                raise Failure(f"cannot write the history: {store.trouble}")
    store.database.close()


def quick_rows(prefix: str, job: int) -> Figures:
    yield f"{prefix}_qstat_ms", median_ms(lambda: call("qstat"), 501)
    yield f"{prefix}_qacct_ms", median_ms(lambda: call("qacct", "-j", str(job)), 501)


def longest_wait(query: tuple[str, ...]) -> float:
    """The seconds that the slowest qstat takes while the query runs."""
    waits = [0.0]
    with subprocess.Popen(query, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None:
            waits.append(seconds(lambda: call("qstat")))
    return max(waits)


def measure() -> Figures:
    call(*ALICE, *GridEngine.qsub, "-sync", "y", "-N", "first", "-b", "y", "true")
    yield from quick_rows("fresh", 1)
    kill_spooler()
    fill()
    yield "history_restart_s", seconds(start)
    yield "history_store_mb", Home.find().store.stat().st_size / 1e6
    yield from quick_rows("history", JOBS // 2)
    for name, query in QUERIES.items():
        yield f"history_{name}_ms", median_ms(partial(call, *query), 5)
    others = [("qacct", "-j", "step1*"), ("condor_history",), ("qstat", "-s", "z", "-u", "*")]
    yield "history_stall_ms", 1000 * max(map(longest_wait, [*QUERIES.values(), *others]))
    if call("qacct", "-j", "step7").count("jobnumber") != JOBS // NAMES:
        raise Failure("the history has lost jobs")
