"""What `bpspool` and `spooler.api` ask of the spooler, and its replies."""

from msgspec import Struct

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.messages import Machine
from spooler.model.attempt import Record
from spooler.model.job import JobSpec, Payload, Placement


class Request(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class StatusQuery(Request, frozen=True):
    ready: bool = False  # Wait until the master's agent has joined.


class NodeStatus(Struct, frozen=True):
    name: str
    number: int
    state: str
    slots: int
    slots_used: int
    load: float
    memory_used: int
    reason: str
    machine: Machine | None
    version: str


class Status(Struct, frozen=True):
    pid: int
    version: str
    master: str
    master_slots: int | None  # As configured.
    endpoint: str
    nodes: list[NodeStatus]
    jobs: int
    running: int
    trouble: str


class InviteNode(Request, frozen=True):
    """Answered with an Invitation."""

    name: str | None  # None for the master's own agent.


class TraceQuery(Request, frozen=True):
    job: int | None  # None asks for the folder of all traces.


class TracePlace(Struct, frozen=True):
    path: str
    name: str
    master: str
    notes: tuple[str, ...] = ()


class NewJob(Struct, frozen=True):
    spec: JobSpec
    payload: Payload
    held: bool = False


class SubmitJobs(Request, frozen=True):
    """Answered with the ids. A dependency on job -N means the Nth of this batch."""

    jobs: list[NewJob]
    environment: tuple[bytes, ...]  # For every payload that has none.


class CancelJobs(Request, frozen=True):
    jobs: list[int]
    tree: bool = False


class JobsQuery(Request, frozen=True):
    """Answered with lists of JobSummary."""

    jobs: list[int] | None = None  # Live or ended.
    owner: str | None = None
    ended: int = 0  # How many of the last to end to add.
    tree: bool = False  # With the descendants of `jobs`.


class JobSummary(Struct, frozen=True):
    id: int
    name: str
    owner: str
    state: str
    tasks: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    slots: int
    nodes: tuple[str, ...]
    submitted: float
    started: float | None
    ended: float | None
    status: int | None
    parent: int | None


class Follow(Request, frozen=True):
    """Answered with lists of JobSummary: now, and at each change, until all have ended."""

    jobs: list[int] | None  # None follows every job, for ever.
    tree: bool = False
    since: float = 0  # With no `jobs`: also tell of what has ended since then.


class WhyQuery(Request, frozen=True):
    job: int


class Explanation(Struct, frozen=True):
    job: JobSummary
    story: list[tuple[float, str]]
    causes: list[str]
    cures: list[str]


class RecordsQuery(Request, frozen=True):
    """Answered with lists of Record."""

    job: int


class OutputsQuery(Request, frozen=True):
    """Answered with the paths of a task's standard output and error."""

    job: int
    task: int | None


class Reload(Request, frozen=True):
    pass


class RunOptions(Struct, frozen=True):
    """The first argument of the client's command `bpspool-run`, in JSON."""

    slots: int
    placement: Placement | None
    rules: tuple[Rule, ...]
    private: bool  # The spooler is the embedded one, so no node is about to join.


AnyRequest = (
    StatusQuery
    | InviteNode
    | TraceQuery
    | SubmitJobs
    | CancelJobs
    | JobsQuery
    | Follow
    | WhyQuery
    | RecordsQuery
    | OutputsQuery
    | Reload
)
Records = list[Record]


class Envelope(Struct, frozen=True):
    id: bytes  # The same when a request is repeated.
    repeated: bool
    attempt: str  # The caller's $BPSPOOL_ATTEMPT.
    request: AnyRequest
