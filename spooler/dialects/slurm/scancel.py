"""scancel: ends jobs and steps, or signals them."""

from signal import SIGKILL

from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.dialects.slurm import ids, selection, values
from spooler.dialects.slurm.entries import LIVE, live_entries, states_named
from spooler.dialects.slurm.errors import SlurmError, report
from spooler.dialects.slurm.selection import Filters
from spooler.dialects.slurm.words import COMMON, query_options, refused
from spooler.model.events import Cancel, SendSignal
from spooler.model.job import Recipients
from spooler.model.task_set import NO_TASKS, TaskSet

_FILTERS = (
    Option("user", "USER_LIST", "take these users' jobs", letter="u"),
    Option("me", "", "take your own"),
    Option("name", "NAME", "take jobs of this name", letter="n"),
    Option("jobname", "NAME", "the same", same_as="name"),
    Option("state", "STATE_LIST", "take jobs that are PENDING, RUNNING or SUSPENDED", letter="t"),
    Option("partition", "NAME", "take jobs in this partition", letter="p"),
    Option("account", "NAME", "take jobs of this account", letter="A"),
    Option("qos", "NAME", "take jobs with this --qos", letter="q"),
    Option("wckey", "NAME", "take jobs with this --wckey"),
    Option("nodelist", "HOSTS", "take jobs on these nodes", letter="w"),
)
_OPTIONS = (
    *_FILTERS,
    Option("signal", "SIGNAL", "signal the job's steps, and let it go on", letter="s"),
    Option("batch", "", "signal the script alone", letter="b"),
    Option("full", "", "signal the script, its children and the steps", letter="f"),
    Option("quiet", "", "say nothing of jobs that have ended", letter="Q"),
    Option("hurry", "", "accepted; there are no burst buffers", letter="H"),
    Option("ctld", "", "accepted; the spooler does all the work"),
    *COMMON,
    *refused("name the jobs that you mean", "i,interactive"),
    *refused("leave it out", "R,reservation sibling"),
)
_VARIABLES = {f"SCANCEL_{name.upper()}": name for name in ("account", "name", "partition", "user")}


async def scancel(call: Call) -> int:
    options, operands = query_options(
        call, "[OPTIONS] [ID[_INDEX][.STEP]...]", _OPTIONS, _VARIABLES
    )
    try:
        signal = int(values.signal_number(options["signal"])) if "signal" in options else 0
    except ValueError as error:
        raise SlurmError(f"Unknown job signal: {options['signal']}", cure=str(error)) from None
    # An unset variable in `scancel -u "$WHO"` must not come to mean every job.
    given = [each for each in _FILTERS if each.name in options]
    if any(each.values and not options[each.name].strip(", ") for each in given) or not (
        given or operands
    ):
        raise SlurmError("No job identification provided", cure="give ids, or -u, -n or --me")
    filters, states = Filters(call, options), states_named(options.get("state", "")) or LIVE
    if operands:
        targets = selection.targets(call, ",".join(operands), "Invalid job id {}")
    else:
        jobs = filters.live_jobs(call)
        targets = [
            ids.Target(job, None, "") for job in jobs if filters.users or call.may_control(job)
        ]
    status = 0
    for job, tasks, step in filter(None, targets):
        if job.id not in call.state.jobs or not filters.admit_job(job):
            continue
        chosen = NO_TASKS
        for entry in live_entries(call, job, tasks):
            if entry.state in states and filters.admit(entry):
                chosen |= entry.tasks
        if chosen and not call.may_control(job):
            denial = f"Kill job error on job id {job.id}: Access/permission denied"
            status = report(call, SlurmError(denial, cure=f"it is {job.owner.name}'s job"))
        elif chosen:
            whole = job.spec.array is None or chosen == call.state.unfinished(job)
            _act(call, job.id, None if whole else chosen, step, signal, options)
    return status


def _act(
    call: Call, job: int, tasks: TaskSet | None, step: str, signal: int, options: dict[str, str]
) -> None:
    by = call.user.name
    if step.isdigit():
        call.apply(
            SendSignal(job, tasks, by, signal or int(SIGKILL), Recipients.JOB_STEPS, int(step))
        )
    elif signal in (0, SIGKILL):
        call.apply(Cancel(job, tasks, by, force=signal == SIGKILL))
    else:
        to = Recipients.SCRIPT if "batch" in options or step else Recipients.JOB_STEPS
        call.apply(SendSignal(job, tasks, by, signal, Recipients.ALL if "full" in options else to))
