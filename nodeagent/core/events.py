"""What happens to an agent, besides the spooler's messages."""

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId, Ending, Fault, Permit, Usage
from nodeagent.protocol.messages import (
    Admit,
    Forget,
    Grants,
    LeftRunning,
    Renewed,
    Run,
    SetTimeout,
    Signal,
    Sweep,
    Tickets,
    Welcome,
    WhoAreYou,
)


class Restarted(Struct, frozen=True):
    """The first event of a state that was read back from the journal."""

    begun: frozenset[tuple[AttemptId, int]]  # Steps that may have run. Each gets a ProgramEnded.


class Connected(Struct, frozen=True):
    pass


class Disconnected(Struct, frozen=True):
    pass


class AgentTick(Struct, frozen=True):
    """Comes at least twelve times a lease."""

    hub_heard: float = 0  # When the master's agent was last heard.


class Attached(Struct, frozen=True):
    attempt: AttemptId


class ProgramEnded(Struct, frozen=True):
    """Follows every Start, once."""

    attempt: AttemptId
    step: int
    ending: Ending
    usage: Usage = Usage()
    peak_programs: int = 0
    exports: bytes = b""
    scratch_removed: bool = False
    scratch_kept: bool = False
    killed: tuple[str, ...] = ()


class ProgramFailed(Struct, frozen=True):
    """A moved program, or some of its output, was lost."""

    attempt: AttemptId
    fault: Fault
    line: str


class KeeperStarted(Struct, frozen=True):
    permit: Permit


class KeeperEnded(Struct, frozen=True):
    attempt: AttemptId
    usage: Usage


class Emptied(Struct, frozen=True):
    """Answers Kill, after the ProgramEnded and KeeperEnded of all that it killed."""

    attempt: AttemptId


class Measured(Struct, frozen=True):
    attempt: AttemptId
    memory: int
    over_limit: bool
    host_is_full: bool = False  # The limit that it has met is the host's whole memory.


Event = (
    Welcome
    | Tickets
    | Renewed
    | WhoAreYou
    | Run
    | Admit
    | Grants
    | Signal
    | SetTimeout
    | Sweep
    | Forget
    | Restarted
    | Connected
    | Disconnected
    | AgentTick
    | Attached
    | LeftRunning
    | ProgramEnded
    | ProgramFailed
    | KeeperStarted
    | KeeperEnded
    | Emptied
    | Measured
)
