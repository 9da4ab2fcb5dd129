"""What `spooler.api` and `--json` say of jobs and nodes. These names and fields are public."""

from enum import StrEnum

from msgspec import Struct


class JobState(StrEnum):
    WAITING = "waiting"  # For resources, or for its start time.
    HELD = "held"
    BLOCKED = "blocked"  # By a dependency.
    STUCK = "stuck"  # By a dependency that can never be met.
    ERROR = "error"  # Until a person repairs it.
    RUNNING = "running"
    SUSPENDED = "suspended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobInfo(Struct, frozen=True):
    """The counts are of tasks, and times are in seconds since 1970."""

    id: int
    name: str
    owner: str
    state: JobState
    tasks: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    slots: int
    nodes: tuple[str, ...]
    submitted: float
    started: float | None
    ended: float | None
    status: int | None  # Once it has ended: 0, or that of its first task to fail, which is never 0.
    parent: int | None


class NodeInfo(Struct, frozen=True):
    name: str
    number: int
    state: str
    reason: str  # Why it takes no work, if it does not.
    slots: int
    slots_used: int
    load: float
    memory_used: int  # Bytes, like the next.
    memory: int
    gpus: int
    gpus_used: int
