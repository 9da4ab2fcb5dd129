"""qalter: changes the options of a job, for the tasks that have yet to start."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spooler.dialects.call import Call
from spooler.dialects.gridengine import options, payload, spec
from spooler.dialects.gridengine.details import describe
from spooler.dialects.gridengine.errors import (
    UNREADABLE,
    Rejection,
    UsageError,
    advise,
    reporting,
    shown,
)
from spooler.dialects.gridengine.holds import change_holds, check_owner, read_command_line
from spooler.dialects.gridengine.options import Choice, Order
from spooler.dialects.gridengine.order import build
from spooler.dialects.gridengine.request import Request, decode, encode
from spooler.dialects.gridengine.targets import ONLY_WHOLE_JOBS, in_turns, not_found, targets
from spooler.dialects.suitability import why_never
from spooler.model.job import Job, JobSpec, Payload
from spooler.model.refusal import Cycle, Refusal

Part = TypeVar("Part", bound=Struct)


class Change(NamedTuple):
    """Each of the last four is a list of attributes, which the change replaces."""

    options: str  # A soft request has "-soft" in front.
    label: str
    request: str
    spec: str = ""
    needs: str = ""
    payload: str = ""


_RESOURCES = (
    "memory memory_limit gpus consumables run_time warning_time requirements queues "
    "resources exclusive memory_warning"
)

# In the order in which Grid Engine reports them.
CHANGES = (
    Change("-p", "", "priority", spec="priority"),
    Change("-a", "start time", "start_time", spec="not_before"),
    Change("-A", "account", "account", spec="account"),
    Change("-cwd -wd", "working directory", "directory", payload="directory"),
    Change("-e", "stderr path list", "stderr", payload="stderr"),
    Change("-i", "stdin path list", "stdin", payload="stdin"),
    Change("-R", "reservation behaviour", "reserve"),
    Change("-j", "output merge behaviour", "merge", payload="stderr"),
    Change("-l", "hard resource list", "hard_resources", needs=_RESOURCES),
    Change("-soft-l", "soft resource list", "soft_resources", needs="rank"),
    Change("-m", "mail options", "mail_options", spec="mail_on"),
    Change("-M", "mail list", "mail_list", spec="mail_to"),
    Change("-N", "job name", "name", spec="name"),
    Change("-hold_jid", "job id hold list", "hold_jid"),
    Change("-hold_jid_ad", "job id hold array list", "hold_jid_ad"),
    Change("-notify", "notify behaviour", "notify", spec="notify"),
    Change("-o", "stdout path list", "stdout", payload="stdout"),
    Change("-P", "project", "project", needs="project"),
    Change("-pe", "parallel environment", "environment", needs="environment"),
    Change("-pe", "slot range", "slots", needs="min_slots max_slots"),
    Change("-binding", "binding", ""),
    Change("-q", "hard queue list", "hard_queues", needs="queues"),
    Change("-soft-q", "soft queue list", "soft_queues", needs="rank"),
    Change("-r", "restart behaviour", "rerunnable", spec="rerunnable"),
    Change("-S", "shell list", "interpreter", payload="argv"),
    Change("-v -V", "environment", "variables all_variables", payload="environment"),
    Change("--", "script arguments", "arguments", payload="argv"),
    Change("-ac -dc -sc", "context", "context"),
    Change("-tc", "task concurrency", "max_running", spec="max_running"),
)


@reporting
async def qalter(call: Call) -> int:
    choices, order, selectors, tail = await read_command_line(call)
    if order.help:
        call.out(options.usage("qalter", "JOB,... [-- ARGUMENT...]"))
        return 0
    used = {*_used_options(choices), *tail[:1]}
    changes = [change for change in CHANGES if used.intersection(change.options.split())]
    if changes and any(selector.tasks for selector in selectors):
        raise UsageError(ONLY_WHOLE_JOBS, UNREADABLE, named=False)
    status = 0
    for selector in selectors:
        jobs = targets(call, selector, order.users)
        if not jobs:
            call.out(shown(not_found(selector, order.users) + "\n"))
            status = 1
        async for job in in_turns(call, jobs):
            try:
                lines = _alter(call, job, choices, changes, tail[1:])
                if order.holds and not order.verify:
                    change_holds(call, job, selector, order.holds)
                call.out("".join(f"{line}\n" for line in lines))
            except Refusal as refusal:
                call.out(shown(f"{_worded(refusal)}\n"))
                advise(call, refusal)
                status = 1
    return status


def _used_options(choices: list[Choice]) -> Iterable[str]:
    soft = False
    for choice in choices:
        name = choice.option.name
        soft = name == "-soft" or (soft and name != "-hard")
        yield f"-soft{name}" if soft and name in ("-l", "-q") else name


def _alter(
    call: Call, job: Job, choices: list[Choice], changes: list[Change], arguments: list[str]
) -> list[str]:
    """Returns the lines that report it."""
    check_owner(call, job)
    load = call.payload(job)
    before = decode(job.spec.dialect, load.request)
    before.hard_queues = before.hard_queues if before.program else job.spec.needs.queues
    order = build(choices, Request(context=before.context, arguments=tuple(arguments)))
    request = order.request = _taking(before, order.request, (each.request for each in changes))
    _check(call, job, request, changes, is_ours=bool(before.program))
    wanted = _new_spec(call, job, request, changes) if changes else job.spec
    if order.verify:
        return describe(wanted, request, job.owner, job.group).splitlines()
    if verdict := _validate(call, job, wanted, order.validation):
        return verdict
    if changes:
        new_load = _new_payload(call, job, load, order, changes) if before.program else None
        call.alter(job, wanted, new_load)
    return [line for change in changes for line in _report(call, job, request, change)]


def _check(call: Call, job: Job, request: Request, changes: list[Change], is_ours: bool) -> None:
    for change in changes:
        lasts = change.spec or change.needs or change.options.startswith("-hold")
        if not is_ours and not lasts:
            problem = f"denied: the {change.label} of job {job.id} cannot change"
            raise Rejection(problem, "another command than Grid Engine's qsub submitted it")
        raises = change.spec == "priority" and request.priority > max(job.spec.priority, 0)
        if raises and not call.is_manager:
            raise Rejection(f'denied: "{call.user.name}" must be operator to increase job priority')
        if change.spec == "max_running" and job.spec.array is None:
            raise Rejection('invalid option argument "task concurrency"', "-tc needs an array")


def _new_spec(call: Call, job: Job, request: Request, changes: list[Change]) -> JobSpec:
    spec.normalise(call.state.site, request)
    relinked = {each.request for each in changes} & {"hold_jid", "hold_jid_ad"}
    # Names were bound at submission, and are not looked up again for another option's sake.
    asked = replace(
        request, hold_tree=(), **dict.fromkeys({"hold_jid", "hold_jid_ad"} - relinked, ())
    )
    if array := job.spec.array:
        asked.tasks = request.tasks or (array.first, array.last, array.step)
    fresh = spec.spec_of(call, asked, job.owner.uid)
    kept = (
        link
        for link in job.spec.dependencies
        if link.tree or ("hold_jid_ad" if link.each_task else "hold_jid") not in relinked
    )
    return replace(
        _taking(job.spec, fresh, (each.spec for each in changes)),
        needs=_taking(job.spec.needs, fresh.needs, (each.needs for each in changes)),
        dependencies=(*kept, *fresh.dependencies),
    )


def _new_payload(
    call: Call, job: Job, load: Payload, order: Order, changes: list[Change]
) -> Payload:
    payload.settle_directory(call, order.request, job.owner.name)
    payload.settle_interpreter(call, order.request)
    fresh = payload.payload_of(call, order, load.script, job.owner.name)
    fresh = replace(fresh, environment=payload.exchange_variables(load, call, order))
    changed = _taking(load, fresh, (each.payload for each in changes))
    return replace(changed, request=encode(order.request))


def _taking(old: Part, new: Part, attributes: Iterable[str]) -> Part:
    return replace(old, **{name: getattr(new, name) for name in " ".join(attributes).split()})


def _validate(call: Call, job: Job, wanted: JobSpec, level: str) -> list[str]:
    """The verdict, if that is all that -w asks for."""
    if level == "n":
        return []
    if level in "pv" and not job.waiting - job.held:
        return ["verification: job is already running or is held"]
    obstacle = why_never(call, wanted, job.owner, job.group)
    if obstacle and level == "w":
        call.out("warning: no suitable queues\n")
    elif obstacle:
        raise Rejection(f"Job {job.id} cannot run: {obstacle}\nverification: no suitable queues")
    return ["verification: found suitable queue(s)"] if level in "pv" else []


def _report(call: Call, job: Job, request: Request, change: Change) -> Iterable[str]:
    if change.spec == "priority":
        who = f"{call.user.name}@{call.host}"
        yield f"{who} sets scheduling priority of job {job.id} to {request.priority}"
        return
    yield f"modified {change.label} of job {job.id}"
    if change.options.startswith("-hold"):
        each_task = change.request == "hold_jid_ad"
        live = [str(link.job) for link in job.spec.dependencies if link.each_task == each_task]
        named = getattr(request, change.request)
        gone = [text for text in named if text.isdigit() and text not in live]
        yield f"   blocking jobs: {','.join(live) or 'NONE'}"
        yield f"   exited jobs:   {','.join(gone) or 'NONE'}"


def _worded(refusal: Refusal) -> str:
    if not isinstance(refusal, Cycle):
        return str(refusal)
    job, other = refusal.job, refusal.through
    if job == other:
        return f'denied: job "{job}" may not be its own jobnet predecessor'
    return f"job {job} dependency change would generate a dependency cycle with job {other}"
