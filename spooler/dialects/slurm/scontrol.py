"""scontrol: shows and changes jobs, nodes and partitions."""

from collections.abc import Callable, Iterable, Iterator

from nodeagent.protocol.text import printable
from spooler.dialects import pacing
from spooler.dialects.call import Call
from spooler.dialects.options import Option
from spooler.dialects.slurm import ids, scontrol_show, selection
from spooler.dialects.slurm.errors import SlurmError, report
from spooler.dialects.slurm.ids import Target
from spooler.dialects.slurm.scontrol_update import update_job, update_nodes
from spooler.dialects.slurm.words import COMMON, VERSION, query_options, refused
from spooler.model import events
from spooler.model.job import Hold

_OPTIONS = (
    Option("oneliner", "", "put each record on one line", letter="o"),
    Option("details", "", "accepted; all that is known is shown", letter="d"),
    Option("all", "", "accepted; nothing is hidden", letter="a"),
    Option("quiet", "", "accepted; it prints only errors", letter="Q"),
    Option("local", "", "accepted; there is one cluster"),
    Option("help", "", "show this text", letter="h"),
    *COMMON[1:],
    *refused("use -o, or `bpspool jobs --json`", "json yaml"),
    *refused("leave it out", "u,uid F,future federation sibling"),
)
_SYNOPSIS = """[OPTIONS] COMMAND
  show job|node|partition [NAME], show config, show hostnames|hostlist [HOSTS], ping
  hold|release|requeue|requeuehold|suspend|resume ID...
  update JobId=ID KEY=VALUE..., update NodeName=HOSTS State=DRAIN|RESUME [Reason=TEXT]"""

Act = Callable[[Call, Target], None]


async def scontrol(call: Call) -> int:
    options, operands = query_options(call, _SYNOPSIS, _OPTIONS)
    if not operands:
        raise SlurmError("it has no prompt; give a command, such as `scontrol show job`")
    verb = _keyword(operands[0], ("show", "update", "ping", "version", *_ACTS))
    if verb == "show":
        await _show(call, operands[1:], "oneliner" in options)
    elif verb == "update":
        return _update(call, operands[1:])
    elif verb in _ACTS:
        return _each(call, ",".join(word.rpartition("=")[2] for word in operands[1:]), _ACTS[verb])
    elif verb == "ping":
        call.out(f"Slurmctld(primary) at {call.state.site.master} is UP\n")
    else:
        call.out(f"slurm {VERSION}\n")
    return 0


def _keyword(word: str, known: Iterable[str]) -> str:
    """It may be cut short."""
    names = list(known)
    if not (word and (found := [name for name in names if name.startswith(word.lower())])):
        cure = f"bpspool knows {', '.join(names)}"
        raise SlurmError(f"invalid keyword: {word}", cure=cure, bare=True)
    return word.lower() if word.lower() in found else found[0]


async def _show(call: Call, words: list[str], on_one_line: bool) -> None:
    kind, _, name = (words[0] if words else "").partition("=")
    kind = _keyword(kind, (*scontrol_show.PARAGRAPHS, *scontrol_show.LINES))
    listed = ",".join(filter(None, (name, *words[1:])))
    texts: Iterator[str]
    if kind in scontrol_show.LINES:
        texts = (printable(line) + "\n" for line in scontrol_show.LINES[kind](call, listed))
    else:
        gap, end = (" ", "\n") if on_one_line else ("\n   ", "\n\n")
        texts = (gap.join(lines) + end for lines in scontrol_show.PARAGRAPHS[kind](call, listed))
    await pacing.write(call, texts, pacing.PARAGRAPHS)


def _update(call: Call, words: list[str]) -> int:
    if len(words) > 1 and "=" not in words[0] + words[1]:  # As in `update job 12 TimeLimit=5`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    if odd := [word for word in words if "=" not in word]:
        raise SlurmError(f"Invalid input: {odd[0]}", cure="write KEY=VALUE", bare=True)
    pairs = [word.partition("=") for word in words]
    for key, _, _ in pairs:
        if key.endswith(("+", "-")) and key[:-1].lower() != "timelimit":
            cure = "only TimeLimit takes += and -=; give the new value"
            raise SlurmError(f"Invalid input: {key}=", cure=cure, bare=True)
    settings = {
        key.lower().rstrip("+-"): key[len(key.rstrip("+-")) :] + value for key, _, value in pairs
    }
    if listed := settings.pop("jobid", "") or settings.pop("job", ""):
        return _each(call, listed, lambda call, target: update_job(call, target, settings))
    if listed := settings.pop("nodename", "") or settings.pop("node", ""):
        update_nodes(call, listed, settings)
        return 0
    raise SlurmError("name what to update, with JobId=ID or NodeName=HOSTS; qconf changes queues")


def _each(call: Call, listed: str, act: Act) -> int:
    words, status = ids.split_ids(listed), 0
    if not words:
        raise SlurmError("no job is named; give one or more ids")
    targets = selection.targets(call, listed, "Invalid job id specified for job {}")
    for word, target in zip(words, targets, strict=True):
        try:
            if target is None or not ids.is_remembered(call, target.job):
                raise _cannot("Invalid job id specified", word)
            if not call.may_control(target.job):
                raise _cannot("Access/permission denied", word, f"it is {target.job.owner.name}'s")
            if target.job.id not in call.state.jobs:
                raise _cannot("Job has already finished", word, "submit it again")
            act(call, target)
        except SlurmError as error:
            status = report(call, error)
    return status


def _cannot(cause: str, job: object, cure: str = "") -> SlurmError:
    return SlurmError(f"{cause} for job {job}", cure=cure, bare=True)


def _hold(call: Call, target: Target) -> None:
    """A manager's hold on another's job is one that its owner cannot release."""
    hold = Hold.USER if target.job.owner.uid == call.user.uid else Hold.OPERATOR
    call.apply(events.SetHold(target.job.id, target.tasks, call.user.name, hold))


def _release(call: Call, target: Target) -> None:
    job, tasks, by = target.job, target.tasks, call.user.name
    if job.holds.keys() - {Hold.USER} and not call.is_manager:
        raise _cannot("Access/permission denied", job.id, "a manager holds it; ask one")
    for hold in list(job.holds):
        call.apply(events.ReleaseHold(job.id, tasks, by, hold))
    if job.errors:
        call.apply(events.ClearError(job.id, tasks, by))


def _requeue(call: Call, target: Target, held: bool = False) -> None:
    job = target.job
    if job.spec.attached_to:
        raise _cannot("Only batch jobs are accepted or processed", job.id)
    if job.spec.rerunnable is False:
        raise _cannot("Requested operation is presently disabled", job.id, "it has --no-requeue")
    if not (attempts := call.state.attempts_of(job, target.tasks)):
        raise _cannot("Job is pending execution", job.id)
    if all(attempt.cancelled for attempt in attempts):
        raise _cannot("Job/step already completing or completed", job.id, "it was cancelled")
    if held:
        _hold(call, target)
    call.apply(events.Requeue(job.id, target.tasks, call.user.name))


def _applying(event: type[events.TaskEvent]) -> Act:
    return lambda call, target: call.apply(event(target.job.id, target.tasks, call.user.name))


_ACTS: dict[str, Act] = {
    "hold": _hold,
    "uhold": _applying(events.SetHold),
    "release": _release,
    "requeue": _requeue,
    "requeuehold": lambda call, target: _requeue(call, target, held=True),
    "suspend": _applying(events.Suspend),
    "resume": _applying(events.Resume),
}
