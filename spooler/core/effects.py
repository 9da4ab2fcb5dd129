"""What the core asks of the world. The daemon commits the writes before it does the rest."""

from collections.abc import Iterator

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId
from nodeagent.protocol.messages import Message
from spooler.model.attempt import Attempt, Record
from spooler.model.job import Job, Occasion
from spooler.model.node import Node
from spooler.model.note import Note
from spooler.model.site import Definition


class SaveJob(Struct, frozen=True):
    job: Job


class RetireJob(Struct, frozen=True):
    """Moves a job that has ended into the history."""

    job: Job


class SaveAttempt(Struct, frozen=True):
    attempt: Attempt


class DropAttempt(Struct, frozen=True):
    attempt: AttemptId


class Account(Struct, frozen=True):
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


class SaveNote(Struct, frozen=True):
    """Once it is on disk, it goes to its owner's log."""

    note: Note


class StartStep(Struct, frozen=True):
    """Sends a Run, whose launch is made from the job's payload."""

    attempt: AttemptId
    step: int


class Greet(Struct, frozen=True):
    """Sends a Welcome, which is made from the configuration."""

    node: str


class Mail(Struct, frozen=True):
    job: Job
    task: int
    occasion: Occasion
    record: Record | None = None


class Log(Struct, frozen=True):
    text: str


Write = (
    SaveJob
    | RetireJob
    | SaveAttempt
    | DropAttempt
    | Account
    | SaveNode
    | DropNode
    | SaveDefinition
    | SaveNote
)
Act = Send | StartStep | Greet | Mail | Log
Effects = Iterator[Write | Act]
