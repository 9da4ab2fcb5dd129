"""What one agent knows about moved programs, in each of its three parts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from nodeagent.moving.elastic_job import ElasticJob
from nodeagent.moving.events import MovingEffect
from nodeagent.moving.messages import (
    Abilities,
    Ask,
    Assignment,
    Failed,
    Lost,
    PidRange,
    ProgramId,
    Refused,
    RunThere,
    Signal,
)
from nodeagent.moving.node_chooser import NodeChooser
from nodeagent.protocol.attempt import AttemptId, Permit

Effects = Iterator[MovingEffect]


class ProgramState(StrEnum):
    ASKED = "asked"  # The hub has yet to answer.
    WAITING = "waiting"  # No node can take it now.
    PLACED = "placed"  # It has a node, and may have begun there.
    STARTED = "started"
    ENDED = "ended"  # Its descendants still use its streams.
    REFUSED = "refused"  # Nothing ran, and the hub is asked for another node.
    LOST = "lost"


@dataclass(slots=True)
class MovedProgram:
    """A program as its origin sees it. It is dropped when its ghost has left."""

    id: ProgramId
    uid: int
    ask: Ask
    permit: Permit
    state: ProgramState
    node: str
    cut_off_at: float  # Its keeper has not heard from this host since.
    placed_at: float | None = None  # When it was first given its node.
    connection: int = 0  # 0 while it has no data connection.
    run_there: RunThere | None = None  # The last that its ghost was told.
    watched_since: float = 0  # For its traffic.
    direct_tries: int = 0
    switched: int = 0  # The last of its data connections that became direct.
    in_place: bool = False
    finished: bool = False
    assignment: Assignment | None = None
    sleeping: bool = False  # A Woken is due.
    refusal: Refused | None = None
    refused_by: str = ""
    trouble: str = ""  # Why it waits, or was lost.


@dataclass(slots=True)
class Dying:
    """A program whose ghost was killed, and whose node has yet to say that it has ended."""

    node: str
    killed_at: float
    surely_ended_at: float


@dataclass(slots=True)
class Keeper:
    """It is remembered until its ghost is gone, even if it dies, so that none starts twice."""

    heard_at: float  # When its origin was last in touch.
    connection: int = 0
    switched: int = 0
    assignment: Assignment | None = None
    swept: bool = False
    dismissed: bool = False


@dataclass(slots=True)
class MovingState:
    host: str
    is_hub: bool
    lease: float
    started: float
    now: float = 0  # Seconds since this host booted.
    slots: int = 0  # This host's.
    permits: dict[AttemptId, Permit] = field(default_factory=dict)

    # As an origin.
    linked: bool = False
    programs: dict[ProgramId, MovedProgram] = field(default_factory=dict)
    running: dict[AttemptId, set[ProgramId]] = field(default_factory=dict)
    peaks: Counter[AttemptId] = field(default_factory=Counter)  # The most that ran at once.
    losses: dict[AttemptId, Lost] = field(default_factory=dict)  # The first of each.
    held: dict[ProgramId, Failed] = field(default_factory=dict)  # They wait for their owner.
    dying: dict[ProgramId, Dying] = field(default_factory=dict)
    # What each waits for: a caller, or a killed program whose children were ghosts.
    waiters: dict[int | ProgramId, set[ProgramId]] = field(default_factory=dict)
    signals: dict[int, tuple[Signal, float]] = field(default_factory=dict)  # With a deadline.
    failed_starts: dict[str, int] = field(default_factory=dict)  # By node, since its last start.
    started_on: dict[tuple[int, bytes], str] = field(default_factory=dict)  # By job and command.

    # As the hub.
    choosers: dict[AttemptId, NodeChooser] = field(default_factory=dict)
    nodes: dict[str, Abilities] = field(default_factory=dict)  # Those that are linked.
    unlinked_at: dict[str, float] = field(default_factory=dict)
    quiet: frozenset[str] = frozenset()
    last_connection: int = 0
    pid_ranges: dict[AttemptId, dict[str, PidRange]] = field(default_factory=dict)
    ranges_given: int = 0
    # The nodes whose last word, on any link, was that they can make pid namespaces.
    with_namespaces: set[str] = field(default_factory=set)
    pid_limit: int = 1 << 22  # This host's own, and the last pid that it gave out.
    last_pid: int = 0
    elastic: dict[AttemptId, ElasticJob] = field(default_factory=dict)
    peak_memory: dict[tuple[int, bytes], int] = field(default_factory=dict)  # By owner and program.
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)  # Each node's: free, and all.

    # As a node.
    keepers: dict[ProgramId, Keeper] = field(default_factory=dict)
    dismissed_at: dict[ProgramId, float] = field(default_factory=dict)  # For killed ghosts.
    delivered: dict[tuple[str, int], None] = field(default_factory=dict)  # The latest signals.
