"""Control messages about moved programs. Each is a MessagePack map with its class as "type".

A program's bytes never travel in these: they have a data connection, which no agent reads.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from nodeagent.protocol.attempt import AttemptId, Bytes, Need, Permit, Share, User

GhostName = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
AttemptName = Annotated[str, Meta(pattern=r"\A\d{1,18}\.\d{1,18}\.\d{1,18}\Z")]
SignalNumber = Annotated[int, Meta(ge=0, le=64)]
NodeName = Annotated[str, Meta(max_length=255)]


class Control(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class ProgramId(Struct, frozen=True, cache_hash=True):
    origin: str
    attempt: AttemptId
    ghost: GhostName  # The ghost draws it at random.


class PidRange(Struct, frozen=True):
    first: int
    end: int  # The first that is not in it.


class Obstacle(StrEnum):
    """What was found that ties a program to its origin. heuristics.py words each for the trace."""

    NODE = "node"  # The keeper could not start it.
    NO_DIRECTORY = "no directory"
    NAMED_PIPE = "named pipe"
    SOCKET = "socket"
    BLOCK_DEVICE = "block device"
    DESCRIPTOR = "descriptor"
    UNLISTED_DESCRIPTORS = "unlisted descriptors"
    DESCRIPTOR_LIMIT = "descriptor limit"
    UNREADABLE_FILE = "unreadable file"
    SHARED_OFFSET = "shared offset"
    # These are looked for only in the descendants of a moved program.
    DEPENDENCY_HINT = "dependency hint"
    SHARED_MEMORY = "shared memory"
    SHARED_SOCKET = "shared socket"
    LISTENING_PARENT = "listening parent"
    HIDDEN_PARENT = "hidden parent"


# From a ghost to its agent. native/ghost/control.c writes these.


class Ask(Control, frozen=True):
    """The first message of a ghost's control connection, also after its agent's restart."""

    attempt: AttemptName
    ghost: GhostName
    command: bytes  # The last part of the program's path.
    node: NodeName = ""  # The one that the user named, or that an earlier agent chose.
    by_hand: bool = False  # `ghost --on`: it cannot stay.
    service: bool = False  # It serves a view, and is none of the script's programs.
    descendant: bool = False  # Its parent has moved.
    started: bool = False
    ended: bool = False
    placed_for: float = 0  # The seconds since it was first given that node.
    reads: int = 0  # The inodes of its stdin and stdout, if they are pipes.
    writes: int = 0
    wanted: tuple[bytes, ...] | None = None  # If by hand: the paths for its view.
    # The rest is for an elastic job.
    key: bytes = b""  # Its path, and its script's if it is an interpreter.
    cpus: Annotated[int, Meta(ge=0, le=10**6)] = 0  # With the next two, what a rule says it needs.
    memory: Bytes = 0
    gpus: Annotated[int, Meta(ge=0, le=4096)] = 0
    need_rule: bytes = b""  # Where that rule was written.
    launcher: tuple[bytes, ...] | None = None  # If it is an MPI launcher, its first arguments.
    grant: int = 0  # The number of the one that it was given.
    # These are for a program that a rule lets run again.
    may_repeat: bool = False  # If this run is lost, its ghost wants a RunLost.
    needs_keeper: bool = False  # It cannot run in place.
    avoided: NodeName = ""  # Its last run came to grief there, or got no keeper.
    least_memory: Bytes = 0
    lender: int = 0  # For a descendant, the pid of the nearest heavy program above it.
    is_script: bool = False  # It is no heavy program, but the script of a job on a login node.

    @property
    def need(self) -> Need | None:
        return Need(self.cpus, self.memory, self.gpus) if self.cpus else None


class Failed(Control, frozen=True):
    """In place of an Ask: the ghost's last run is over, and a rule may allow another."""

    attempt: AttemptName
    ghost: GhostName
    command: bytes
    node: NodeName = ""
    wait_status: Annotated[int, Meta(ge=0, le=0xFFFF)] = 0
    loss: bytes = b""  # The line of a RunLost.
    killed_at_memory: Annotated[int, Meta(ge=0, le=2**60)] = 0  # If its node ran out.
    retries: int = 0
    retried: int = 0
    awaits_repair: bool = False
    obstacle: str = ""  # Why its streams cannot serve another run.
    obstacle_after_repair: str = ""


class Started(Control, frozen=True):
    pass


class Refused(Control, frozen=True):
    """Nothing has run."""

    obstacle: Obstacle
    subject: bytes = b""  # The path or the words that it concerns.
    status: Annotated[int, Meta(ge=0, le=255)] = 255  # To end with, if it cannot stay.


class Exited(Control, frozen=True):
    """In an elastic job: its keeper has said that the program has ended."""

    peak_memory: Bytes = 0
    lingers: bool = False  # It has left descendants.


class Ended(Control, frozen=True):
    """The program has ended, but its descendants go on using its streams."""


class AllEnded(Control, frozen=True):
    """The program and its descendants have ended. A ghost that leaves without this was killed."""


# From a hooked process to its agent, which answers true or false: native/lib/exec/agent_call.c.


class AwaitKilled(Control, frozen=True):
    attempt: AttemptName


class SendSignal(Control, frozen=True):
    attempt: AttemptName
    pid: int  # Or minus a process group.
    signal: SignalNumber
    hosts: int = 0  # Unless 0, it counts as found only if so many other hosts have it.


# From an agent to a ghost.


class RunThere(Control, frozen=True):
    """Comes with the descriptor of a new data connection to the keeper."""

    node: str
    slot: int
    patience: float  # Seconds for which the ghost waits for this agent, should it go away.
    elastic: bool = False
    grant: int = 0


class RunHere(Control, frozen=True):
    """The chosen slot is on the ghost's own host."""

    node: str
    cpus: tuple[int, ...]
    variables: tuple[bytes, ...]
    host_files: tuple[bytes, ...] = ()  # For an MPI launcher: names, each followed by its content.


class Stay(Control, frozen=True):
    line: bytes  # The reason, for the trace.


class Fail(Control, frozen=True):
    line: bytes
    status: int = 255


class Die(Control, frozen=True):
    """The program is lost, so the ghost ends by a signal."""

    line: bytes


class RunLost(Control, frozen=True):
    """In place of Die, for a program that may be run again. The next three answer its Failed."""

    line: bytes


class RunAgain(Control, frozen=True):
    line: bytes  # For the user.
    repaired: bool = False  # On its owner's word, so it uses up no retry.
    least_memory: int = 0
    pause: float = 0  # Seconds before the ghost asks.


class Hold(Control, frozen=True):
    """Another answer follows when its owner has decided."""

    line: bytes


class Refuse(Control, frozen=True):
    """No keeper has started, so the ghost is to say `Refused` in its place."""

    line: bytes


class PassOn(Control, frozen=True):
    line: bytes = b""


# From an agent to a keeper: the first packet of each connection. native/keeper/main.c reads these.


class Carry(Control, frozen=True):
    """From here on, this is the data connection."""

    ghost: str = ""


class Pause(Control, frozen=True):
    stopped: bool


class KeepAlive(Control, frozen=True):
    """It has no data connection, but its ghost lives."""


class Dismiss(Control, frozen=True):
    """Ends the program. What a program that has ended left behind lives on, unless `whole`."""

    whole: bool = False
    awaited: bool = False  # The connection is closed when all that it wrote has reached the master.
    reusable: bool = False  # Another keeper may take over the socket, for the job's next program.


# From a program's origin to the hub, and the hub's answers.


class Place(Control, frozen=True):
    program: ProgramId
    uid: int
    ask: Ask  # Brought up to date.
    refused_by: str = ""


class Assignment(Struct, frozen=True, array_like=True):
    """What a program of an elastic job runs on."""

    shares: tuple[Share, ...]  # None if it borrows.
    grant: int
    cpus: int
    alone: bool  # No other program of its job runs or waits.
    is_script: bool = False


class Placed(Control, frozen=True):
    program: ProgramId
    node: str
    slot: int
    connection: int  # The number of the data connection's end at the ghost; 0 to run in place.
    assignment: Assignment | None = None


class NotNow(Control, frozen=True):
    program: ProgramId
    line: str
    limit: float | None = None  # Seconds that are worth waiting, if fewer than usual.
    afresh: bool = False  # So far it has waited for a slot, and that time does not count.


class NoOtherNode(Control, frozen=True):
    program: ProgramId


class Denied(Control, frozen=True):
    program: ProgramId
    line: str


class FreeSlot(Control, frozen=True):
    program: ProgramId


class HoldSlot(Control, frozen=True):
    """For a program that runs in place, on each new link."""

    program: ProgramId
    ask: Ask


class Finished(Control, frozen=True):
    """Passes an Exited on."""

    program: ProgramId
    peak_memory: Bytes
    lingers: bool


class Lost(Control, frozen=True):
    """Sent again on each new link. The origin may go down before it can tell the spooler."""

    program: ProgramId
    line: str


# To a program's node.


class Connect(Control, frozen=True):
    """From the hub."""

    program: ProgramId
    permit: Permit
    connection: int
    may_start: bool  # As far as its origin knows, it has never run.
    patience: float  # A keeper ends by itself after so long with no connection and no KeepAlive.
    wanted: tuple[bytes, ...] | None = None
    placed_for: float = 0
    may_repeat: bool = False
    pids: PidRange | None = None  # Without it, the program has one of the node's own.
    assignment: Assignment | None = None


class KeeperGone(Control, frozen=True):
    """To the hub, if a GhostGone has asked for it: the program's slot is free."""

    program: ProgramId
    node: str


class Load(Struct, frozen=True, array_like=True):
    program: ProgramId
    cores: Annotated[int, Meta(ge=0, le=10**5)]
    idle: bool
    memory: Bytes  # The most so far.
    computes: bool = False  # It is busy, and spends too little time in the kernel to be polling.


class Loads(Control, frozen=True):
    """To the hub: what a node has measured of elastic jobs' programs, and of itself."""

    programs: tuple[Load, ...]
    free_memory: Bytes
    total_memory: Bytes


class ForNode(Control, frozen=True):
    """From the origin, by way of the hub."""

    program: ProgramId
    node: str


class GhostAlive(ForNode, frozen=True):
    pass


class GhostGone(ForNode, frozen=True):
    confirm: bool = False  # The hub sets it.
    killed: bool = False  # The origin waits for a ProgramGone.


class GhostStopped(ForNode, frozen=True):
    stopped: bool


# From a program's node to its origin, by way of the hub.


class ForOrigin(Control, frozen=True):
    program: ProgramId
    node: str


class Probe(ForOrigin, frozen=True):
    """Its keeper has no data connection. Does the ghost live?"""


class ProgramGone(ForOrigin, frozen=True):
    """The program of a killed ghost can write no more."""


class Prognosis(StrEnum):
    HOPELESS = "hopeless"
    PASSING = "passing"
    UNSTARTED = "unstarted"  # Hopeless on this node, where nothing has run.
    SWEPT = "swept"  # The script has ended, and the ghost's own end will follow.


class NoKeeper(ForOrigin, frozen=True):
    connection: int
    line: str
    prognosis: Prognosis


# For a signal to another host: from its origin to the hub, on to each host in turn, and back.


class Signal(Control, frozen=True):
    origin: str
    caller: int
    attempt: AttemptId
    pid: int
    signal: SignalNumber
    tried: tuple[str, ...] = ()
    hosts: int = 0  # As in SendSignal, less those that have been found.


class SignalDone(Control, frozen=True):
    origin: str
    caller: int
    attempt: AttemptId
    found: bool


# For a direct connection: from the origin to the hub, and from the hub to both ends.


class Secret(Struct, frozen=True):
    """It is drawn at random for one direct connection."""

    name: bytes  # Travels in the clear, to find the other end at the master's port.
    key: bytes


class WantDirect(Control, frozen=True):
    program: ProgramId
    uid: int
    node: str
    connection: int
    secret: Secret


class GoDirect(Control, frozen=True):
    program: ProgramId
    user: User  # Whom its tunnels run as.
    connection: int  # The number of the receiver's end.
    secret: Secret


# Between the hub and each node that links to it.


class MasterMounts(Control, frozen=True):
    """For nodeagent/view/, which alone reads it. A login host sends its own through the hub."""

    description: bytes
    login_host: str = ""


class NodeInUse(Control, frozen=True):
    """Tells the login host on which a script runs where to look for the job's servers."""

    attempt: AttemptId
    node: str


class Abilities(Control, frozen=True):
    """Answers MasterMounts."""

    native: bool = True  # It has the master's architecture.
    has_view: bool = True
    pid_limit: Annotated[int, Meta(ge=0)] = 1 << 22  # In its pid namespaces; 0 if it can make none.


FromGhost = Ask | Failed | Started | Refused | Exited | Ended | AllEnded
FromCaller = AwaitKilled | SendSignal
ToGhost = RunThere | RunHere | Stay | Fail | Die | RunLost | RunAgain | Hold | PassOn | Refuse
ToKeeper = Carry | Pause | KeepAlive | Dismiss
Forwarded = GhostAlive | GhostGone | GhostStopped | Probe | NoKeeper | ProgramGone
BetweenAgents = (
    Place
    | Placed
    | NotNow
    | NoOtherNode
    | Denied
    | FreeSlot
    | HoldSlot
    | Finished
    | KeeperGone
    | Loads
    | Lost
    | Connect
    | Forwarded
    | Signal
    | SignalDone
    | WantDirect
    | GoDirect
    | MasterMounts
    | NodeInUse
    | Abilities
)
