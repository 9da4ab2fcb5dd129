"""What the store holds of live work: all that a restarted spooler needs."""

from msgspec import Struct

from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.model.site import Definition


class UsageSnapshot(Struct, frozen=True):
    """What fair share remembers."""

    time: float = 0
    averages: tuple[tuple[str, str, float], ...] = ()  # Kind, name and slots.


class Snapshot(Struct):
    last_job: int = 0
    jobs: list[Job] = []
    attempts: list[Attempt] = []
    nodes: list[Node] = []
    definitions: dict[tuple[str, str], Definition | None] = {}
    generation: int = 0
    usage: UsageSnapshot = UsageSnapshot()
