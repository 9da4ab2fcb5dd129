"""Turns what the agents report into the doctor's findings and cures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from nodeagent.protocol.messages import Marker
from spooler.model.requests import NodeReport, NodeStatus, Status

CLOCK_TOLERANCE_SECONDS = 1
NAMED_USERS = 5


class Level(StrEnum):
    PROBLEM = "problem"
    NOTE = "note"  # It works, but could work better.
    OK = "ok"


class Result(Struct, frozen=True):
    level: Level
    check: str
    nodes: list[str]
    finding: str
    cure: str


class _Line(NamedTuple):
    level: Level
    check: str
    finding: str
    cure: str = ""


def diagnose(
    status: Status,
    reports: Mapping[str, NodeReport],
    uids: Mapping[str, int],
    markers: Sequence[Marker],
) -> list[Result]:
    """Nodes with the same finding share a result. The gravest come first."""
    nodes: defaultdict[_Line, list[str]] = defaultdict(list)
    if status.trouble:
        cure = "free space on the disk of the spooler's directory"
        nodes[_Line(Level.PROBLEM, "store", status.trouble, cure)].append(status.master)
    for node in status.nodes:
        report = reports.get(node.name)
        borrowed = node.pilot or (status.login_node and node.name == status.master)
        lines = [*_agent(node, report)]
        if node.joined:
            lines += [_version(node, status), _limits(node, borrowed), _view(node, status)]
        if report:
            lines += [
                _clock(report),
                *_uids(node, report, uids, borrowed),
                *_paths(node, report, markers, status),
            ]
        for line in dict.fromkeys(lines):
            nodes[line].append(node.name)
    ordered = sorted(nodes, key=lambda line: (list(Level).index(line.level), line.check))
    return [
        Result(line.level, line.check, nodes[line], line.finding, line.cure) for line in ordered
    ]


def _agent(node: NodeStatus, report: NodeReport | None) -> Iterator[_Line]:
    start = "run `bpspool up`" if node.number < 0 else "run `bpspool node add` or `node remove`"
    if node.pilot and not node.joined:
        yield _Line(Level.NOTE, "agent", "a pilot on its way in or out", "see `bpspool pilot list`")
    elif node.state == "invited":
        yield _Line(Level.NOTE, "agent", "invited, but has never joined", start)
    elif not node.joined:
        yield _Line(Level.PROBLEM, "agent", "not connected", f"check the host, then {start}")
    elif report is None:
        cure = "check its network and its mounts, and read its agent's log"
        yield _Line(Level.PROBLEM, "agent", "does not answer", cure)
    if node.reason and not node.pilot:
        yield _Line(Level.NOTE, "agent", node.reason, "when it is fit, run `bpspool node resume`")


def _version(node: NodeStatus, status: Status) -> _Line:
    if node.version == status.version:
        return _Line(Level.OK, "version", node.version)
    cure = (
        "run `bpspool down` and `bpspool up`"
        if node.number < 0 or node.pilot
        else "run `bpspool node upgrade`"
    )
    finding = f"{node.version}, but the spooler is {status.version}"
    return _Line(Level.PROBLEM, "version", finding, cure)


def _limits(node: NodeStatus, borrowed: bool) -> _Line:
    finding = f"limits are enforced by {node.enforcement}"
    if node.enforcement.startswith("cgroup"):
        return _Line(Level.OK, "cgroups", finding)
    if borrowed:  # The host is the site's, so its user can do nothing about the cause.
        return _Line(Level.OK, "cgroups", "limits are enforced by sampling, within the site's own")
    cure = "start the agent from its systemd unit, which delegates a cgroup to it"
    return _Line(Level.NOTE, "cgroups", finding, cure)


def _view(node: NodeStatus, status: Status) -> _Line:
    master = next((each.machine for each in status.nodes if each.name == status.master), None)
    if master and node.machine and node.machine.architecture != master.architecture:
        finding = f"no program moves from {master.architecture} to {node.machine.architecture}"
        return _Line(Level.NOTE, "view", finding, "keep it in a queue for --placement node")
    if not node.no_view:
        return _Line(Level.OK, "view", "moved programs see the master's files")
    if node.pilot:
        finding = "a pilot sees only the files that the site shares"
        return _Line(Level.NOTE, "view", finding, "keep your work in a shared folder")
    cause, _, cure = node.no_view.rpartition("; ")
    finding = f"programs that need unshared files stay on the master, since {cause}"
    return _Line(Level.NOTE, "view", finding, cure)


def _clock(report: NodeReport) -> _Line:
    if abs(report.clock_lead) <= CLOCK_TOLERANCE_SECONDS:
        return _Line(Level.OK, "clock", "agrees with the master's")
    way = "ahead of" if report.clock_lead > 0 else "behind"
    finding = f"{abs(report.clock_lead):.0f} s {way} the master's, which misleads make"
    return _Line(Level.PROBLEM, "clock", finding, "run chrony or systemd-timesyncd on every host")


def _uids(
    node: NodeStatus, report: NodeReport, uids: Mapping[str, int], borrowed: bool
) -> Iterator[_Line]:
    odd = [
        f"{name} is {'missing' if uid is None else f'{uid}, not {uids.get(name)}'}"
        for name, uid in report.findings.uids.items()
    ]
    if odd:
        finding = "; ".join(odd[:NAMED_USERS]) + "; and more" * (len(odd) > NAMED_USERS)
        yield _Line(Level.PROBLEM, "uids", finding, "give each user the master's uid on every host")
    else:
        yield _Line(Level.OK, "uids", "agree with the master's")
    if node.uid != 0 and not borrowed:
        finding = f"its agent runs as uid {node.uid}, and serves only that user"
        yield _Line(Level.NOTE, "uids", finding, "for other users, start the agent as root")


def _paths(
    node: NodeStatus, report: NodeReport, markers: Sequence[Marker], status: Status
) -> Iterator[_Line]:
    for marker in markers:
        in_view = not node.no_view and marker.folder not in status.shared
        if marker.path in report.findings.unseen and in_view:
            finding = f"{marker.folder} is not shared, so its files pass through the master"
            yield _Line(Level.NOTE, "paths", finding, "for speed, mount it, as with NFS")
        elif marker.path in report.findings.unseen:
            finding = f"{marker.folder} is not the master's, so work there cannot move"
            yield _Line(Level.PROBLEM, "paths", finding, "mount it at the same path, as with NFS")
        elif marker.path.rstrip("/") == marker.folder.rstrip("/"):
            finding = f"{marker.folder} is there, but may not be shared"
            yield _Line(Level.NOTE, "paths", finding, "run this as a manager who can write to it")
        else:
            yield _Line(Level.OK, "paths", f"{marker.folder} is shared")
