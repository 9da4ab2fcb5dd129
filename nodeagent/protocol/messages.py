"""The messages between the spooler and an agent. Any of them may be lost, late or repeated."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from nodeagent.protocol.attempt import (
    AttemptId,
    Bytes,
    Ending,
    Fault,
    Launch,
    Need,
    Permit,
    ProgramGrant,
    Rule,
    Seconds,
    Usage,
    User,
)


class Message(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Hub(Struct, frozen=True):
    """How nodes recognise the master's agent when they link to it."""

    certificate: bytes


class Machine(Struct, frozen=True, omit_defaults=True):
    slots: Annotated[int, Meta(ge=0, le=10**5)]
    cpus: Annotated[int, Meta(ge=0, le=10**5)]
    memory: Bytes
    architecture: str  # As `uname -m` prints it.
    gpus: Annotated[int, Meta(ge=0, le=4096)] = 0
    swap: int = 0
    sockets: int = 1
    cores: int = 1
    gpu_model: str = ""
    disk: int = 0  # Bytes that were free in /tmp when the agent started.
    system: str = ""  # The ID of os-release(5).
    system_version: int = 0  # The first number of its VERSION_ID.


class Caps(Struct, frozen=True, omit_defaults=True):
    """Bounds on what runs on a host where its attempt has no share: what stays on the master."""

    job_memory: int = 0  # Bytes; 0 for half of the host's.
    total_memory: int = 0  # Bytes; 0 for three quarters of the host's.
    job_cpus: float = 0  # 0 for whatever other work leaves idle.
    total_cpus: float = 0


class Holding(Struct, frozen=True):
    """An attempt of which an agent has a process, a permit or an unacknowledged result."""

    attempt: AttemptId
    step: int | None  # The last step that it was told to run, if any.


# From an agent.


class Hello(Message, frozen=True):
    """Opens every connection. Results that are not yet acknowledged follow the Welcome again."""

    # Changes whenever the agent may have forgotten a step that it started: a reboot, a wiped
    # directory. While it is unchanged, a step that `holdings` lacks was never started.
    epoch: str
    version: str
    uid: int  # An agent that is not root serves this user alone.
    directory: str
    machine: Machine
    holdings: tuple[Holding, ...]
    hub: Hub | None = None  # From the master's agent.
    enforcement: str = ""  # "cgroup v2", "cgroup v1", or "sampling (why not cgroups)".
    boot: str = ""  # The kernel's boot id, which containers on one machine share.
    no_view: str = ""  # Why the master cannot serve its files, or a node see them, with the cure.
    slots_given: bool = False  # Somebody chose their number.


class Heartbeat(Message, frozen=True):
    """Sent six times a lease, and answered with Renewed."""

    sent: float  # The agent's own monotonic clock.
    load: float = 0
    memory_used: int = 0
    swap_used: int = 0
    clock: float = 0  # The host's time of day, in seconds since 1970.
    staying_memory: int = 0  # Bytes in use under Caps.total_memory.
    staying_limit: int = 0  # That cap, as it is enforced.
    lease: float = 0  # The length that it keeps to.
    # From the master's agent: the seconds since the hub last heard each node.
    silences: dict[str, float] = {}


class StepEnded(Message, frozen=True):
    """Sent until the attempt's next Run or its Forget."""

    attempt: AttemptId
    step: int
    ending: Ending
    usage: Usage = Usage()  # Of the step's own processes on this host.
    peak_programs: int = 0  # The most that ran at once through ghosts; 0: no node needs a Sweep.
    exports: bytes = b""
    killed: tuple[str, ...] = ()  # The names of the processes that its program left running.
    kept: bytes = b""  # The scratch directory, if its TMPDIR is not empty and was spared.


class LeftRunning(Message, frozen=True):
    """The script of `bpspool run` has ended, and the step goes on. Sent until it has ended."""

    attempt: AttemptId
    step: int
    ending: Ending
    programs: tuple[str, ...]


class Swept(Message, frozen=True):
    """Answers Sweep, also for an unknown attempt: none of its processes is left on this host."""

    attempt: AttemptId
    step: int
    usage: Usage = Usage()  # Of all programs that ever moved here for the attempt.


class OutOfMemory(Message, frozen=True):
    """The attempt passed its share's limit on this host. Precedes the StepEnded or Swept."""

    attempt: AttemptId
    peak: Bytes
    host_was_full: bool = False  # It passed no limit: the whole host ran out.


class OverSoftLimit(Message, frozen=True):
    """The attempt has passed its permit's `memory_warning` on this host."""

    attempt: AttemptId


class KilledForLease(Message, frozen=True, tag="Forfeited"):
    """The lease ended, and programs that had moved here were killed. Precedes the Swept."""

    attempt: AttemptId


class ProgramLost(Message, frozen=True):
    """A moved program, or some of its output, was lost. Precedes the StepEnded or Swept."""

    attempt: AttemptId
    fault: Fault
    detail: str


class Demand(Message, frozen=True):
    """From the master's agent: all that an elastic attempt wants, and is giving back."""

    attempt: AttemptId
    serial: int = 0  # It rises with each Demand of one agent's.
    revision: int = 0  # Of the last Grants that it has had,
    seen: int = 0  # and the highest number in any. Those above are yet to count against `wanted`.
    wanted: tuple[tuple[Need, int], ...] = ()
    returned: tuple[int, ...] = ()
    avoided: tuple[str, ...] = ()  # Nodes that the hub cannot reach.
    occupied: tuple[str, ...] = ()  # Nodes on which it has processes without a grant.
    cramped: tuple[tuple[Need, tuple[str, ...]], ...] = ()  # Nodes with too little memory free.
    waiting: int = 0  # Programs.


class ScriptKind(StrEnum):
    PROLOG = "prolog"
    EPILOG = "epilog"
    HEALTH_CHECK = "health_check"


class ScriptEnded(Message, frozen=True):
    """Answers RunScript."""

    kind: ScriptKind
    attempt: AttemptId | None
    failure: str = ""


class CannotStart(Message, frozen=True):
    """From the master's agent: several programs in a row have failed to start on that node."""

    node: str
    line: str
    started_elsewhere: bool  # The last of them has.


class Departed(Message, frozen=True):
    """A pilot's last word: it has killed all that it ran, and will report none of it."""


class ClientOpened(Message, frozen=True):
    """A command on a node has connected to the socket that its agent forwards."""

    client: int
    uid: int
    gid: int


class Findings(Message, frozen=True):
    """Answers Inspect."""

    number: int
    clock: float
    uids: dict[str, int | None]  # Those that differ here; None for a user who is missing.
    unseen: tuple[str, ...]  # Paths of markers.
    full: tuple[str, ...] = ()  # Those of the folders whose disk is full.
    at_logout: tuple[str, ...] = ()  # Which of logind's RemoveIPC and KillUserProcesses are on.
    own_pids: str = ""  # Why it cannot give a job its own pids; then the cure.


class Process(Struct, frozen=True, omit_defaults=True):
    attempt: AttemptId
    pid: int
    parent: int
    argv: tuple[str, ...]
    state: str
    age: Seconds
    cpu_seconds: Seconds
    memory: Bytes  # Resident.
    ghost: str = ""  # If it is a ghost, its name.
    kept_for: str = ""  # If its parent is a keeper, the name of that one's ghost.
    serves_view: bool = False  # A view's mounter started it.


class ProcessList(Message, frozen=True, tag="Roll"):
    """Answers ListProcesses. Wardens and keepers are left out."""

    number: int
    processes: tuple[Process, ...]
    usage: tuple[tuple[AttemptId, Usage], ...] = ()  # So far, with the programs that have ended.


class TraceContent(Message, frozen=True):
    """Answers ReadTrace."""

    number: int
    compressed: bytes  # With zlib.


class HeldPrograms(Message, frozen=True):
    """Answers AskHeld, with those that waited when it came."""

    number: int
    lines: tuple[str, ...]  # The name of each, and how it failed.
    count: int


class Appended(Message, frozen=True):
    """Answers Append, whether or not the logs took the entries."""

    uid: int
    mark: tuple[int, int]  # Of the last entry.
    trouble: str = ""


# From either side.


class ClientData(Message, frozen=True):
    client: int
    data: bytes


class ClientClosed(Message, frozen=True):
    client: int


# From the spooler.


class Welcome(Message, frozen=True):
    """Answers Hello, and comes again whenever a setting in it changes."""

    lease: float
    master: str  # The name of the master's agent.
    rules: tuple[Rule, ...]  # The site's.
    commands: tuple[str, ...]  # Paths under the agent's directory to link to the C client.
    ticket: bytes  # What this node shows to the hub.
    hub: Hub | None
    shared: tuple[str, ...] = ()  # Trees that the admin declares to be the same on every host.
    caps: Caps = Caps()
    view: bool = False  # Whether a node shows jobs the master's files.
    local: tuple[str, ...] = ()  # Trees that stay each node's own in a view.
    cache: int = 0  # Bytes of the master's software that a node keeps for each user.


class Tickets(Message, frozen=True):
    """Tells the master's agent which nodes may link to it."""

    tickets: dict[str, bytes]


class Renewed(Message, frozen=True):
    sent: float  # From the Heartbeat: the lease runs from then.


class WhoAreYou(Message, frozen=True):
    """Asks for a Hello: the spooler has restarted, or had given the node up."""


class Run(Message, frozen=True):
    """Starts a step, unless this or a later step of the attempt was already started here."""

    permit: Permit
    step: int
    launch: Launch
    # Whether the attempt's processes on this host are killed when the step's program ends, before
    # StepEnded. A prep script's daemons live on; a job's do not.
    sweeps: bool = True
    last: bool = True  # The scratch directory is removed before StepEnded.
    keep_seconds: float = 0  # For how long a TMPDIR that is not empty outlasts a failure,
    keep_always: bool = False  # or any ending.
    # Many more tasks of its kind wait. Its warden and its scratch directory may pass to the next.
    more_follow: bool = False


class Admit(Message, frozen=True):
    """Tells the master's agent of an attempt whose step runs elsewhere, but may reach others."""

    permit: Permit


class Grants(Message, frozen=True):
    """Tells the master's agent all that an elastic attempt holds, whenever any of this changes."""

    attempt: AttemptId
    revision: int
    grants: tuple[ProgramGrant, ...] = ()
    nodes: tuple[str, ...] = ()  # All that it has had, and its script's host.
    recalled: tuple[str, ...] = ()  # On these nodes, a grant must come back when its program ends.
    full: tuple[Need, ...] = ()  # What it wants, and cannot have at present.
    impossible: tuple[tuple[Need, str], ...] = ()  # What it could never have, and why.
    earlier: int = 0  # Grants up to this number were made before the agent's last Hello.
    asks: bool = False  # For a Demand, even if that has not changed.


class Signal(Message, frozen=True):
    """KILL, STOP and CONT go to all of the attempt's processes here, others to the step's group."""

    attempt: AttemptId
    step: int
    signal: int
    alone: bool = False  # For the step's program, and not the rest of its group.


class SetTimeout(Message, frozen=True):
    """Raises the `Launch.timeout` of a step that runs."""

    attempt: AttemptId
    step: int
    seconds: float  # From the step's start; 0 for never.


class RunScript(Message, frozen=True):
    """Runs one of the admin's scripts as the agent's own user, unless it runs or has passed."""

    kind: ScriptKind
    attempt: AttemptId | None  # None for a health check, which runs each time.
    argv: tuple[str, ...]
    variables: dict[str, str]
    timeout: float


class Sweep(Message, frozen=True):
    """Kills the attempt's processes on this host. A later step may start new ones."""

    attempt: AttemptId
    step: int
    delay: float = 0  # Seconds for which a pilot holds it back.


class Forget(Message, frozen=True):
    """The attempt is over: kill what is left of it, and remove its scratch space and records."""

    attempt: AttemptId
    keep_seconds: float | None = None  # For a TMPDIR that is not empty. None: as its Run said.
    kept: bytes = b""  # A node's scratch directory, which may in truth lie on the master.


class LogEntry(Struct, frozen=True, array_like=True):
    mark: tuple[int, int]  # It rises from each entry of a user's to the next.
    path: bytes
    text: bytes


class Append(Message, frozen=True):
    """Has the master's agent add to a user's logs, as that user. No entry is written twice."""

    user: User
    entries: tuple[LogEntry, ...]


class DropTraces(Message, frozen=True):
    """These jobs have left the history."""

    jobs: tuple[int, ...]


class ReadTrace(Message, frozen=True):
    """From `bpspool trace` on another host."""

    number: int
    job: int


class AskHeld(Message, frozen=True):
    """From `bpspool why` and `bpspool retry`, about failed programs that wait for their owner."""

    number: int
    job: int
    most: int  # Lines in the answer.
    skip: bool | None = None  # Lets their failure through, or runs them again; None only asks.


class Dismissed(Message, frozen=True):
    """The node has been removed: forget every attempt, and stop."""


class Marker(Struct, frozen=True):
    """A new file on the master. A host that sees it shares its folder."""

    path: str
    uid: int
    gid: int
    folder: str


class Inspect(Message, frozen=True):
    """From `bpspool doctor`."""

    number: int
    uids: dict[str, int]
    markers: tuple[Marker, ...]
    folders: tuple[str, ...] = ()  # Those that must have room.


class ListProcesses(Message, frozen=True, tag="CallRoll"):
    """From `bpspool ps`."""

    number: int
    attempts: tuple[AttemptId, ...]


FromAgent = (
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
    | Findings
    | ProcessList
    | TraceContent
    | HeldPrograms
    | Appended
    | ClientOpened
    | ClientData
    | ClientClosed
)
ToAgent = (
    Welcome
    | Tickets
    | Renewed
    | WhoAreYou
    | Run
    | Admit
    | Grants
    | Signal
    | SetTimeout
    | RunScript
    | Sweep
    | Forget
    | DropTraces
    | ReadTrace
    | AskHeld
    | Append
    | Inspect
    | ListProcesses
    | Dismissed
    | ClientData
    | ClientClosed
)
