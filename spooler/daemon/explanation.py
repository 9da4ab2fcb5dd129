"""`bpspool why`: a job's story and, if it waits or has failed, the cause and the cure."""

import signal
import time
from collections.abc import Iterator

from spooler.core import dependency, tasks
from spooler.core.state import State
from spooler.daemon.summaries import summary
from spooler.model.attempt import Failure, Fate, Record
from spooler.model.job import Job
from spooler.model.requests import Explanation, Reason
from spooler.store.history import StoredHistory

SHOWN = 10  # Of an array's attempts, errors or dependencies.

_SCRIPT_CURE = "read its output in the job's .po and .pe files; an admin must mend the script"
_CURES = {
    Failure.TIMEOUT: "ask for more time: -l h_rt, or in PBS -l walltime",
    Failure.NODE_LOST: "submit it again; with `qsub -r y` that happens by itself",
    Failure.PROGRAM: "correct the program's path, or its #! line",
    Failure.HOST: "have an admin run `bpspool doctor`",
    Failure.PROLOG: _SCRIPT_CURE,
    Failure.PE_START: _SCRIPT_CURE,
    Failure.PE_STOP: _SCRIPT_CURE,
    Failure.EPILOG: _SCRIPT_CURE,
}


def explain(state: State, history: StoredHistory, job: Job) -> Explanation:
    story = [(job.submitted, f"submitted by {job.owner.name}"), *job.story]
    records = [record for _, record in history.records(job.id, limit=SHOWN)]
    failure = history.first_failure(job)
    for record in records + [failure] * (failure not in records) if failure else records:
        story += _chapters(job, record)
    for attempt in state.attempts_of(job)[:SHOWN]:
        where = ", ".join(attempt.grant.nodes) or attempt.host
        story.append((attempt.started, f"{_subject(job, attempt.id.task)}started on {where}"))
    reasons = [_failure(job, failure)] if failure else []
    if job.waiting:
        reasons += _obstacles(state, job)
    reasons += _children(state, job)
    if job.waiting and records and records[-1].fate is Fate.RUN_AGAIN:
        reasons.append(_failure(job, records[-1]))
    story.sort(key=lambda line: line[0])
    return Explanation(summary(state, history, job), story, reasons)


def _subject(job: Job, task: object) -> str:
    return f"task {task} " if job.spec.array else ""


def _chapters(job: Job, record: Record) -> Iterator[tuple[float, str]]:
    if record.grant:
        subject = _subject(job, record.tasks)
        note = f"; {record.note}" if record.note else ""
        where = ", ".join(record.grant.nodes) or "the master"
        yield record.started, f"{subject}started on {where}{note}"
        again = "" if record.fate is Fate.END else ", and went back to the queue"
        yield record.ended, f"{subject}ended: {_how(record)}{again}"


def _how(record: Record) -> str:
    if record.failure:
        return record.detail or record.failure
    if record.ending and (number := record.ending.signal):
        return f"killed by signal {number} ({signal.strsignal(number)})"
    return f"exit status {record.status}"


def _failure(job: Job, record: Record) -> Reason:
    cure = _CURES.get(record.failure, "") if record.failure else f"see `bpspool logs {job.id}`"
    if job.spec.lease and record.failure:
        cure = "claim again; `bpspool claim --renew` keeps a claim past its lease"
    return Reason(_subject(job, record.tasks) + _how(record), cure)


def _obstacles(state: State, job: Job) -> Iterator[Reason]:
    for task, error in list(job.errors.items())[:SHOWN]:
        clear = "qmod -cj" if job.spec.dialect == "gridengine" else "bpspool release"
        yield Reason(_subject(job, task) + error, f"mend that, then run `{clear} {job.id}`")
    for hold, held in job.holds.items():
        if held & job.waiting:
            yield Reason(f"it has a {hold} hold", f"release it with `qrls -h {hold[0]} {job.id}`")
    if why := dependency.never_met(state, job):
        cure = f"delete it with `qdel {job.id}`, or change its dependencies with qalter"
        yield Reason(f"its dependency can never be met: {why}", cure)
    elif job.unmet:
        named = ", ".join(f"job {each.job} to have {each.condition}" for each in job.unmet[:SHOWN])
        more = f", and {len(job.unmet) - SHOWN} more" if len(job.unmet) > SHOWN else ""
        yield Reason(f"it waits for {named}{more}", f"see `bpspool why {job.unmet[0].job}`")
    if job.spec.not_before > state.now:
        when = time.strftime("%F %T", time.localtime(job.spec.not_before))
        yield Reason(f"it is not to start before {when}", "wait, or change that with `qalter -a`")
    if 0 < job.spec.max_running <= len(state.running.get(job.id, ())):
        cure = "wait, or raise that with `qalter -tc`"
        yield Reason(f"at most {job.spec.max_running} of its tasks may run at once", cure)
    elif tasks.ready(state, job) and not state.nodes[state.site.master].connected:
        yield Reason("the master's agent is not running", "have an admin run `bpspool up`")
    elif tasks.ready(state, job):
        verdict = state.scheduler.explain(job, state.now)
        cause, *details = (line for line in verdict.lines() if line != verdict.remedy)
        yield Reason(cause, verdict.remedy, tuple(details))


def _children(state: State, job: Job) -> Iterator[Reason]:
    """What a parent waits for, and the deepest job below it if that one cannot start."""
    below = [state.jobs[each] for each in sorted(state.descendants.get(job.id, ()))]
    if not below or not any(each.id in state.lenders for each in state.attempts_of(job)):
        return
    named = ", ".join(str(each.id) for each in below[:SHOWN]) + ", ..." * (len(below) > SHOWN)
    yield Reason(f"it holds no slot while it waits for the jobs below it ({named})", "")
    ready = (each for each in below if each.waiting and tasks.ready(state, each))
    if deepest := max(ready, key=lambda each: len(each.ancestors), default=None):
        verdict = state.scheduler.explain(deepest, state.now)
        if not verdict.possible:
            cause = f"job {deepest.id} cannot start: {verdict.summary}"
            yield Reason(cause, f"see `bpspool why {deepest.id}`")
