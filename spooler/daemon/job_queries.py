"""Answers the requests of `bpspool` and `spooler.api` that concern jobs."""

import asyncio
import os
import stat
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nodeagent.protocol.attempt import AttemptId, Launch
from spooler.daemon import admission, held_programs
from spooler.daemon.accounts import account_named
from spooler.daemon.children import follow_children
from spooler.daemon.explanation import explain
from spooler.daemon.live_call import LiveCall
from spooler.daemon.process_query import running_records
from spooler.daemon.summaries import summary
from spooler.dialects.registry import DIALECTS, QSUB_DIALECTS
from spooler.dialects.suitability import why_never
from spooler.model import events, requests
from spooler.model.attempt import Attempt, Grant, Stage, Step
from spooler.model.job import Job, Placement
from spooler.model.refusal import Refusal
from spooler.model.summary import JobInfo

SLICE = 1000  # Jobs in one reply; other callers get a turn between replies.
MAX_ENDED = 100_000
_ACTIONS: dict[str, type[events.TaskEvent]] = {
    "cancel": events.Cancel,
    "hold": events.SetHold,
    "release": events.ReleaseHold,
    "renew claim": events.RenewClaim,
    "release claim": events.ReleaseClaim,
}


async def submit(call: LiveCall, request: requests.SubmitJobs) -> None:
    if len(request.jobs) > requests.MAX_BATCH:
        raise Refusal(f"a batch has at most {requests.MAX_BATCH} jobs; send several")
    if request.as_nobody:
        call.require_manager()
        if _serves_everybody(call) and (nobody := account_named("nobody")):
            call.user, call.group = nobody.user, nobody.group
    ids, obstacle = [], ""
    try:
        for new in request.jobs:
            if new.spec.dialect not in DIALECTS or new.payload.commands not in QSUB_DIALECTS:
                raise Refusal(f"there is no such dialect; choose among {', '.join(DIALECTS)}")
            admission.check_names(call.state, new.spec.needs)
            spec = replace(new.spec, attached_to="")
            payload = new.payload
            if new.inherits:
                payload = replace(payload, environment=request.environment)
            ids.append(call.submit(spec, payload, held=new.held, anew=new.anew).id)
            if not obstacle and (obstacle := why_never(call, spec, call.user, call.group)):
                call.hint(f"job {ids[-1]} waits, since no known node can run it: {obstacle}")
    finally:
        call.reply(ids)


def _serves_everybody(call: LiveCall) -> bool:
    """Otherwise the cluster is one user's, and so are all of its jobs."""
    agent = call.state.nodes[call.state.site.master].hello
    if not agent or agent.uid:
        return False
    folder = Path(agent.directory)
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))


async def act(call: LiveCall, request: requests.ActOnJobs) -> None:
    jobs = _named(call, request.jobs, request.tree, ended=False)
    for job in jobs:
        call.require_control(job)
    for job in reversed(jobs):  # A job before those that it waits for, lest it start.
        if job.id in call.state.jobs or request.action == "renew claim":
            call.apply(_ACTIONS[request.action](job.id, None, call.user.name))
        if request.action == "release" and job.id in call.state.jobs and job.errors:
            call.apply(events.ClearError(job.id, None, call.user.name))
        if request.tree and job.id in call.state.jobs:
            held, cancelled = request.action == "hold", request.action == "cancel"
            call.apply(events.RuleTree(job.id, held, cancelled))


async def list_jobs(call: LiveCall, request: requests.JobsQuery) -> None:
    if request.jobs is None:
        jobs = call.state.jobs_owned(lambda name, group: request.owner in (None, name))
        jobs += call.history.jobs(request.owner, max(0, min(request.ended, MAX_ENDED)))
    else:
        jobs = _named(call, request.jobs, request.tree)
    await _tell(call, sorted(jobs, key=lambda job: job.id))


async def follow(call: LiveCall, request: requests.Follow) -> None:
    roots = set(request.jobs or ())
    news: dict[tuple[int, str], JobInfo] = {}  # A slow reader misses counts, but never a state.
    arrived = asyncio.Event()

    def note(job: Job) -> None:
        mine = job.id in roots or (request.tree and not roots.isdisjoint(job.ancestors))
        if mine or request.jobs is None:
            info = summary(call.state, call.history, job)
            news.pop((info.id, info.state), None)
            news[info.id, info.state] = info
            arrived.set()

    def alive(root: int) -> bool:
        return root in call.state.jobs or (request.tree and root in call.state.descendants)

    if request.jobs is None:
        histories = reversed([*call.history.jobs(None, MAX_ENDED, since=request.since)])
        first = [*histories, *call.state.jobs.values()]
    else:
        first = _named(call, request.jobs, request.tree)
    awaited = list(roots)
    with call.watching(() if request.tree else awaited, note):
        await _tell(call, first)
        while True:
            while awaited and not alive(awaited[-1]):
                awaited.pop()
            await call.flush()  # Whatever has ended is committed by now, and so in the news.
            if news:
                call.reply(list(news.values()))
                news.clear()
                arrived.clear()
            elif awaited or request.jobs is None:
                await arrived.wait()
            else:
                return


async def publish(call: LiveCall, request: requests.PublishCounts) -> None:
    call.apply(events.Publish(request.job, None, call.user.name, request.counts))


async def why(call: LiveCall, request: requests.WhyQuery) -> None:
    job = call.find(request.job)
    trusted = call.may_control(job)
    found = explain(call.state, call.history, job, call.spooler.launching, trusted)
    if trusted:
        found.reasons.extend(await held_programs.reasons(call, job))
    call.reply(found)


async def accounts(call: LiveCall, request: requests.UsageQuery) -> None:
    """An attempt that ends meanwhile comes twice, and the later record is the true one."""
    jobs = _named(call, [request.job], request.tree)
    running = await running_records(call, jobs)
    for start in range(0, len(running), SLICE):
        call.reply(running[start : start + SLICE])
    for job in jobs:
        position = 0
        while records := call.history.records(job.id, position, SLICE):
            position = records[-1][0]
            call.reply([record for _, record in records])
            await call.flush()


async def outputs(call: LiveCall, request: requests.OutputsQuery) -> None:
    job = call.find(request.job)
    call.require_control(job)
    task = job.spec.tasks.first if request.task is None else request.task
    if task not in job.spec.tasks:
        raise Refusal(f"job {job.id} has no task {task}; it has {job.spec.array or 'no tasks'}")
    if job.spec.lease or (job.spec.attached_to and not _has_detached(call, job)):
        raise Refusal(f"job {job.id} has no output files: it printed where it was started")
    while request.once and job.id in call.state.jobs:
        job = call.state.jobs[job.id]
        if task not in (job.waiting if request.once == "started" else call.state.unfinished(job)):
            break
        await call.changed(job.id)
    launch = call.spooler.launching.launch(job, _attempt(call, job, task), call.payload(job))
    call.reply(_outputs(launch))


def _has_detached(call: LiveCall, job: Job) -> bool:
    return job.spec.dialect == "native" and call.payload(job).stdout != os.fsencode(os.devnull)


def _attempt(call: LiveCall, job: Job, task: int) -> Attempt:
    """Enough of the task's last attempt, or of one to come, to name its output files."""
    running = call.state.running.get(job.id, {}).get(task)
    histories = (r.grant for _, r in reversed(call.history.records(job.id)) if task in r.tasks)
    grant = running.grant if running else next(histories, None) or Grant("", ())
    steps = (Step(Stage.JOB, call.state.site.master),)
    return Attempt(AttemptId(job.id, task, 1), grant, Placement.MASTER, False, 0, steps)


def _outputs(launch: Launch) -> list[requests.Output]:
    streams = (launch.stdout, launch.stdout_name), (launch.stderr, launch.stderr_name)
    return [
        requests.Output(os.path.join(launch.directory, path), name)
        for path, name in streams
        if path is not None
    ]


def _named(call: LiveCall, numbers: Iterable[int], tree: bool, ended: bool = True) -> list[Job]:
    found: dict[int, Job] = {}
    for number in numbers:
        live = call.state.descendants.get(number, ()) if tree else ()
        found |= {each: call.state.jobs[each] for each in live}
        if live and number not in call.state.jobs and not call.history.job(number):
            continue  # The tree has outlived the history of its root.
        root = found[number] = call.find(number)
        found |= {job.id: job for job in call.history.descendants(root)} if tree and ended else {}
    return [found[number] for number in sorted(found)]


async def _tell(call: LiveCall, jobs: list[Job]) -> None:
    for start in range(0, len(jobs), SLICE):
        call.reply([summary(call.state, call.history, job) for job in jobs[start : start + SLICE]])
        await call.flush()


ANSWERS: dict[type[requests.BaseRequest], Callable[[LiveCall, Any], Awaitable[None]]] = {
    requests.SubmitJobs: submit,
    requests.ActOnJobs: act,
    requests.JobsQuery: list_jobs,
    requests.Follow: follow,
    requests.PublishCounts: publish,
    requests.FollowChildren: follow_children,
    requests.WhyQuery: why,
    requests.RetryPrograms: held_programs.retry,
    requests.UsageQuery: accounts,
    requests.OutputsQuery: outputs,
}
