"""Setting and lifting holds, for qhold, qrls and `qalter -h`."""

from spooler.dialects.call import Call
from spooler.dialects.gridengine import options
from spooler.dialects.gridengine.errors import SYNTAX, Rejection, UsageError, shown
from spooler.dialects.gridengine.options import Choice, Order
from spooler.dialects.gridengine.order import OptionReader, build
from spooler.dialects.gridengine.request import Request
from spooler.dialects.gridengine.selection import BadJobList, Selector, parse_job_list
from spooler.dialects.gridengine.targets import (
    EVERY_JOB,
    chosen_tasks,
    in_turns,
    not_found,
    targets,
)
from spooler.model.events import ReleaseHold, SetHold
from spooler.model.job import Hold, Job
from spooler.model.task_set import NO_TASKS

NO_SUCH_JOB, NOT_MANAGER, NOT_OWNER = 3, 10, 18
MAX_LINES = 75_000  # Past Grid Engine's largest array, one line stands for all of the tasks.

_HOLDS = {"u": Hold.USER, "o": Hold.OPERATOR, "s": Hold.SYSTEM}
_RANKS = {Hold.OPERATOR: "operator", Hold.SYSTEM: "manager"}


class HoldDenied(Rejection):
    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


async def read_command_line(call: Call) -> tuple[list[Choice], Order, list[Selector], list[str]]:
    """Options may follow the jobs. What comes after `--` is returned last, with the `--`."""
    choices, operands = await OptionReader(call).command_line(mixed=True)
    end = operands.index("--") if "--" in operands else len(operands)
    order = build(choices, Request())
    try:
        selectors = parse_job_list(operands[:end])
    except BadJobList as error:
        raise UsageError(str(error), SYNTAX, named=False) from None
    if not selectors and not order.users and not order.help:
        raise UsageError(options.usage(call.command, "JOB,...").rstrip(), 1, named=False)
    return choices, order, selectors or [EVERY_JOB], operands[end:]


async def hold_command(call: Call, *, lifts: bool) -> int:
    try:
        _, order, selectors, _ = await read_command_line(call)
    except UsageError as error:
        if error.named:  # Grid Engine's qhold and qrls are qalter, and say so.
            error.named, error.text = False, f"qalter: {error.text}"
        raise
    if order.help:
        call.out(options.usage(call.command, "JOB,..."))
        return 0
    letters = order.holds.lower() or "u"
    letters = letters.replace("n", "uos").upper() if lifts else letters
    status = 0
    for selector in selectors:
        jobs = targets(call, selector, order.users)
        if not jobs:
            call.out(shown(not_found(selector, order.users) + "\n"))
            status = NO_SUCH_JOB
        async for job in in_turns(call, jobs):
            try:
                change_holds(call, job, selector, letters)
            except HoldDenied as denied:
                call.out(f"{denied}\n")
                status = denied.status
    return status


def check_owner(call: Call, job: Job) -> None:
    if not call.may_control(job):
        rule = f"must be at least owner of job {job.id} to change job attributes"
        raise HoldDenied(f'denied: "{call.user.name}" {rule}', NOT_OWNER)


def change_holds(call: Call, job: Job, selector: Selector, letters: str) -> None:
    """A small letter sets a hold and a capital lifts it. Tasks that change are reported."""
    check_owner(call, job)
    tasks, changed, changes = chosen_tasks(call, job, selector), NO_TASKS, []
    for letter in dict.fromkeys(letters.replace("n", "UOS")):
        hold, sets = _HOLDS[letter.lower()], letter.islower()
        held = job.holds.get(hold, NO_TASKS)
        if not (affected := tasks - held if sets else tasks & held):
            continue
        if hold in _RANKS and not call.is_manager:
            rank, act = _RANKS[hold], "set" if sets else "remove"
            problem = f'denied: "{call.user.name}" must be {rank} to {act} {rank} hold'
            raise HoldDenied(problem, NOT_MANAGER)
        changed |= affected
        event = SetHold if sets else ReleaseHold
        changes.append(event(job.id, tasks if selector.tasks else None, call.user.name, hold))
    for change in changes:
        call.apply(change)
    if job.spec.array is None:
        call.out(f"modified hold of job {job.id}\n" if changed else "")
    elif len(changed) > MAX_LINES:
        call.out(f"modified hold of job-array tasks {job.id}.{changed}\n")
    else:
        call.out("".join(f"modified hold of job-array task {job.id}.{task}\n" for task in changed))
