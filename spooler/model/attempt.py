"""One numbered run of a task, from its grant to its line in the accounts."""

from enum import StrEnum

from msgspec import Struct, field

from nodeagent.protocol import wire
from nodeagent.protocol.attempt import AttemptId, Ending, Need, Share, Usage
from spooler.model.job import JobSpec, Placement
from spooler.model.job_step import JobStep
from spooler.model.task_set import TaskSet


class Grant(Struct, frozen=True, omit_defaults=True):
    queue: str
    shares: tuple[Share, ...]  # Empty for work that takes no slot.
    environment: str = ""
    consumables: tuple[tuple[str, int], ...] = ()
    run_time: float = 0  # The job's own limit, or else the queue's.
    warning_time: float = 0
    exclusive: bool = False  # No other task starts on its nodes.

    @property
    def slots(self) -> int:
        return sum(len(share.slots) for share in self.shares)

    @property
    def nodes(self) -> list[str]:
        return [share.node for share in self.shares]


class HeldGrant(Struct, frozen=True, array_like=True):
    """What an elastic attempt holds for one program."""

    need: Need
    grant: Grant
    since: float


class Elasticity(Struct, omit_defaults=True):
    """What core/elastic.py keeps of an attempt whose grant grows and shrinks."""

    slots: int  # That it could get, when it began.
    grants: dict[int, HeldGrant] = {}  # By number.
    last_number: int = 0
    revision: int = 0  # Of the last Grants that was sent.
    visited: tuple[str, ...] = ()
    occupied: tuple[str, ...] = ()  # Where it has processes and no grant.
    peak: tuple[Share, ...] = ()
    slot_seconds: float = 0  # Of the grants that it has returned.
    closed: bool = False  # Its script has ended.


class Stage(StrEnum):
    PROLOG = "prolog"
    PE_START = "pe_start"
    FETCH = "fetch"
    JOB = "job"
    DELIVER = "deliver"
    PE_STOP = "pe_stop"
    EPILOG = "epilog"
    CLAIM = "claim"  # A claim's only step, which no agent hears of.

    @property
    def cleans_up(self) -> bool:
        return self in (Stage.PE_STOP, Stage.EPILOG)


class Step(Struct, frozen=True, omit_defaults=True):
    stage: Stage
    host: str
    command: str = ""  # An admin's script as it was defined when the attempt began.


class StepEnd(Struct, frozen=True):
    step: Step
    ending: Ending
    time: float


class Leftovers(Struct, frozen=True):
    """What the script of `bpspool run` left running when it ended."""

    programs: tuple[str, ...]
    script: Ending
    time: float


class KeptScratch(Struct, frozen=True):
    """A scratch directory that outlasts its attempt, for what is in its TMPDIR."""

    path: bytes
    host: str
    until: float = 0  # Set when the attempt is over.
    # Its host was lost before it could tell, so the path is empty and must be made from this.
    unreported: AttemptId | None = None

    @property
    def tmpdir(self) -> str:
        return self.path.decode(errors="backslashreplace") + "/tmp"


class Failure(StrEnum):
    """Why an attempt's result is not simply its program's exit status."""

    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    NODE_LOST = "node lost"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"  # By its own exit status, or by a person.
    HELD = "held"
    ERROR = "error"  # By its own exit status.
    DIRECTORY = "directory"
    INPUT = "input"
    OUTPUT = "output"
    PROGRAM = "program"
    HOST = "host"
    PROLOG = "prolog"
    PE_START = "pe_start"
    PE_STOP = "pe_stop"
    EPILOG = "epilog"


class Disposition(StrEnum):
    """What becomes of the task when its attempt is over."""

    END = "end"
    RUN_AGAIN = "run again"
    AWAIT_REPAIR = "await repair"


class Attempt(Struct, omit_defaults=True):
    id: AttemptId
    grant: Grant
    placement: Placement
    rerunnable: bool
    started: float
    steps: tuple[Step, ...]
    step: int = 0
    epoch: str = ""  # Of the agent that was told to run the step; empty until one was.
    lost: frozenset[str] = frozenset()  # Nodes of the grant that were lost while it ran.
    lost_program: Ending | None = None  # The first moved program that was lost, or its output.
    sweeping: frozenset[str] = frozenset()  # The step has ended; these nodes have yet to be clear.
    prepared: frozenset[str] = frozenset()  # Nodes that are due the site's epilog.
    preparing: frozenset[str] = frozenset()  # Those of them whose prolog has yet to pass.
    awaits_prologs: bool = False  # No step has begun.
    in_epilog: bool = False  # All steps are over, and `sweeping` has the nodes whose epilog runs.
    suspended: bool = False
    was_suspended: bool = False  # So a node that was away may have missed the CONT.
    signal_at: float = 0  # When a warning or a claim's lease runs out.
    ending: Ending | None = None  # Of the job's own step.
    failure: Failure | None = None
    detail: str = ""
    errno: int = 0  # Of the system call that caused the failure, if one did.
    disposition: Disposition = field(default=Disposition.END, name="fate")
    cancelled: str = ""  # In what words. It never runs again, whatever its clean-up asks for.
    usage: Usage = Usage()
    moved_usage: dict[str, Usage] = {}
    peak_programs: int = 0
    exports: bytes = b""  # NAME=VALUE lines from the prep scripts.
    resumes: bool = False  # The last attempt was cut off, so this one may find its children.
    adopted: frozenset[int] = frozenset()  # Those that it has found.
    note: str = ""  # Why its placement is not the one asked for.
    step_ends: tuple[StepEnd, ...] = ()  # Kept only if it has an admin's scripts.
    on_pilot: bool = False  # Some of its grant is.
    leftovers: Leftovers | None = None
    killed: tuple[str, ...] = ()  # The names of what the job's own program left running.
    kept: KeptScratch | None = None
    protocol: int = 1  # Of the agents that it began under.
    elastic: Elasticity | None = None
    warned: bool = False  # It has had its `JobSpec.time_warning`.
    mailed_at: int = 0  # The percentage of its time limit that the last mail told of.
    extended: bool = False  # Its grant has more time than its step was started with.
    job_steps: tuple[JobStep, ...] = ()

    def time_limit(self, spec: JobSpec) -> float:
        """For a job with a `kill_wait`, whose limit may be lowered while it runs; 0 for none."""
        return min(filter(None, (self.grant.run_time, spec.needs.run_time)), default=0)

    def timeout(self, spec: JobSpec) -> float:
        """The seconds after which its host kills the job's own step; 0 for never."""
        return self.grant.run_time and self.grant.run_time + spec.kill_wait

    @property
    def is_outdated(self) -> bool:
        """Whether it has processes that this build's agents cannot take over."""
        return self.protocol < wire.VERSION and self.current.stage is not Stage.CLAIM

    @property
    def current(self) -> Step:
        return self.steps[self.step]

    @property
    def host(self) -> str:
        """The node that listings name for it."""
        return self.grant.shares[0].node if self.grant.shares else self.current.host


class Record(Struct, frozen=True, omit_defaults=True):
    """A line of the accounts: an attempt that is over, or tasks cancelled while they waited."""

    job: int
    tasks: TaskSet
    is_array: bool
    name: str
    owner: str
    group: str
    submitted: float
    ended: float
    started: float = 0  # 0 if it never did.
    attempt: int = 0
    grant: Grant | None = None
    ending: Ending | None = None
    failure: Failure | None = None
    detail: str = ""
    disposition: Disposition = field(default=Disposition.END, name="fate")
    usage: Usage = Usage()
    peak_programs: int = 0
    project: str = ""
    account: str = ""
    priority: int = 0
    success_status: int = 0
    note: str = ""
    step_ends: tuple[StepEnd, ...] = ()
    leftovers: Leftovers | None = None
    killed: tuple[str, ...] = ()
    kept: KeptScratch | None = None
    job_steps: tuple[JobStep, ...] = ()
    slot_seconds: float | None = None  # If it was elastic. Its grant is then the largest it had.

    @property
    def status(self) -> int:
        """As a shell would give it; 0 if the job's program never ended."""
        if self.ending is None:
            return 0
        return 128 + self.ending.signal if self.ending.signal else self.ending.status

    @property
    def succeeded(self) -> bool:
        return self.failure is None and self.status == self.success_status
