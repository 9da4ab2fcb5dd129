"""What the agent does. Remember and Erase reach the journal before any other is carried out."""

from msgspec import Struct

from nodeagent.core.state import Attempt, Settings
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import FromAgent, Run


class Send(Struct, frozen=True):
    message: FromAgent


class Remember(Struct, frozen=True, tag=True, array_like=True):
    attempt: Attempt  # The live object, not a copy.


class Erase(Struct, frozen=True, tag=True, array_like=True):
    attempt: AttemptId
    at: float


class Configure(Struct, frozen=True, tag=True, array_like=True):
    """Goes to the journal too."""

    settings: Settings


class ExtendLease(Struct, frozen=True):
    """Wardens keep to the lease by themselves, should the agent die."""

    end: float


class Authorise(Struct, frozen=True):
    """The attempt's programs may reach the nodes of its grant from here."""

    permit: Permit


class Start(Struct, frozen=True):
    run: Run


class Deliver(Struct, frozen=True):
    attempt: AttemptId
    signal: int


class Kill(Struct, frozen=True):
    attempt: AttemptId


class Release(Struct, frozen=True):
    """Undoes Authorise, and removes these scratch directories."""

    attempt: AttemptId
    scratch: dict[bytes, User]


Effect = (
    Send | Remember | Erase | Configure | ExtendLease | Authorise | Start | Deliver | Kill | Release
)
