"""A job: what was asked for, and how far its tasks have come."""

from enum import StrEnum

from msgspec import Struct

from nodeagent.protocol.attempt import Rule, User
from spooler.model.conduct import Conduct, HoldReason, Part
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


class Occasion(StrEnum):
    """When to send mail."""

    BEGIN = "begin"
    END = "end"
    ABORT = "abort"
    SUSPEND = "suspend"


class Dependency(Struct, frozen=True, omit_defaults=True):
    job: int
    condition: Condition = Condition.ENDED
    each_task: bool = False  # Each task waits for its counterpart, not for the whole array.
    tree: bool = False  # The job counts as ended only when all of its descendants have.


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
    lease: float = 0  # Makes it a claim, which runs nothing and ends unless renewed in time.
    account: str = ""
    mail_on: tuple[Occasion, ...] = ()
    mail_to: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()  # If its tasks differ. `needs` and `priority` are one part's.
    held: TaskSet = NO_TASKS  # From the start.
    conduct: Conduct | None = None
    staged: bool = False  # Steps of the dialect's fetch files before it, and deliver them after.
    logged: bool = False  # What befalls it goes into its owner's log.

    @property
    def tasks(self) -> TaskSet:
        return self.array or ONLY_TASK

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


class Origin(Struct, frozen=True, array_like=True):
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
    doomed: TaskSet = NO_TASKS  # Waiting tasks whose dependency can never be met.
    doom: str = ""  # And why.
    attempts_made: dict[int, int] = {}  # Only for tasks that went back to waiting.
    exits: dict[int, int] = {}  # How often their programs have exited, if the conduct asks.
    hold_reasons: tuple[HoldReason, ...] = ()
    part: TaskSet | None = None  # The tasks of the part whose turn it is.
    started: float = 0  # When its first task did.
    ended: float = 0
    failed: int = 0  # Tasks that ended other than with status 0, cancelled ones included.
    ancestors: tuple[int, ...] = ()  # The job that submitted it comes last.
    holds_children: bool = False  # Its tree is held, so what it submits is too.
    bars_children: bool = False  # Its tree is cancelled.
    origin: Origin | None = None
    interrupted: frozenset[int] = frozenset()  # Waiting tasks whose last attempt was cut off.
    closed_a_queue: bool = False  # One of its prep or clean-up scripts has; no other will.
    published: dict[str, int] = {}  # What it last said of its own progress.
    story: tuple[tuple[float, str], ...] = ()  # What befell it, apart from its attempts.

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
