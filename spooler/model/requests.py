"""What `bpspool` and `spooler.api` ask of the spooler, and its replies."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.messages import Findings, Machine, Marker, Process
from spooler.model.job import JobSpec, Payload, Placement
from spooler.model.pilot import Access, Terms
from spooler.model.summary import JobInfo

MAX_BATCH = 500
NO_STATUS = -1002  # Of a task that was cancelled or lost.
Action = Literal["cancel", "hold", "release", "renew claim", "release claim"]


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
    joined: float = 0  # When its agent last greeted the spooler; 0 unless it is connected.
    uid: int = 0  # Of its agent, like the next two.
    directory: str = ""
    enforcement: str = ""
    no_view: str = ""  # Why the master cannot serve its files, or a node see them; then the cure.
    pilot: bool = False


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
    shared: tuple[str, ...] = ()  # The configured folders that every host must see.
    login_node: bool = False  # The master has had a source of pilots.


class InviteNode(Request, frozen=True):
    """Answered with an Invitation."""

    name: str | None  # None for the master's own agent.


class DrainNodes(Request, frozen=True):
    nodes: list[str]
    reason: str  # Empty to put them back in service.


class RemoveNodes(Request, frozen=True):
    nodes: list[str]
    force: bool = False  # Also while tasks run there.


class InspectNodes(Request, frozen=True):
    """Answered with a NodeReport for each node that answers, by name."""

    uids: dict[str, int]
    markers: tuple[Marker, ...]


class NodeReport(Struct, frozen=True):
    findings: Findings
    clock_lead: float  # The least by which its clock is ahead of the master's; negative if behind.


class AddPilots(Request, frozen=True):
    name: str  # Empty to have one chosen.
    terms: Terms
    access: Access


class PilotsAdded(Struct, frozen=True):
    name: str
    objection: str  # The site's, to a trial submission.
    on_loopback: bool


class RemovePilots(Request, frozen=True):
    """Answered, like the next, with a line for each source whose pilots the site may still have."""

    name: str
    force: bool = False


class EndPilots(Request, frozen=True):
    pass


class PilotsQuery(Request, frozen=True):
    """Answered with a list of SourceStatus."""


class PilotStatus(Struct, frozen=True):
    node: str
    state: str
    site_job: str
    host: str
    slots: int
    slots_used: int
    time_left: float | None
    message: str


class SourceStatus(Struct, frozen=True):
    name: str
    scheduler: str
    options: tuple[str, ...]
    max_pilots: int
    idle: float
    failures: int
    retry_in: float
    message: str
    pilots: list[PilotStatus]


class ProcessQuery(Request, frozen=True):
    user: str | None  # None for the caller; "*" for everyone.


class Processes(Struct, frozen=True):
    by_node: dict[str, list[Process]]
    owners: dict[int, str]  # By job.
    silent: list[str]  # Hosts that may have some, and did not answer.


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
    inherits: bool = False  # Its environment is the batch's.
    anew: bool = False  # Never the child that an earlier attempt of the caller submitted.


class SubmitJobs(Request, frozen=True):
    """Answered with the ids, also when a job is refused and the rest are not tried."""

    jobs: list[NewJob]
    environment: tuple[bytes, ...]


class ActOnJobs(Request, frozen=True):
    action: Action
    jobs: list[int]
    tree: bool = False


class JobsQuery(Request, frozen=True):
    """Answered with lists of JobInfo."""

    jobs: list[int] | None = None  # Live or ended.
    owner: str | None = None
    ended: int = 0  # How many of the last to end to add.
    tree: bool = False  # With the descendants of `jobs`.


class Follow(Request, frozen=True):
    """Answered with lists of JobInfo: now, and at each change, until all have ended."""

    jobs: list[int] | None  # None follows every job, for ever.
    tree: bool = False
    since: float = 0  # With no `jobs`: also tell of what has ended since then.


class FollowChildren(Request, frozen=True):
    """Answered with a Family: now, and at each change to a job that this one submitted."""

    job: int


class PublishCounts(Request, frozen=True):
    """A DAG's progress, which listings show as attributes of its job."""

    job: int
    counts: Annotated[
        dict[Annotated[str, Meta(pattern=r"^DAG_[A-Za-z]{1,30}\Z")], int], Meta(max_length=32)
    ]


class Child(Struct, frozen=True, omit_defaults=True):
    job: int
    idle: int = 0  # These count tasks.
    held: int = 0
    running: int = 0
    failed: bool = False  # One has, and others live.
    ended: bool = False
    # How many tasks ended with each status, or minus each signal, in order of first occurrence.
    statuses: dict[int, int] = {}


class Family(Struct, frozen=True):
    children: list[Child]
    cancelled: bool  # The parent has been, and lives on its grace.
    whole: bool = True  # No other child has news.


class WhyQuery(Request, frozen=True):
    job: int


class Reason(Struct, frozen=True):
    cause: str
    cure: str
    details: tuple[str, ...] = ()


class Explanation(Struct, frozen=True):
    job: JobInfo
    story: list[tuple[float, str]]
    reasons: list[Reason]


class UsageQuery(Request, frozen=True):
    """Answered with lists of Record."""

    job: int
    tree: bool = False


class OutputsQuery(Request, frozen=True):
    """Answered with a task's standard output and, unless they are joined, its standard error."""

    job: int
    task: int | None
    once: Literal["", "started", "ended"] = ""  # The answer waits until the task has.


class Output(Struct, frozen=True):
    path: bytes
    name: bytes  # Of the file, if the path is a directory.


class SharesQuery(Request, frozen=True):
    """Answered with the scheduler's rows."""


class Reload(Request, frozen=True):
    """Answered with a line for each setting that is not in force."""


class RunOptions(Struct, frozen=True):
    """The first argument of the client's command `bpspool-run`, in JSON."""

    slots: int
    placement: Placement | None
    rules: tuple[Rule, ...]
    private: bool  # The spooler is the embedded one, so no node is about to join.
    streamed: bool = False  # Its input is a pipe or a socket, which an attempt can use up.
    offset: int | None = None  # Where its input starts, if that is a file.


AnyRequest = (
    StatusQuery
    | InviteNode
    | DrainNodes
    | RemoveNodes
    | InspectNodes
    | AddPilots
    | RemovePilots
    | EndPilots
    | PilotsQuery
    | ProcessQuery
    | TraceQuery
    | SubmitJobs
    | ActOnJobs
    | SharesQuery
    | JobsQuery
    | Follow
    | FollowChildren
    | PublishCounts
    | WhyQuery
    | UsageQuery
    | OutputsQuery
    | Reload
)


class Envelope(Struct, frozen=True):
    id: bytes  # The same when a request is repeated.
    repeated: bool
    attempt: str  # The caller's $BPSPOOL_ATTEMPT.
    request: AnyRequest
