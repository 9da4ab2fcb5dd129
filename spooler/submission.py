"""A job as a Python program describes it. `spooler.api` exports the two public classes."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.rule_file import RuleError, parse_rules
from nodeagent.protocol.text import printable
from spooler import validation
from spooler.model.job import Condition, Dependency, JobSpec, Payload, Placement
from spooler.model.needs import Needs
from spooler.model.refusal import Refusal
from spooler.model.requests import NewJob
from spooler.model.task_set import TaskSet

Text = str | bytes | os.PathLike[str]

# The spooler checks their ranges.
_PLAIN_TYPES: dict[str, Any] = {
    **dict.fromkeys(("job", "max_running", "memory", "gpus", "count", "slots", "priority"), int),
    **dict.fromkeys(("run_time", "lease"), float),
    **dict.fromkeys(("requirements", "rank"), str),
    **dict.fromkeys(("held", "each_task", "tree", "elastic"), bool),
    "max_slots": int,
    "queue": str | None,
    "rerunnable": bool | None,
    "consumables": dict[str, int] | None,
    "placement": Placement | None,
    "condition": Condition,
}


@dataclass(frozen=True)
class After:
    """A dependency on a job, which may already have ended."""

    job: int
    condition: Literal["started", "succeeded", "failed", "ended"] = "succeeded"
    _: KW_ONLY
    each_task: bool = False  # Each task of this array waits for the same task of that one.
    tree: bool = False  # That job and all that it submits count as one.


@dataclass(frozen=True)
class Submission:
    """In `stdin`, `stdout` and `stderr`, "{job}" and "{task}" stand for those numbers."""

    command: Sequence[Text] = ()  # With a script, only its arguments.
    _: KW_ONLY
    script: str | bytes | None = None  # Its text, which is stored with the job.
    name: str | None = None
    directory: Text | None = None  # By default the caller's, like the environment.
    environment: Mapping[str, str] | None = None
    stdin: Text = os.devnull
    stdout: Text = os.devnull
    stderr: Text | None = None  # By default it joins stdout.
    tasks: range | None = None  # Makes it an array; a task finds its number in $BPSPOOL_TASK.
    max_running: int = 0
    slots: int = 1  # On any nodes.
    memory: int = 0  # Bytes for each slot: set aside, and the limit.
    gpus: int = 0  # On each node.
    run_time: float = 0  # Seconds.
    consumables: Mapping[str, int] | None = None
    queue: str | None = None
    requirements: str = ""  # ClassAd expressions.
    rank: str = ""
    placement: Literal["auto", "master", "node"] | None = None
    after: Sequence[After] = ()
    priority: int = 0
    held: bool = False
    rerunnable: bool | None = None
    elastic: bool = False  # Each heavy program takes a slot, with `memory` and `gpus` of its own.
    max_slots: int = 0  # That an elastic task holds at once; 0 for no cap.


@dataclass(frozen=True)
class InheritedEnvironment:
    """What jobs inherit from the calling process."""

    directory: bytes
    environment: tuple[bytes, ...]
    umask: int
    rules: tuple[Rule, ...]


def inherited_environment() -> InheritedEnvironment:
    status = Path("/proc/self/status").read_bytes()  # os.umask() would disturb other threads.
    umask = int(status.partition(b"\nUmask:")[2].split()[0], 8)
    personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "bpspool/rules")
    files = [str(personal)] * os.path.isfile(personal) + [os.environ.get("BPSPOOL_RULES", "")]
    try:
        rules = [r for file in files if file for r in parse_rules(Path(file).read_bytes(), file)]
        directory = os.getcwdb()
    except RuleError as error:
        raise Refusal(str(error)) from None
    except OSError as error:
        raise Refusal(f"{error.filename or 'the current directory'}: {error.strerror}") from None
    environment = tuple(name + b"=" + value for name, value in os.environb.items())
    return InheritedEnvironment(directory, environment, umask, tuple(rules))


def job_of(given: Submission, inherited: InheritedEnvironment) -> NewJob:
    if isinstance(given.command, str | bytes):
        raise Refusal('a command is a list of words, such as ["sleep", "1"]; or use script=')
    _check_types(given)
    if given.slots < 1:
        raise Refusal("a job has at least one slot; correct `slots`")
    if given.max_slots and not given.elastic:
        raise Refusal("max_slots caps an elastic job; add elastic=True, or use `slots`")
    argv = tuple(map(os.fsencode, given.command))
    payload = Payload(
        argv=argv,
        directory=os.path.join(
            inherited.directory, os.fsencode(given.directory or inherited.directory)
        ),
        environment=tuple(os.fsencode(f"{k}={v}") for k, v in (given.environment or {}).items()),
        script=None if given.script is None else os.fsencode(given.script),
        umask=inherited.umask,
        stdin=os.fsencode(given.stdin),
        stdout=os.fsencode(given.stdout),
        stderr=None if given.stderr is None else os.fsencode(given.stderr),
        rules=inherited.rules,
    )
    program = os.path.basename(argv[0]) if argv and given.script is None else b"script"
    spec = _spec(given, printable(given.name or program))
    return NewJob(spec, payload, given.held, inherits=given.environment is None)


def claim_of(requirements: str, count: int, rank: str, lease: float, priority: int) -> NewJob:
    _check_plain(
        {
            "requirements": requirements,
            "count": count,
            "rank": rank,
            "lease": lease,
            "priority": priority,
        }
    )
    if lease <= 0:
        raise Refusal("a claim's lease is a positive number of seconds; correct it")
    needs = Needs(whole_nodes=count, requirements=requirements, rank=rank, runs_nothing=True)
    spec = JobSpec("claim", "native", needs, priority=priority, rerunnable=False, lease=lease)
    return NewJob(spec, Payload((b"claim",), b"/"))


def _check_types(given: Submission) -> None:
    _check_plain(vars(given))
    if not isinstance(given.command, Collection) or not isinstance(given.after, Collection):
        raise Refusal("`command` and `after` are lists; put their items in [ ]")
    paths = {name: getattr(given, name) for name in ("stdin", "stdout")}
    paths |= {
        name: getattr(given, name) or "" for name in ("script", "directory", "stderr", "name")
    }
    for name, value in (*paths.items(), *(("a word of command", word) for word in given.command)):
        if not isinstance(value, str | bytes | os.PathLike):
            raise Refusal(f"{name} is {value!r:.60}; write text in quotes")
    if not isinstance(given.tasks, range | None):
        raise Refusal(f"tasks is {given.tasks!r:.60}; write range(1, N + 1)")
    if not isinstance(given.environment, Mapping | None):
        raise Refusal("environment is not a mapping; write {NAME: VALUE}")
    for each in given.after:
        if not isinstance(each, After):
            raise Refusal(f"an item of after is {each!r:.60}; write After(JOB)")
        _check_plain(vars(each))


def _check_plain(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if name in _PLAIN_TYPES:
            validation.convert(value, _PLAIN_TYPES[name], name)


def _spec(given: Submission, name: str) -> JobSpec:
    tasks = given.tasks
    if tasks is not None and (not tasks or tasks.step < 0 or tasks.start < 0):
        raise Refusal(f"{tasks} has no tasks that count up from 0 or more; use range(1, N + 1)")
    needs = Needs(
        min_slots=given.slots,
        max_slots=given.slots,
        memory=given.memory,
        memory_limit=given.memory,
        gpus=given.gpus,
        consumables=tuple(sorted((given.consumables or {}).items())),
        queues=(given.queue,) if given.queue else (),
        run_time=given.run_time,
        requirements=given.requirements,
        rank=given.rank,
    )
    return JobSpec(
        name=name,
        dialect="native",
        needs=needs,
        array=None if tasks is None else TaskSet.span(tasks[0], tasks[-1], tasks.step),
        max_running=given.max_running,
        placement=Placement(given.placement)
        if given.placement
        else Placement.AUTO
        if given.elastic
        else None,
        dependencies=tuple(
            Dependency(each.job, Condition(each.condition), each.each_task, each.tree)
            for each in given.after
        ),
        priority=given.priority,
        rerunnable=given.rerunnable,
        elastic=given.elastic,
        max_slots=given.max_slots,
    )
