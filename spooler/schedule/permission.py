"""Whom an access list, a pool or a node's mode admits."""

from collections.abc import Iterable
from typing import NamedTuple

from nodeagent.protocol.attempt import User
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.site import ParallelEnvironment, Project, Queue, Site


class Applicant(NamedTuple):
    """All that matching may know of a job."""

    owner: User
    group: str
    needs: Needs

    def belongs_to(self, group: str, site: Site) -> bool:
        gid = site.group_ids.get(group)
        return group == self.group or gid == self.owner.gid or gid in self.owner.groups

    def is_among(self, entries: Iterable[str], site: Site) -> bool:
        return any(
            self.belongs_to(entry[1:], site) if entry.startswith("@") else entry == self.owner.name
            for entry in entries
        )

    def may_use(self, guarded: Queue | ParallelEnvironment | Project, site: Site) -> bool:
        def listed(names: tuple[str, ...]) -> bool:
            lists = (site.access_lists[name] for name in names if name in site.access_lists)
            return any(self.is_among(each.entries, site) for each in lists)

        return not listed(guarded.denied) and (not guarded.allowed or listed(guarded.allowed))


class Door(NamedTuple):
    """What a node itself says about who may run there."""

    agent: int
    mode: int
    user: str
    group: str

    @classmethod
    def of(cls, node: Node) -> "Door":
        return cls(node.hello.uid if node.hello else 0, node.mode, node.user, node.group)

    def serves(self, applicant: Applicant) -> bool:
        return self.agent in (0, applicant.owner.uid)

    def admits(self, applicant: Applicant, site: Site) -> bool:
        if applicant.owner.uid == 0:
            return True
        if applicant.owner.name == self.user:
            return bool(self.mode & 0o100)
        return bool(self.mode & (0o010 if applicant.belongs_to(self.group, site) else 0o001))
