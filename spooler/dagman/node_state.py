"""How far a node has come, and how the DAG as a whole is faring."""

from enum import IntEnum, StrEnum

from msgspec import Struct

from spooler.model.requests import NO_STATUS

# What DAGMan gives as $RETURN when the job itself gave nothing.
NOT_SUBMITTED, REMOVED, NOT_RUN = -1001, NO_STATUS, -1004


class Phase(StrEnum):
    WAITING = "waiting"  # For its parents.
    PRE = "pre"  # Its script runs, or waits its turn.
    READY = "ready"
    QUEUED = "queued"
    POST = "post"
    DONE = "done"
    FAILED = "failed"
    FUTILE = "futile"  # An ancestor has failed.


class DagStatus(IntEnum):
    """DAGMan's $DAG_STATUS."""

    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    HALTED = 6


class NodeState(Struct, omit_defaults=True, tag="Standing"):
    name: str
    phase: Phase = Phase.WAITING
    retry: int = 0
    job: int = 0
    pre_status: int = -1
    job_status: int = 0  # Minus the signal, if one killed it.
    statuses: dict[int, int] = {}  # How many of its job's tasks ended with each.
    why: str = ""  # It failed.


class DagStop(Struct, frozen=True, tag="Stop"):
    """The DAG was cut short. Only its FINAL node may still run."""

    status: DagStatus
    exit: int
