"""What the scheduler tells the core to do."""

from msgspec import Struct

from nodeagent.protocol.attempt import AttemptId
from spooler.model.attempt import Grant


class Start(Struct, frozen=True):
    job: int
    grant: Grant


class Evict(Struct, frozen=True):
    attempts: tuple[AttemptId, ...]
    job: int  # Whom they make room for.
    grace: float
