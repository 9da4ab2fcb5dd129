"""Whom an access list, a pool or a node's mode admits."""

from collections.abc import Iterable
from typing import NamedTuple

from nodeagent.protocol.attempt import User
from spooler.model.needs import Needs
from spooler.model.node import Node
from spooler.model.resources import ExecutionHost
from spooler.model.site import ParallelEnvironment, Project, Queue, Site


class MatchKey(NamedTuple):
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

    def may_use(
        self, guarded: Queue | ParallelEnvironment | Project | ExecutionHost, site: Site
    ) -> bool:
        def listed(names: tuple[str, ...]) -> bool:
            lists = (site.access_lists[name] for name in names if name in site.access_lists)
            return any(self.is_among(each.entries, site) for each in lists)

        return not listed(guarded.denied) and (not guarded.allowed or listed(guarded.allowed))

    def may_run_on(self, host: ExecutionHost, site: Site) -> bool:
        project = self.needs.project
        barred = project in host.denied_projects or (host.projects and project not in host.projects)
        return not barred and self.may_use(host, site)


class NodeAccess(NamedTuple):
    """What a node itself says about who may run there."""

    agent: int
    mode: int
    user: str
    group: str

    @classmethod
    def of(cls, node: Node) -> "NodeAccess":
        return cls(node.hello.uid if node.hello else 0, node.mode, node.user, node.group)

    def serves(self, key: MatchKey) -> bool:
        return self.agent in (0, key.owner.uid)

    def admits(self, key: MatchKey, site: Site) -> bool:
        if key.owner.uid == 0:
            return True
        if key.owner.name == self.user:
            return bool(self.mode & 0o100)
        return bool(self.mode & (0o010 if key.belongs_to(self.group, site) else 0o001))
