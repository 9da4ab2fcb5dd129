"""Where a queue has slots, whether it is open there, and which requests it takes."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from spooler.model.node import Node
from spooler.model.resources import GLOBAL
from spooler.model.site import Queue, Site
from spooler.schedule.access import MatchKey
from spooler.schedule.ads import named_by
from spooler.schedule.requests import over_caps


def covers(queue: Queue, node: Node) -> bool:
    return queue.hosts == ("*",) or named_by(node.name, queue.hosts)


def slots_on(queue: Queue, node: Node) -> int:
    """A queue may offer fewer slots than its node has, but never more."""
    for pattern, slots in queue.host_slots:
        if named_by(node.name, (pattern,)):
            return min(slots, node.slots)
    return node.slots if queue.slots is None else min(queue.slots, node.slots)


def why_closed(queue: Queue, node: Node, to_claims: bool = False) -> str:
    """Why the queue takes no work on the node at present; empty if it does."""
    needs_agent = not to_claims or node.description is None
    if needs_agent and not node.up:
        return "down"
    if needs_agent and not node.connected:
        return "not connected"
    if node.drained:
        return "drained"
    if node.unchecked:
        return "checked for health"
    if queue.name in node.errors:
        return "in error"
    if queue.name in node.disabled:
        return "disabled"
    return "suspended" if queue.name in node.suspended else ""


def requested_hosts(queue: Queue, requests: tuple[str, ...]) -> tuple[str, ...]:
    """The host patterns of those requests that name this queue."""
    parts = (request.partition("@") for request in requests or ("*",))
    names = (queue.name, *queue.aliases)
    return tuple(
        host or "*"
        for pattern, _, host in parts
        if any(fnmatchcase(name, pattern or "*") for name in names)
    )


def objections(queue: Queue, key: MatchKey, site: Site) -> Iterator[str]:
    needs, user = key.needs, key.owner.name
    yield from over_caps(needs, site)
    if not key.may_run_on(site.host(GLOBAL), site):
        yield f"the site does not admit {user}, or the job's project"
    if not key.may_use(queue, site):
        yield f"queue {queue.name} does not admit {user}"
    project = site.projects.get(needs.project)
    if project and not key.may_use(project, site):
        yield f"project {project.name} does not admit {user}"
    if needs.project in queue.denied_projects:
        yield f"queue {queue.name} does not admit project {needs.project}"
    if queue.projects and needs.project not in queue.projects:
        yield f"queue {queue.name} admits only the projects {', '.join(queue.projects)}"
    if 0 < queue.run_time < needs.run_time:
        yield f"queue {queue.name} allows a run time of {queue.run_time:.0f} s at most"
    if 0 < queue.warning_time < needs.warning_time:
        yield f"queue {queue.name} allows a soft run time of {queue.warning_time:.0f} s at most"
    if 0 < queue.memory_limit < needs.memory_limit:
        yield f"queue {queue.name} allows {queue.memory_limit >> 20} MB a slot at most"
