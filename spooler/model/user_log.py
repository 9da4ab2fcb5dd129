"""An event in the life of a job's tasks, kept until it is written in the owner's log."""

from enum import StrEnum

from msgspec import Struct, field

from nodeagent.protocol.attempt import User
from spooler.model.attempt import Grant, Record
from spooler.model.job_rules import HoldReason
from spooler.model.task_set import TaskSet


class LogEventKind(StrEnum):
    SUBMITTED = "submitted"
    STARTED = "started"
    STOPPED = "stopped"  # A hold is ending its attempt.
    HELD = "held"
    RELEASED = "released"
    ACCOUNTED = "accounted"  # An attempt is over, or waiting tasks were cancelled.


class UserLogEvent(Struct, frozen=True, omit_defaults=True):
    job: int
    owner: User
    dialect: str
    tasks: TaskSet
    kind: LogEventKind = field(name="happening")
    time: float
    host: str  # The first node of a grant, or else the master.
    text: str = ""
    grant: Grant | None = None
    record: Record | None = None
    reason: HoldReason | None = None
