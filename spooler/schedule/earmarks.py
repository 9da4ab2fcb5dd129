"""Keeps what an eviction frees for the job that it was made for."""

from dataclasses import dataclass

from spooler.schedule.backlog import Shape
from spooler.schedule.ledger import Host, Room
from spooler.schedule.matching import Route
from spooler.schedule.node_sets import NodeSet


@dataclass(slots=True, eq=False)
class Earmark:
    job: int
    shape: Shape
    route: Route
    wanted: dict[Host, Room]
    nodes: NodeSet
    due: float

    @property
    def slots(self) -> int:
        return sum(room.slots for room in self.wanted.values())

    @property
    def clearing(self) -> bool:
        return any(holding.leaving for host in self.wanted for holding in host.shares)


class Earmarks:
    def __init__(self) -> None:
        self.by_job: dict[int, list[Earmark]] = {}  # One for each task.
        self.by_host: dict[Host, list[Earmark]] = {}

    def listed(self) -> list[Earmark]:
        return [earmark for earmarks in self.by_job.values() for earmark in earmarks]

    def add(self, earmark: Earmark) -> None:
        self.by_job.setdefault(earmark.job, []).append(earmark)
        for host in earmark.wanted:
            self.by_host.setdefault(host, []).append(earmark)

    def remove(self, earmark: Earmark) -> None:
        self.by_job[earmark.job].remove(earmark)
        if not self.by_job[earmark.job]:
            del self.by_job[earmark.job]
        for host in earmark.wanted:
            self.by_host[host].remove(earmark)
            if not self.by_host[host]:
                del self.by_host[host]

    def shortfall(self, host: Host, queue: str, excepting: Earmark | None = None) -> Room:
        """What is earmarked there, less what those who are leaving will free; may be negative."""
        room = Room()
        for earmark in self.by_host.get(host, ()):
            if earmark is not excepting:
                room = room.plus(earmark.wanted[host].positive(earmark.route.queue.name == queue))
        for holding, share in host.shares.items():
            if holding.leaving:
                room = room.minus(holding.room(share, queue))
        return room
