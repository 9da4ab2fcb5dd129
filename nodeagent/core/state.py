"""What an agent knows. `HeldAttempt` and `AgentSettings` are the parts that survive its restart."""

from msgspec import Struct, field

from nodeagent.protocol.attempt import AttemptId, Ending, Permit, Usage, User
from nodeagent.protocol.messages import (
    Hello,
    LeftRunning,
    ProgramLost,
    Run,
    StepEnded,
    Tickets,
    Welcome,
)

NEVER = float("inf")
DEFAULT_LEASE = 60.0


class RunningStep(Struct, omit_defaults=True):
    """A step that was started and is not yet reported."""

    sweeps: bool
    previous: int | None  # The attempt's step before this one.
    scratch: bytes
    timeout: float = 0  # Its length; 0 for none.
    timeout_at: float = NEVER
    attach_by: float = NEVER
    kill_reason: Ending | None = field(default=None, name="verdict")
    outcome: StepEnded | None = None  # Known, but held back until nothing is left.
    left_running: LeftRunning | None = None


class HeldAttempt(Struct, omit_defaults=True):
    permit: Permit
    step: int | None = None
    running: RunningStep | None = None
    result: StepEnded | None = None
    reported_at: float = 0
    queued: Run | None = None  # Waits for a kill to finish.
    scratch: dict[bytes, User] = {}  # Directories that may still exist, and whose they are.
    keep_seconds: float = 0  # For how long the owner's TMPDIR outlasts it, unless that is empty.
    moved_usage: Usage = Usage()
    killing: bool = False  # A Kill awaits its Emptied.
    sweep_asked: int | None = None
    swept: int = -1  # The last step whose Sweep was answered.
    peak_memory: int = 0  # Of all its processes together, as far as samples have shown.
    out_of_memory: int = 0  # The peak at which it was killed.
    host_was_full: bool = False  # It was within its own limit then.
    lapsed: bool = False  # The kill that is under way is for the lease.
    # The end of the lease has cost it a moved program.
    killed_for_lease: bool = field(default=False, name="forfeited")
    lost_program: ProgramLost | None = None  # The first that a ghost on this host stood for.
    forgotten: bool = False

    @property
    def is_ending(self) -> bool:
        """Its step is over, or it has failed, so nobody waits for what is killed now."""
        ended = self.running and self.running.outcome
        return bool(ended or self.out_of_memory or self.forgotten or self.sweep_asked is not None)


class AgentSettings(Struct):
    welcome: Welcome | None = None
    tickets: Tickets | None = None


class AgentState(Struct):
    node: str
    hello: Hello  # Sent with the holdings of the moment.
    is_master: bool
    is_pilot: bool = False
    attempts: dict[AttemptId, HeldAttempt] = {}
    # When each attempt was forgotten, oldest first: a late Run must not start it again.
    forgotten: dict[AttemptId, float] = {}
    settings: AgentSettings = field(default_factory=AgentSettings)
    lease_end: float = 0
    lease_lapsed: bool = False
    welcomed: bool = False
    hello_at: float = -NEVER
    heartbeat_at: float = -NEVER

    @property
    def lease(self) -> float:
        return self.settings.welcome.lease if self.settings.welcome else DEFAULT_LEASE

    def pauses(self, permit: Permit) -> bool:
        """Whether the lease's end only pauses the attempt's step, which the spooler may still want.

        One that can run again is killed. So is any on a pilot, where no agent would come back.
        """
        return not (permit.rerunnable or self.is_pilot)
