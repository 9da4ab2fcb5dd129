"""Everything that can happen to the spooler. Whoever raises a request has checked its rights."""

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId, Ending, User
from nodeagent.protocol.messages import (
    CannotStart,
    Demand,
    Departed,
    Heartbeat,
    Hello,
    KilledForLease,
    LeftRunning,
    OutOfMemory,
    OverSoftLimit,
    ProgramLost,
    ScriptEnded,
    StepEnded,
    Swept,
)
from spooler.model.description import Description
from spooler.model.job import Hold, JobSpec, Recipients, SubmittedBy
from spooler.model.job_rules import HoldReason
from spooler.model.job_step import JobStep
from spooler.model.node import Node
from spooler.model.site import Definition, Site
from spooler.model.task_set import NO_TASKS, TaskSet


class Event(Struct, frozen=True):
    pass


class DependencyHistory(Struct, frozen=True):
    """What the history knows of a job that a dependency names."""

    started: bool
    failed: TaskSet = NO_TASKS
    tree_failed: bool = False  # It or a descendant has.


class Submit(Event, frozen=True):
    owner: User
    group: str
    spec: JobSpec
    held: bool = False
    parent: int = 0
    histories: dict[int, DependencyHistory] = {}
    origin: SubmittedBy | None = None


class Adopt(Event, frozen=True):
    """An attempt has submitted a child again, and gets the earlier one."""

    attempt: AttemptId
    child: int


class Waits(Event, frozen=True):
    """An attempt has begun (1) or ended (-1) a call that waits for jobs, or has looked once (0)."""

    attempt: AttemptId
    calls: int


class Alter(Event, frozen=True):
    """Gives the tasks that have yet to start a new spec, with the same array."""

    job: int
    spec: JobSpec
    by: str
    histories: dict[int, DependencyHistory] = {}


class Extend(Event, frozen=True):
    """Raises the time limit of a job's running tasks. It takes a manager, as others may wait."""

    job: int
    run_time: float  # 0 for none.


class TaskEvent(Event, frozen=True):
    """A person's word on some of a job's tasks. Those that it cannot apply to are passed over."""

    job: int
    tasks: TaskSet | None  # None for all.
    by: str


class RuleTree(Event, frozen=True):
    """What was just done to a whole tree also goes for the children that this job submits next."""

    job: int
    held: bool
    cancelled: bool


class Cancel(TaskEvent, frozen=True):
    force: bool = False  # No warning, and no waiting for a silent node.
    reason: str = ""


class SetHold(TaskEvent, frozen=True):
    hold: Hold = Hold.USER


class Stop(TaskEvent, frozen=True):
    """Holds tasks for a reason, and ends the attempts of those that run."""

    reason: HoldReason  # Its tasks and time are set when it takes effect.


class ReleaseHold(TaskEvent, frozen=True):
    hold: Hold = Hold.USER
    reason: str = ""  # With one, errors are cleared too.


class Suspend(TaskEvent, frozen=True):
    pass


class Resume(TaskEvent, frozen=True):
    pass


class Requeue(TaskEvent, frozen=True):
    """Ends running attempts, and lets their tasks run again."""


class SendSignal(TaskEvent, frozen=True):
    signal: int
    to: Recipients
    step: int | None = None  # One of its job steps.


class StartJobStep(TaskEvent, frozen=True):
    attempt: AttemptId
    step: JobStep  # Its number and time are set when it takes effect.


class ConfirmJobStep(TaskEvent, frozen=True):
    """Its srun says that it still runs."""

    attempt: AttemptId
    number: int


class EndJobStep(TaskEvent, frozen=True):
    attempt: AttemptId
    number: int
    ending: Ending | None


class ClearError(TaskEvent, frozen=True):
    pass


class Publish(TaskEvent, frozen=True):
    counts: dict[str, int]


class RenewClaim(TaskEvent, frozen=True):
    pass


class ReleaseClaim(TaskEvent, frozen=True):
    pass


class SwitchQueue(Event, frozen=True):
    """Changes a queue's state on one node; None leaves that part alone."""

    queue: str
    node: str
    disabled: bool | None = None
    suspended: bool | None = None
    clear_error: bool = False


class Define(Event, frozen=True):
    """Adds or replaces a definition or, with `remove`, takes the one of that name away."""

    definition: Definition
    remove: bool = False


class Configure(Event, frozen=True):
    """The configuration files have been read."""

    site: Site


class SetPilotStatus(Event, frozen=True):
    """How each source's pilots fare, for those who ask why a job waits."""

    lines: dict[str, tuple[str, ...]]  # By source.


class Invite(Event, frozen=True):
    node: Node


class Describe(Event, frozen=True):
    node: str
    description: Description


class ClearNode(Event, frozen=True):
    """Drains a node and ends the attempts on it, so that it can be removed. Safe to repeat."""

    node: str


class RemoveNode(Event, frozen=True):
    node: str
    ended: str = ""  # If nothing can be running there any more, the reason.


class SetEnd(Event, frozen=True):
    """Says until when a pilot may run."""

    node: str
    time: float


class Drain(Event, frozen=True):
    node: str
    reason: str  # Empty to put it back in service.


class SetAccess(Event, frozen=True):
    """Sets who may run on a node, as bpctl does."""

    node: str
    mode: int
    user: str
    group: str


class EndOldTasks(Event, frozen=True):
    """Gives up the attempts that began under an older agent protocol."""


class OldAgentIdle(Event, frozen=True):
    """A node's agent, which is refused for its protocol, says that it holds nothing."""

    node: str


class Heard(Event, frozen=True):
    node: str
    message: (
        Hello
        | Heartbeat
        | StepEnded
        | LeftRunning
        | Swept
        | OutOfMemory
        | OverSoftLimit
        | KilledForLease
        | ProgramLost
        | Demand
        | ScriptEnded
        | CannotStart
        | Departed
    )


class Tick(Event, frozen=True):
    """Follows every batch of events, and comes when `State.next_alarm` is due."""

    clock_jumped: bool = False  # Since the last Tick. How long a node was silent is then unknown.
