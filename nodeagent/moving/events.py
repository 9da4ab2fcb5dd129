"""What happens to the moved programs of one host, and the effects with which handlers answer."""

from msgspec import Struct

from nodeagent.moving.messages import (
    Ask,
    Assignment,
    BetweenAgents,
    Connect,
    Failed,
    FromGhost,
    GoDirect,
    Loads,
    PidRange,
    Prognosis,
    ProgramId,
    RunThere,
    Secret,
    Signal,
    ToGhost,
    ToKeeper,
)
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import CannotStart, Demand, Grants

HUB = ""  # In place of a host's name: a node may not know what the master is called.


class Admitted(Struct, frozen=True):
    permit: Permit


class SweepBegan(Struct, frozen=True):
    """The attempt's step has ended, and what it left on this host is being killed."""

    attempt: AttemptId


class Forgotten(Struct, frozen=True):
    attempt: AttemptId


class Linked(Struct, frozen=True):
    host: str


class Unlinked(Struct, frozen=True):
    host: str


class Received(Struct, frozen=True):
    host: str  # The far end of the link, which has proved its name.
    message: BetweenAgents


class Pinged(Struct, frozen=True):
    """Comes once in each interval between pings."""

    quiet: frozenset[str] = frozenset()  # Linked nodes that have missed one.


class GhostAsked(Struct, frozen=True):
    program: ProgramId
    uid: int  # As the kernel names it.
    ask: Ask


class GhostFailed(Struct, frozen=True):
    program: ProgramId
    uid: int
    failed: Failed


class OwnerDecided(Struct, frozen=True):
    """About all of the job's programs that are held here."""

    job: int
    skip: bool


class GhostSaid(Struct, frozen=True):
    program: ProgramId
    message: FromGhost


class GhostSeen(Struct, frozen=True):
    """Comes again and again while it is stopped, and once when it has continued."""

    program: ProgramId
    stopped: bool


class GhostLeft(Struct, frozen=True):
    """It has closed its control connection, or the program that replaced it has ended."""

    program: ProgramId


class GhostFound(Struct, frozen=True):
    """Answers FindGhost."""

    program: ProgramId
    node: str
    lives: bool


class KeeperFound(Struct, frozen=True):
    """An earlier agent started it."""

    program: ProgramId


class KeeperFailed(Struct, frozen=True):
    """Answers a ConnectKeeper that did not succeed."""

    connect: Connect
    line: str
    prognosis: Prognosis
    unstarted: bool = False  # None was started, now or before.


class KeeperLeft(Struct, frozen=True):
    """Answers AwaitKeeper."""

    program: ProgramId


class KilledAwaited(Struct, frozen=True):
    """A process has reaped one that was killed. Each ghost that was killed by then has left."""

    caller: int
    attempt: AttemptId


class SignalAsked(Struct, frozen=True):
    caller: int
    attempt: AttemptId
    uid: int
    pid: int
    signal: int
    hosts: int = 0


class ProcessSignalled(Struct, frozen=True):
    """Answers SignalProcess."""

    signal: Signal
    found: bool


class PidRangeFound(Struct, frozen=True):
    """An earlier agent gave it out."""

    attempt: AttemptId
    node: str
    pids: PidRange


class ConnectionBroke(Struct, frozen=True):
    program: ProgramId
    connection: int


class TrafficSeen(Struct, frozen=True):
    """Answers WatchTraffic."""

    program: ProgramId
    connection: int
    secret: Secret  # A fresh one, since handlers draw no random numbers.


class TunnelReady(Struct, frozen=True):
    """Answers OpenTunnel, once the far end has proved that it has the key."""

    program: ProgramId
    connection: int


class TunnelEnded(Struct, frozen=True):
    """It has failed to open, or broken later, while its data connection was still whole."""

    program: ProgramId
    connection: int


class Woken(Struct, frozen=True):
    program: ProgramId


class Granted(Struct, frozen=True):
    grants: Grants


class ReviewDue(Struct, frozen=True):
    """Answers ReviewLater."""

    attempt: AttemptId


class LoadsMeasured(Struct, frozen=True):
    loads: Loads


MovingEvent = (
    Admitted
    | Granted
    | ReviewDue
    | LoadsMeasured
    | SweepBegan
    | Forgotten
    | Linked
    | Unlinked
    | Received
    | Pinged
    | GhostAsked
    | GhostFailed
    | OwnerDecided
    | GhostSaid
    | GhostSeen
    | GhostLeft
    | GhostFound
    | KeeperFound
    | KeeperFailed
    | KeeperLeft
    | KilledAwaited
    | SignalAsked
    | ProcessSignalled
    | PidRangeFound
    | ConnectionBroke
    | TrafficSeen
    | TunnelReady
    | TunnelEnded
    | Woken
)


class Tell(Struct, frozen=True):
    """Is dropped if there is no link to that host."""

    host: str
    message: BetweenAgents


class TellGhost(Struct, frozen=True):
    program: ProgramId
    message: ToGhost
    connection: int = 0  # The ghost gets this end of a data connection with it.


class MakeScoreboard(Struct, frozen=True):
    permit: Permit
    patience: float  # How long its programs can outlive their ghosts.


class RunInPlace(Struct, frozen=True):
    program: ProgramId
    permit: Permit
    assignment: Assignment | None = None
    launches_ranks: bool = False


class FindGhost(Struct, frozen=True):
    program: ProgramId
    node: str


class JoinEnds(Struct, frozen=True):
    """Has the hub carry bytes between two hosts. The node's end has the next number."""

    connection: int
    origin: str
    node: str


class CloseConnection(Struct, frozen=True):
    connection: int


class WatchTraffic(Struct, frozen=True):
    """Asks for a TrafficSeen when this end has carried so many more bytes, or packets."""

    program: ProgramId
    connection: int
    size: int
    packets: int


class OpenTunnel(Struct, frozen=True):
    """The tunnel ends when its data connection breaks."""

    order: GoDirect


class JoinTunnels(Struct, frozen=True):
    """Has the master pass a direct connection's bytes between two nodes."""

    user: User
    name: bytes


class SwitchGhost(Struct, frozen=True):
    """The ghost gets a socket to the tunnel, and the agent stops carrying this end."""

    program: ProgramId
    message: RunThere
    connection: int


class SwitchKeeper(Struct, frozen=True):
    program: ProgramId
    connection: int


class ConnectKeeper(Struct, frozen=True):
    connect: Connect
    starts: bool


class TellKeeper(Struct, frozen=True):
    program: ProgramId
    message: ToKeeper


class ForgetKeeper(Struct, frozen=True):
    program: ProgramId


class AwaitKeeper(Struct, frozen=True):
    """Dismisses it, and asks for a KeeperLeft."""

    program: ProgramId


class AnswerCaller(Struct, frozen=True):
    caller: int
    found: bool


class SignalProcess(Struct, frozen=True):
    """Only the attempt's processes count, and only this user's."""

    signal: Signal
    uid: int


class KeepPidRange(Struct, frozen=True):
    """For the next agent, until the attempt is forgotten."""

    attempt: AttemptId
    node: str
    pids: PidRange


class Wake(Struct, frozen=True):
    program: ProgramId
    seconds: float


class FailJob(Struct, frozen=True):
    attempt: AttemptId
    line: str


class TellSpooler(Struct, frozen=True):
    """Is dropped if the spooler is away. It asks again when it is back."""

    message: Demand | CannotStart


class ReviewLater(Struct, frozen=True):
    attempt: AttemptId
    seconds: float


class SavePeak(Struct, frozen=True):
    uid: int
    key: bytes
    memory: int


MovingEffect = (
    Tell
    | TellSpooler
    | ReviewLater
    | SavePeak
    | TellGhost
    | MakeScoreboard
    | RunInPlace
    | FindGhost
    | JoinEnds
    | CloseConnection
    | WatchTraffic
    | OpenTunnel
    | JoinTunnels
    | SwitchGhost
    | SwitchKeeper
    | ConnectKeeper
    | TellKeeper
    | ForgetKeeper
    | AwaitKeeper
    | AnswerCaller
    | SignalProcess
    | KeepPidRange
    | Wake
    | FailJob
)
