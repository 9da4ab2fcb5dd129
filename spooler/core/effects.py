"""What the core asks of the world. The daemon commits the writes before it does the rest."""

from collections.abc import Iterator

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId, User
from nodeagent.protocol.messages import Message
from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job, MailWhen
from spooler.model.node import Node
from spooler.model.site import Definition
from spooler.model.user_log import UserLogEvent


class SaveJob(Struct, frozen=True):
    job: Job


class RetireJob(Struct, frozen=True):
    """Moves a job that has ended into the history."""

    job: Job


class SaveAttempt(Struct, frozen=True):
    attempt: Attempt


class DropAttempt(Struct, frozen=True):
    attempt: AttemptId


class SaveRecord(Struct, frozen=True):
    record: Record


class SaveNode(Struct, frozen=True):
    node: Node


class DropNode(Struct, frozen=True):
    name: str


class SaveDefinition(Struct, frozen=True):
    section: str
    name: str
    definition: Definition | None


class Send(Struct, frozen=True):
    """Is dropped if the node is away; its next Hello makes up for that."""

    node: str
    message: Message


class SaveLogEvent(Struct, frozen=True):
    """Once it is on disk, it goes to its owner's log."""

    event: UserLogEvent


class StartStep(Struct, frozen=True):
    """Sends a Run, whose launch is made from the job's payload."""

    attempt: AttemptId
    step: int


class ExpireScratch(Struct, frozen=True):
    """Sends the master a Forget that names the attempt's scratch directory, for a lost host."""

    attempt: AttemptId
    owner: User
    seconds: float


class Greet(Struct, frozen=True):
    """Sends a Welcome, which is made from the configuration."""

    node: str


class Mail(Struct, frozen=True):
    job: Job
    task: int
    mail_when: MailWhen
    record: Record | None = None


class Log(Struct, frozen=True):
    text: str


Write = (
    SaveJob
    | RetireJob
    | SaveAttempt
    | DropAttempt
    | SaveRecord
    | SaveNode
    | DropNode
    | SaveDefinition
    | SaveLogEvent
)
Act = Send | StartStep | ExpireScratch | Greet | Mail | Log
Effects = Iterator[Write | Act]
