"""What the agent does. The journal gets Remember before the others are carried out, Erase after."""

from msgspec import Struct

from nodeagent.core.state import AgentSettings, HeldAttempt
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import FromAgent, Grants, Run


class SendToSpooler(Struct, frozen=True):
    message: FromAgent


class Remember(Struct, frozen=True, tag=True, array_like=True):
    attempt: HeldAttempt  # The live object, not a copy.


class Erase(Struct, frozen=True, tag=True, array_like=True):
    attempt: AttemptId
    at: float


class ApplySettings(Struct, frozen=True, tag="Configure", array_like=True):
    """Goes to the journal too."""

    settings: AgentSettings


class ExtendLease(Struct, frozen=True):
    """Wardens keep to the lease by themselves, should the agent die."""

    end: float


class Authorise(Struct, frozen=True):
    """The attempt's programs may reach the nodes of its grant from here."""

    permit: Permit


class Allot(Struct, frozen=True):
    """Passes an elastic attempt's grants on to the hub, after its Authorise."""

    grants: Grants


class Start(Struct, frozen=True):
    run: Run


class Deliver(Struct, frozen=True):
    attempt: AttemptId
    signal: int
    alone: bool = False


class TellTimeout(Struct, frozen=True):
    """Gives the step's warden a new one."""

    attempt: AttemptId
    seconds: float


class Kill(Struct, frozen=True):
    attempt: AttemptId


class Release(Struct, frozen=True):
    """Undoes Authorise, and removes these scratch directories."""

    attempt: AttemptId
    scratch: dict[bytes, User]
    keep_seconds: dict[bytes, float] = {}  # In these, a TMPDIR that is not empty goes only later.


Effect = (
    SendToSpooler
    | Remember
    | Erase
    | ApplySettings
    | ExtendLease
    | Authorise
    | Allot
    | Start
    | Deliver
    | TellTimeout
    | Kill
    | Release
)
