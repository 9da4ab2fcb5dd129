"""What an agent knows. `Attempt` and `Settings` are the parts that survive its restart."""

from msgspec import Struct, field

from nodeagent.protocol.attempt import AttemptId, Ending, Permit, Usage, User
from nodeagent.protocol.messages import Hello, Run, StepEnded, Tickets, Welcome

NEVER = float("inf")
DEFAULT_LEASE = 60.0


class Step(Struct, omit_defaults=True):
    """A step that was started and is not yet reported."""

    sweeps: bool
    previous: int | None  # The attempt's step before this one.
    scratch: bytes
    timeout_at: float = NEVER
    attach_by: float = NEVER
    verdict: Ending | None = None  # Why the agent killed it.
    outcome: StepEnded | None = None  # Known, but held back until nothing is left.


class Attempt(Struct, omit_defaults=True):
    permit: Permit
    step: int | None = None
    running: Step | None = None
    result: StepEnded | None = None
    reported_at: float = 0
    queued: Run | None = None  # Waits for a kill to finish.
    scratch: dict[bytes, User] = {}  # Directories that may still exist, and whose they are.
    moved_usage: Usage = Usage()
    killing: bool = False  # A Kill awaits its Emptied.
    sweep_asked: int | None = None
    swept: int = -1  # The last step whose Sweep was answered.
    peak_memory: int = 0  # Of all its processes together, as far as samples have shown.
    out_of_memory: int = 0  # The peak at which it was killed.
    lapsed: bool = False  # The kill that is under way is for the lease.
    forfeited: bool = False  # The lease has cost it a moved program.
    forgotten: bool = False


class Settings(Struct):
    welcome: Welcome | None = None
    tickets: Tickets | None = None


class State(Struct):
    node: str
    hello: Hello  # Sent with the holdings of the moment.
    is_master: bool
    attempts: dict[AttemptId, Attempt] = {}
    # When each attempt was forgotten, oldest first: a late Run must not start it again.
    forgotten: dict[AttemptId, float] = {}
    settings: Settings = field(default_factory=Settings)
    lease_end: float = 0
    lease_lapsed: bool = False
    welcomed: bool = False
    hello_at: float = -NEVER
    heartbeat_at: float = -NEVER

    @property
    def lease(self) -> float:
        return self.settings.welcome.lease if self.settings.welcome else DEFAULT_LEASE
