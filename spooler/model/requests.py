"""What `bpspool` and `spooler.api` ask of the spooler, and its replies."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from nodeagent.protocol.attempt import Rule
from nodeagent.protocol.messages import Findings, Machine, Marker, Process
from spooler.model.description import Value
from spooler.model.job import JobSpec, Payload, Placement
from spooler.model.pilot import PilotOptions, SiteAccess
from spooler.model.summary import JobInfo, NodeInfo

MAX_BATCH = 500
NO_STATUS = -1002  # Of a task that was cancelled or lost.
Action = Literal["cancel", "hold", "release", "renew claim", "release claim"]


class BaseRequest(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class StatusQuery(BaseRequest, frozen=True):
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
    refused: str = ""  # Why its agent is turned away; then the cure.
    attributes: dict[str, Value] | None = None  # From `bpspool node describe`.
    gpus_used: int = 0

    @property
    def info(self) -> NodeInfo:
        memory, gpus = (self.machine.memory, self.machine.gpus) if self.machine else (0, 0)
        plain = (self.name, self.number, self.state, self.reason, self.slots, self.slots_used)
        return NodeInfo(*plain, self.load, self.memory_used, memory, gpus, self.gpus_used)


class FaultStatus(Struct, frozen=True):
    """A bug that the spooler has met."""

    time: float
    text: str
    in_force: bool  # A job is still held for it, or something is left out.


class ClusterStatus(Struct, frozen=True):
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
    faults: tuple[FaultStatus, ...] = ()
    protocol: int = 1  # The one that it speaks with agents.


class InviteNode(BaseRequest, frozen=True):
    """Answered with an Invitation."""

    name: str | None  # None for the master's own agent.


class DescribeNodes(BaseRequest, frozen=True):
    nodes: list[str]
    attributes: dict[str, Value]


class DrainNodes(BaseRequest, frozen=True):
    nodes: list[str]
    reason: str  # Empty to put them back in service.


class RemoveNodes(BaseRequest, frozen=True):
    nodes: list[str]
    force: bool = False  # Also while tasks run there.


class InspectNodes(BaseRequest, frozen=True):
    """Answered with a NodeReport for each node that answers, by name."""

    uids: dict[str, int]
    markers: tuple[Marker, ...]


class NodeReport(Struct, frozen=True):
    findings: Findings
    clock_lead: float  # The least by which its clock is ahead of the master's; negative if behind.


class AddPilots(BaseRequest, frozen=True, rename={"settings": "terms"}):
    name: str  # Empty to have one chosen.
    settings: PilotOptions
    access: SiteAccess


class PilotsAdded(Struct, frozen=True):
    name: str
    objection: str  # The site's, to a trial submission.
    on_loopback: bool


class RemovePilots(BaseRequest, frozen=True):
    """Answered, like the next, with a line for each source whose pilots the site may still have."""

    name: str
    force: bool = False


class EndPilots(BaseRequest, frozen=True):
    pass


class PilotsQuery(BaseRequest, frozen=True):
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


class ProcessQuery(BaseRequest, frozen=True):
    user: str | None  # None for the caller; "*" for everyone.


class Processes(Struct, frozen=True):
    by_node: dict[str, list[Process]]
    owners: dict[int, str]  # By job.
    silent: list[str]  # Hosts that may have some, and did not answer.


class TraceQuery(BaseRequest, frozen=True):
    job: int | None  # None asks for the folder of all traces.


class TracePlace(Struct, frozen=True):
    path: str
    name: str
    master: str  # The host on which the script ran.
    notes: tuple[str, ...] = ()
    fetched: bytes = b""  # The trace itself, through zlib, if that is not the caller's host.


class NewJob(Struct, frozen=True):
    spec: JobSpec
    payload: Payload
    held: bool = False
    inherits: bool = False  # Its environment is the batch's.
    anew: bool = False  # Never the child that an earlier attempt of the caller submitted.


class SubmitJobs(BaseRequest, frozen=True):
    """Answered with the ids, also when a job is refused and the rest are not tried."""

    jobs: list[NewJob]
    environment: tuple[bytes, ...]
    as_nobody: bool = False  # For a manager: a node can act as the owner of each job that it runs.


class ActOnJobs(BaseRequest, frozen=True):
    action: Action
    jobs: list[int]
    tree: bool = False


class JobsQuery(BaseRequest, frozen=True):
    """Answered with lists of JobInfo."""

    jobs: list[int] | None = None  # Live or ended.
    owner: str | None = None
    ended: int = 0  # How many of the last to end to add.
    tree: bool = False  # With the descendants of `jobs`.


class Follow(BaseRequest, frozen=True):
    """Answered with lists of JobInfo: now, and at each change, until all have ended."""

    jobs: list[int] | None  # None follows every job, for ever.
    tree: bool = False
    since: float = 0  # With no `jobs`: also tell of what has ended since then.


class FollowChildren(BaseRequest, frozen=True):
    """Answered with a Family: now, and at each change to a job that this one submitted."""

    job: int


class PublishCounts(BaseRequest, frozen=True):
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


class WhyQuery(BaseRequest, frozen=True):
    job: int


class RetryPrograms(BaseRequest, frozen=True):
    """The reply is a line for each failed program that waited, as far as they are listed."""

    job: int
    skip: bool = False


class Reason(Struct, frozen=True):
    cause: str
    cure: str
    details: tuple[str, ...] = ()


class FailedRun(Struct, frozen=True):
    """An attempt that failed by its own status. The client reads the user's files to tell more."""

    task: int
    attempt: int  # 1 for the task's first.
    host: str  # The first node of its grant.
    status: int


class Explanation(Struct, frozen=True):
    job: JobInfo
    timeline: list[tuple[float, str]]
    reasons: list[Reason]
    failed: FailedRun | None = None  # Of the first reason; only for the owner and managers.


class UsageQuery(BaseRequest, frozen=True):
    """Answered with lists of Record."""

    job: int
    tree: bool = False


class OutputsQuery(BaseRequest, frozen=True):
    """Answered with a task's standard output and, unless they are joined, its standard error."""

    job: int
    task: int | None
    once: Literal["", "started", "ended"] = ""  # The answer waits until the task has.


class Output(Struct, frozen=True):
    path: bytes
    name: bytes  # Of the file, if the path is a directory.


class SharesQuery(BaseRequest, frozen=True):
    """Answered with the scheduler's rows."""


class Reload(BaseRequest, frozen=True):
    """Answered with a line for each setting that is not in force."""


class RunOptions(Struct, frozen=True):
    """The first argument of the client's command `bpspool-run`, in JSON."""

    slots: int  # 0 for an elastic job.
    placement: Placement | None
    rules: tuple[Rule, ...]
    private: bool  # The spooler is the embedded one, so no node is about to join.
    max_slots: int = 0
    memory: int = 0
    gpus: int = 0
    run_time: float = 0
    log: bytes = b""  # The file that the client has as its output, if it has detached.
    prints_id: bool = False


AnyRequest = (
    StatusQuery
    | InviteNode
    | DescribeNodes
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
    | RetryPrograms
    | UsageQuery
    | OutputsQuery
    | Reload
)


class Envelope(Struct, frozen=True):
    id: bytes  # The same when a request is repeated.
    repeated: bool
    attempt: str  # The caller's $BPSPOOL_ATTEMPT.
    request: AnyRequest
