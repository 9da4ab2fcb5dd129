"""`bpspool why`: a job's timeline and, if it waits or has failed, the cause and the cure."""

import signal
import time
from collections.abc import Iterator

from msgspec.structs import replace

from nodeagent.protocol.attempt import Need
from spooler.core import master_load, tasks
from spooler.core.outcome import SCRIPT_OBJECTS
from spooler.core.state import State
from spooler.core.task_states import never_met
from spooler.daemon.launching import Launching
from spooler.daemon.summaries import summary
from spooler.dialects.registry import DIALECTS
from spooler.dialects.remains import FREE_SPACE, describe_kept, met_full_disk, name_programs
from spooler.model.attempt import Attempt, Disposition, Failure, Record
from spooler.model.job import Hold, Job
from spooler.model.requests import Explanation, FailedRun, Reason
from spooler.model.task_set import NO_TASKS
from spooler.store.history import StoredHistory

SHOWN = 10  # Of an array's attempts, errors or dependencies.

_SCRIPT_CURE = "an admin must mend the script"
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


def explain(
    state: State, history: StoredHistory, job: Job, launching: Launching, is_trusted: bool
) -> Explanation:
    """Only a trusted caller, the owner or a manager, learns of the job's programs and files."""
    timeline = [(job.submitted, f"submitted by {job.owner.name}"), *job.timeline]
    records = [record for _, record in history.records(job.id, limit=SHOWN)]
    failure = history.first_failure(job)
    for record in records + [failure] * (failure not in records) if failure else records:
        timeline += _attempt_lines(job, record)
        timeline += _remains(state, job, record, launching) if is_trusted else ()
    for attempt in state.attempts_of(job)[:SHOWN]:
        where = ", ".join(attempt.grant.nodes) or attempt.host
        timeline.append((attempt.started, f"{_subject(job, attempt.id.task)}started on {where}"))
        timeline += _leftovers(job, attempt.id.task, attempt) if is_trusted else ()
    reasons = [_failure(job, failure)] if failure else []
    if any(attempt.leftovers for attempt in state.attempts_of(job)):
        cure = f"wait with `bpspool wait {job.id}`, or end them with `bpspool cancel {job.id}`"
        reasons.append(Reason("its script has ended, and left programs running", cure))
    if job.waiting:
        reasons += _obstacles(state, job)
    for attempt in state.attempts_of(job)[:SHOWN]:
        reasons += _waiting_programs(state, job, attempt)
    reasons += _children(state, job)
    if job.waiting and records and records[-1].disposition is Disposition.RUN_AGAIN:
        reasons.append(_failure(job, records[-1]))
    timeline.sort(key=lambda line: line[0])
    failed = _failed_run(state, failure) if failure and is_trusted else None
    return Explanation(summary(state, history, job), timeline, reasons, failed)


def _failed_run(state: State, record: Record) -> FailedRun | None:
    if record.failure or not record.grant:
        return None
    host = next(iter(record.grant.nodes), state.site.master)
    return FailedRun(record.tasks.first, record.attempt, host, record.status)


def _subject(job: Job, task: object) -> str:
    return f"task {task} " if job.spec.array else ""


def _attempt_lines(job: Job, record: Record) -> Iterator[tuple[float, str]]:
    if record.grant:
        subject = _subject(job, record.tasks)
        note = f"; {record.note}" if record.note else ""
        where = ", ".join(record.grant.nodes) or "the master"
        yield record.started, f"{subject}started on {where}{note}"
        again = "" if record.disposition is Disposition.END else ", and went back to the queue"
        yield record.ended, f"{subject}ended: {_how(record)}{again}"


def _leftovers(job: Job, task: object, run: Attempt | Record) -> Iterator[tuple[float, str]]:
    if left := run.leftovers:
        names = name_programs(left.programs) or "programs"
        yield left.time, f"{_subject(job, task)}left {names} running when its script ended"


def _remains(
    state: State, job: Job, record: Record, launching: Launching
) -> Iterator[tuple[float, str]]:
    subject = f"task {record.tasks}: " if job.spec.array else ""
    yield from _leftovers(job, record.tasks, record)
    if record.killed:
        names = name_programs(record.killed)
        yield record.ended, f"{subject}killed what its script had not waited for: {names}"
    if kept := record.kept:
        if kept.unreported:
            kept = replace(kept, path=launching.scratch_of(job.owner, kept.unreported))
        yield record.ended, subject + describe_kept(kept, state.now)


def _how(record: Record) -> str:
    if record.failure:
        return record.detail or record.failure
    if record.ending and (number := record.ending.signal):
        return f"killed by signal {number} ({signal.strsignal(number)})"
    return f"exit status {record.status}"


def _failure(job: Job, record: Record) -> Reason:
    cure = _CURES.get(record.failure, "") if record.failure else ""
    if record.failure is Failure.PROGRAM and record.status in (0, SCRIPT_OBJECTS):
        cure = "submit it again with another name or path"  # An admin's line could not take it.
    if record.failure is Failure.NODE_LOST and job.spec.attached_to:
        cure = "run it again"
    output = DIALECTS[job.spec.dialect].script_output
    if cure == _SCRIPT_CURE and output and not job.spec.attached_to:
        cure = f"read its output in {output}; {cure}"
    if job.spec.lease and record.failure:
        cure = "claim again; `bpspool claim --renew` keeps a claim past its lease"
    cause = _subject(job, record.tasks) + _how(record)
    if full := record.ending and record.ending.full_disk:
        cause += f"; the disk of {full} was full"
    return Reason(cause, FREE_SPACE if full or met_full_disk(record) else cure)


def _obstacles(state: State, job: Job) -> Iterator[Reason]:
    for task, error in list(job.errors.items())[:SHOWN]:
        clear = DIALECTS[job.spec.dialect].clear_error_command
        yield Reason(_subject(job, task) + error, f"mend that, then run `{clear} {job.id}`")
    explained = NO_TASKS
    for reason in job.hold_reasons[:SHOWN]:
        if reason.tasks & job.waiting & job.held:
            explained |= reason.tasks
            yield Reason(f"it is held: {reason.text}", f"release it with `condor_release {job.id}`")
    for hold, held in job.holds.items():
        if hold is Hold.SYSTEM and job.fault:
            cure = f"have an admin report the bug, then try it again with `qrls -h s {job.id}`"
            yield Reason(f"it is held, since {job.fault}", cure)
        elif (held - explained if hold is Hold.USER else held) & job.waiting:
            yield Reason(f"it has a {hold} hold", f"release it with `qrls -h {hold[0]} {job.id}`")
    if why := never_met(state, job):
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
        if verdict.possible and (full := master_load.obstacle(state, job)):
            yield full
            return
        cause, *details = (line for line in verdict.lines() if line != verdict.remedy)
        yield Reason(cause, verdict.remedy, tuple(details))


def _waiting_programs(state: State, job: Job, attempt: Attempt) -> Iterator[Reason]:
    demand = state.demands.get(attempt.id)
    if not demand or not demand.waiting or attempt.sweeping or attempt.suspended:
        return
    waits = "program waits" if demand.waiting == 1 else "programs wait"
    subject = f"{_subject(job, attempt.id.task)}{demand.waiting} {waits} for a slot"
    subject += f", and the job holds {attempt.grant.slots}"
    verdicts = state.scheduler.explain_programs(attempt.id, state.now)
    # A need that names a node is mostly a running program's, which is owed a slot there.
    for need, verdict in ({k: v for k, v in verdicts.items() if not k.nodes} or verdicts).items():
        learned = ", as learned from its earlier runs" * need.learned
        which = "the next" if need == Need() else f"one that needs {need}{learned}"
        cause, *details = (line for line in verdict.lines() if line != verdict.remedy)
        yield Reason(f"{subject}; for {which}: {cause}", "", tuple(details))
    if not verdicts and job.spec.max_slots:
        cure = "wait, or run it with a higher --max-slots"
        yield Reason(f"{subject}; --max-slots is {job.spec.max_slots}", cure)
    elif not verdicts:
        yield Reason(f"{subject}; no node has the memory or the GPUs free", "")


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
