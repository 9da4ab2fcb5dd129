"""Something that befell a job's tasks, kept until it is written in the owner's log."""

from enum import StrEnum

from msgspec import Struct

from nodeagent.protocol.attempt import User
from spooler.model.attempt import Grant, Record
from spooler.model.conduct import HoldReason
from spooler.model.task_set import TaskSet


class Happening(StrEnum):
    SUBMITTED = "submitted"
    STARTED = "started"
    STOPPED = "stopped"  # A hold is ending its attempt.
    HELD = "held"
    RELEASED = "released"
    ACCOUNTED = "accounted"  # An attempt is over, or waiting tasks were cancelled.


class Note(Struct, frozen=True, omit_defaults=True):
    job: int
    owner: User
    dialect: str
    tasks: TaskSet
    happening: Happening
    time: float
    host: str  # The first node of a grant, or else the master.
    text: str = ""
    grant: Grant | None = None
    record: Record | None = None
    reason: HoldReason | None = None
