"""Turns a request into the part of a job that the scheduler sees, refusing what cannot be."""

import re
from fnmatch import fnmatchcase

from msgspec.structs import replace

from nodeagent.protocol.text import printable
from spooler.classad import quote
from spooler.dialects.call import Call
from spooler.dialects.gridengine import resources
from spooler.dialects.gridengine.errors import Rejection
from spooler.dialects.gridengine.request import NO_MAXIMUM, Request
from spooler.dialects.gridengine.selection import find_named
from spooler.model.job import Dependency, Job, JobSpec, MailWhen
from spooler.model.needs import Needs
from spooler.model.site import ALL_HOSTS, Queue, Site
from spooler.model.task_set import TaskSet
from spooler.schedule.ads import named_by

MAX_NAME = 511
MAX_TASK = 2**31 - 1
REQUEUE_STATUS, ERROR_STATUS = 99, 100

_MAIL_LETTERS = {"b": MailWhen.BEGIN, "e": MailWhen.END, "a": MailWhen.ABORT, "s": MailWhen.SUSPEND}
_JOB_ID = re.compile(r"([0-9]{1,18})(\.[0-9]+(-[0-9]+:[0-9]+)?)?")


def spec_of(call: Call, request: Request, uid: int) -> JobSpec:
    """Names in `-hold_jid` are looked up among `uid`'s jobs. Raises a Rejection."""
    if len(request.name) > MAX_NAME:
        raise Rejection(f"string is longer than {MAX_NAME}; this is not allowed for objectnames")
    array = _array(request)
    return JobSpec(
        name=printable(request.name),
        dialect="gridengine",
        needs=_needs(call, request),
        array=array,
        max_running=request.max_running,
        dependencies=_dependencies(call, request, uid),
        not_before=request.start_time,
        priority=request.priority,
        rerunnable=request.rerunnable,
        immediate=request.immediate,
        notify=request.notify,
        ends_on_error=request.ends_on_error,
        requeue_status=REQUEUE_STATUS,
        error_status=ERROR_STATUS,
        account=printable(request.account),
        mail_on=tuple(_MAIL_LETTERS[each] for each in request.mail_options if each != "n"),
        mail_to=tuple(map(printable, request.mail_list)),
    )


def normalise(site: Site, request: Request) -> None:
    request.hard_resources = resources.normalise(site, request.hard_resources)
    request.soft_resources = resources.normalise(site, request.soft_resources)


def default_name(request: Request) -> str:
    program = request.program
    if request.binary and request.through_shell:
        program = re.split(r"[\s;|&<>]", program.strip(), maxsplit=1)[0]
    return (program.rstrip("/").rpartition("/")[2] or "job")[:MAX_NAME]


def _array(request: Request) -> TaskSet | None:
    if request.tasks is None:
        if request.max_running:
            raise Rejection('invalid "task concurrency" value in job request', "-tc needs -t")
        return None
    first, last, step = request.tasks
    if first == 0:
        raise Rejection("job rejected: 0 is an invalid task id", "tasks count from 1")
    if max(last, step) > MAX_TASK:
        raise Rejection(f"job rejected: you tried to submit a job with more than {MAX_TASK} tasks")
    return TaskSet.span(first, last, step)


def _needs(call: Call, request: Request) -> Needs:
    site = call.state.site
    needs = resources.needs_of(site, request.hard_resources, request.soft_resources)
    if request.project and request.project not in site.projects:
        problem = f'job rejected: the requested project "{request.project}" does not exist'
        raise Rejection(problem, "`qconf -sprjl` lists the projects")
    if request.environment:
        _check_environment(site, request)
    for queue in (*request.hard_queues, *request.soft_queues):
        _check_queue(call, queue)
    for name, host in request.hard_resources:
        if name == "hostname" and re.fullmatch(r"[\w.-]+", host) and not _is_node(call, host):
            raise Rejection(f'can\'t resolve hostname "{host}"', "`qhost` lists the nodes")
    preferred = resources.rank_of(_queue_preference(site, queue) for queue in request.soft_queues)
    return replace(
        needs,
        min_slots=request.slots[0],
        max_slots=request.slots[1],
        environment=request.environment,
        queues=_both(request.hard_queues, needs.queues),
        project=request.project,
        rank=" + ".join(filter(None, (needs.rank, preferred))),
    )


def _both(queues: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """What -q allows, narrowed by `-l qname`."""
    if not queues or not names:
        return queues or tuple(map(printable, names))
    kept = [q for q in queues if any(fnmatchcase(q.partition("@")[0], name) for name in names)]
    if not kept:
        raise Rejection("-q and -l qname name no queue in common", "drop one of them")
    return tuple(kept)


def _queue_preference(site: Site, pattern: str) -> str:
    """A rank judges nodes, so to prefer a queue is to prefer the nodes that it covers."""
    wanted, _, host = pattern.partition("@")
    covered = "|".join(site.expand(each) for queue in _queues(site, wanted) for each in queue.hosts)
    host = site.expand(host)
    return " && ".join(
        f"globMatch({quote(each)}, TARGET.Machine)" for each in (covered, host or "*")
    )


def _queues(site: Site, pattern: str) -> list[Queue]:
    return [
        queue
        for queue in site.queues.values()
        if any(fnmatchcase(name, pattern) for name in (queue.name, *queue.aliases))
    ]


def _check_environment(site: Site, request: Request) -> None:
    if not any(fnmatchcase(name, request.environment) for name in site.environments):
        raise Rejection(
            "job rejected: the requested parallel environment "
            f'"{request.environment}" does not exist',
            f"this cluster has {', '.join(site.environments) or 'none'}",
        )
    if request.slots[0] == 0:
        raise Rejection('"job" rejected: pe range must be greater than zero')
    if request.slots[1] > NO_MAXIMUM:
        raise Rejection(f'"job" rejected: pe range must be {NO_MAXIMUM} at most')


def _check_queue(call: Call, pattern: str) -> None:
    wanted, at, host = pattern.partition("@")
    known = _queues(call.state.site, wanted)
    is_group = host == ALL_HOSTS or any(fnmatchcase(n, host) for n in call.state.site.host_groups)
    if not known or not pattern.isprintable() or (at and not is_group and not _is_node(call, host)):
        problem = f'Job was rejected because job requests unknown queue "{pattern}"'
        raise Rejection(problem, "`qselect` lists the queues")


def _is_node(call: Call, pattern: str) -> bool:
    nodes = call.state.nodes
    return pattern in nodes or any(named_by(name, (pattern,)) for name in nodes)


def _dependencies(call: Call, request: Request, uid: int) -> tuple[Dependency, ...]:
    """A job that has ended, or never was, holds nothing back."""
    found = [Dependency(job.id) for job in predecessors(call, request.hold_jid, uid)]
    roots = [job.id for job in predecessors(call, request.hold_tree, uid)]
    roots += [int(by_id[1]) for by_id in map(_JOB_ID.fullmatch, request.hold_tree) if by_id]
    found += [Dependency(root, tree=True) for root in dict.fromkeys(roots)]
    not_an_array = 'Can only specify "-hold_jid_ad" option with an array job (using "-t" option)'
    if request.hold_jid_ad and request.tasks is None:
        raise Rejection(not_an_array)
    for job in predecessors(call, request.hold_jid_ad, uid):
        theirs = job.spec.array
        if theirs is None or request.tasks is None:
            raise Rejection(not_an_array, f"job {job.id} is no array; use -hold_jid")
        first, last, _ = request.tasks
        if first != theirs.first or not theirs.last <= last < theirs.last + theirs.step:
            raise Rejection(
                "This array job must have the same range of sub-tasks as the dependent array job "
                "specified with -hold_jid_ad",
                f"job {job.id} has the tasks {theirs}",
            )
        found.append(Dependency(job.id, each_task=True))
    return tuple(found)


def predecessors(call: Call, texts: tuple[str, ...], uid: int) -> list[Job]:
    """The live jobs that a `-hold_jid` list names. An array may be as -terse prints it."""
    jobs: dict[int, Job] = {}
    for text in texts:
        by_id = _JOB_ID.fullmatch(text)
        named = [] if by_id and not by_id[2] else find_named(call.state, printable(text), uid)
        if by_id and not named:
            job = call.state.jobs.get(int(by_id[1]))
            if by_id[2] and not (by_id[3] and (job is None or _is_whole(job, by_id[2]))):
                cure = "wait for the whole job by its number, or task by task with -hold_jid_ad"
                raise Rejection(f'denied: job "{text}" not found', cure)
            named = [job] if job else []
        jobs.update((job.id, job) for job in named)
    return list(jobs.values())


def _is_whole(job: Job, suffix: str) -> bool:
    first, last, step = (int(part[:18]) for part in re.split("[-:]", suffix[1:]))
    return step > 0 and job.spec.array == TaskSet.span(first, last, step)
