"""A job: what was asked for, and how far its tasks have come."""

from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from nodeagent.protocol.attempt import Rule, User
from spooler.model.job_rules import ArrayPart, HoldReason, JobRules, LastRun
from spooler.model.needs import Needs
from spooler.model.task_set import NO_TASKS, ONLY_TASK, TaskSet


class Placement(StrEnum):
    AUTO = "auto"
    MASTER = "master"
    NODE = "node"


class Condition(StrEnum):
    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ENDED = "ended"


class Hold(StrEnum):
    USER = "user"
    OPERATOR = "operator"
    SYSTEM = "system"


class MailWhen(StrEnum):
    """When to send mail."""

    BEGIN = "begin"
    END = "end"
    ABORT = "abort"
    SUSPEND = "suspend"
    FAIL = "fail"  # An abort, or an exit status other than 0.
    REQUEUE = "requeue"  # A run is over, and the task will have another.
    STUCK = "stuck"  # A dependency can never be met.
    TIME_LIMIT = "time limit"
    TIME_LIMIT_50 = "time limit 50"  # These three need a `kill_wait`.
    TIME_LIMIT_80 = "time limit 80"
    TIME_LIMIT_90 = "time limit 90"


class Recipients(StrEnum):
    """Who gets a signal that a user has asked for."""

    JOB_STEPS = "job steps"
    SCRIPT = "script"  # Its own process, and none of its children.
    ALL = "all"


class TimeWarning(Struct, frozen=True):
    signal: int
    seconds: float  # Before the time limit.
    to: Recipients


class Dependency(Struct, frozen=True, omit_defaults=True):
    job: int
    condition: Condition = Condition.ENDED
    each_task: bool = False  # Each task waits for its counterpart, not for the whole array.
    tree: bool = False  # The job counts as ended only when all of its descendants have.
    task: int | None = None  # Only this task of the array counts.


class JobSpec(Struct, frozen=True, omit_defaults=True):
    """The part of a request that decisions and listings use. It stays in memory."""

    name: str
    dialect: str  # Whose conventions its tasks run under.
    needs: Needs = Needs()
    array: TaskSet | None = None
    max_running: int = 0
    placement: Placement | None = None  # None for the site's default.
    dependencies: tuple[Dependency, ...] = ()
    cancel_if_stuck: bool = False  # A task whose dependency can never be met does not wait.
    not_before: float = 0
    priority: int = 0  # Higher goes first.
    rerunnable: bool | None = None  # None for the queue's default.
    immediate: bool = False  # It is cancelled unless it starts at once.
    attached_to: str = ""  # The host of the client that will start its program.
    notify: bool = False  # USR2 comes before a kill, and USR1 before a suspension.
    requeue_status: int | None = None  # An exit status that means "run me again".
    error_status: int | None = None  # One that means "keep me until someone has looked".
    ends_on_error: bool = False  # A task that would wait for a repair fails instead.
    lease: float = 0  # Makes it a claim, which runs nothing and ends unless renewed in time.
    account: str = ""
    mail_on: tuple[MailWhen, ...] = ()
    mail_to: tuple[str, ...] = ()
    parts: tuple[ArrayPart, ...] = ()  # If its tasks differ. `needs` and `priority` are one part's.
    held: TaskSet = NO_TASKS  # From the start.
    job_rules: JobRules | None = field(default=None, name="conduct")
    staged: bool = False  # Steps of the dialect's fetch files before it, and deliver them after.
    logged: bool = False  # Its events go into its owner's log.
    elastic: bool = False  # `needs` is then each program's, and its script holds no slot.
    max_slots: int = 0  # That an elastic task holds at once; 0 for no cap.
    any_dependency: bool = False  # One that is met is enough.
    kill_wait: float = 0  # Seconds between TERM and KILL at a cancel, a requeue or its time limit.
    time_warning: TimeWarning | None = None  # Only with a `kill_wait`.
    tasks_have_ids: bool = False  # Its tasks take the job ids just below its own, in their order.
    mail_once: bool = False  # An array's mail is for the whole, and not for each task.
    stays_listed: bool = False  # Its dialect may list its ended tasks, until they are removed.

    @property
    def tasks(self) -> TaskSet:
        return self.array or ONLY_TASK

    @property
    def moves_script(self) -> bool:
        """On a login node, an elastic job's script runs in a slot, and its programs spread."""
        return self.elastic and self.placement is Placement.NODE

    def with_part(self, tasks: TaskSet, needs: Needs, priority: int | None = None) -> "JobSpec":
        """These tasks get other needs. With no priority, they keep theirs."""
        merged: dict[tuple[Needs, int], TaskSet] = {}
        for part in self.parts or (ArrayPart(self.tasks, self.needs, self.priority),):
            changed = needs, part.priority if priority is None else priority
            kept = part.needs, part.priority
            for key, some in ((kept, part.tasks - tasks), (changed, part.tasks & tasks)):
                if some:
                    merged[key] = merged.get(key, NO_TASKS) | some
        parts = sorted((ArrayPart(v, *k) for k, v in merged.items()), key=lambda p: -p.priority)
        lead, several = parts[0], tuple(parts) if len(parts) > 1 else ()
        return replace(self, needs=lead.needs, priority=lead.priority, parts=several)

    def needs_of(self, task: int) -> Needs:
        return next((part.needs for part in self.parts if task in part.tasks), self.needs)


class Payload(Struct, frozen=True, omit_defaults=True):
    """The bulky and private part of a request. It stays in the store until a task starts."""

    argv: tuple[bytes, ...]  # With a script, only its arguments.
    directory: bytes
    environment: tuple[bytes, ...] = ()
    script: bytes | None = None
    umask: int = 0o022
    stdin: bytes = b"/dev/null"
    stdout: bytes = b"/dev/null"
    stderr: bytes | None = None  # None joins it to stdout.
    terminal: bool = False  # An attached job that runs on a node gets a terminal there.
    rules: tuple[Rule, ...] = ()
    commands: str = "gridengine"  # The dialect whose qsub is on the job's PATH.
    request: bytes = b""  # Whatever else the dialect must remember, in its own encoding.


class SubmittedBy(Struct, frozen=True, array_like=True):
    """Which attempt of its parent submitted a job, and a digest of the work."""

    task: int
    attempt: int
    work: bytes


class Job(Struct, omit_defaults=True):
    id: int
    owner: User
    group: str
    submitted: float
    spec: JobSpec
    waiting: TaskSet  # The tasks that neither run nor have ended.
    holds: dict[Hold, TaskSet] = {}
    errors: dict[int, str] = {}  # Waiting tasks that need a person, and why.
    unmet: tuple[Dependency, ...] = ()
    # Waiting tasks whose dependency can never be met, and why.
    stuck: TaskSet = field(default=NO_TASKS, name="doomed")
    stuck_reason: str = field(default="", name="doom")
    stuck_mailed: bool = False
    attempts_made: dict[int, int] = {}  # Only for tasks that went back to waiting.
    exits: dict[int, int] = {}  # How often their programs have exited, if its rules ask.
    last_runs: dict[int, LastRun] = {}  # Likewise, for a job that has rules.
    times_held: dict[int, TaskSet] = {}  # The tasks that have been held for a reason, by how often.
    hold_reasons: tuple[HoldReason, ...] = ()
    part: TaskSet | None = None  # The tasks of the part whose turn it is.
    started: float = 0  # When its first task did.
    ended: float = 0
    failed: int = 0  # Tasks that ended other than with status 0, cancelled ones included.
    ancestors: tuple[int, ...] = ()  # The job that submitted it comes last.
    holds_children: bool = False  # Its tree is held, so what it submits is too.
    bars_children: bool = False  # Its tree is cancelled.
    origin: SubmittedBy | None = None
    interrupted: frozenset[int] = frozenset()  # Waiting tasks whose last attempt was cut off.
    closed_a_queue: bool = False  # One of its prep or clean-up scripts has; no other will.
    fault: str = ""  # Why the spooler has held or ended it, after a bug of its own.
    published: dict[str, int] = {}  # What it last said of its own progress.
    # What has happened to it, apart from its attempts.
    timeline: tuple[tuple[float, str], ...] = field(default=(), name="story")

    @property
    def parent(self) -> int:
        return self.ancestors[-1] if self.ancestors else 0

    @property
    def held(self) -> TaskSet:
        held = NO_TASKS
        for tasks in self.holds.values():
            held |= tasks
        return held

    def hold_reason(self, task: int) -> HoldReason | None:
        return next((reason for reason in self.hold_reasons if task in reason.tasks), None)

    def label(self, task: int) -> str:
        return f"{self.id}.{task}" if self.spec.array else str(self.id)
