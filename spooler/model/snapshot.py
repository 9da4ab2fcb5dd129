"""What the store holds of live work: all that a restarted spooler needs."""

from msgspec import Struct

from spooler.model.attempt import Attempt
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.model.site import Definition


class Snapshot(Struct):
    last_job: int = 0
    jobs: list[Job] = []
    attempts: list[Attempt] = []
    nodes: list[Node] = []
    definitions: dict[tuple[str, str], Definition | None] = {}
