"""Turns what the agents report into the doctor's findings and cures."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from nodeagent.protocol.messages import Marker
from spooler.model.requests import ClusterStatus, FaultStatus, NodeReport, NodeStatus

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


class _CheckResult(NamedTuple):
    level: Level
    check: str
    finding: str
    cure: str = ""


def diagnose(
    status: ClusterStatus,
    reports: Mapping[str, NodeReport],
    uids: Mapping[str, int],
    markers: Sequence[Marker],
) -> list[Result]:
    """Nodes with the same finding share a line. The gravest come first."""
    nodes: defaultdict[_CheckResult, list[str]] = defaultdict(list)
    if status.trouble:
        finding, _, cure = status.trouble.rpartition("; ")
        nodes[_CheckResult(Level.PROBLEM, "store", finding, cure)].append(status.master)
    for fault in status.faults:
        nodes[_fault(fault)] = [status.master]
    for node in status.nodes:
        report = reports.get(node.name)
        borrowed = node.pilot or (status.login_node and node.name == status.master)
        if node.refused:
            finding, _, cure = node.refused.rpartition("; ")
            nodes[_CheckResult(Level.PROBLEM, "version", finding, cure)].append(node.name)
            continue
        lines = [*_agent(node, report)]
        if node.joined:
            lines += [_version(node, status), _limits(node, borrowed), _view(node, status)]
        if report:
            lines += [
                _clock(report),
                *_disks(report),
                *_pids(node, report),
                *_logouts(node, report),
                *_uids(node, report, uids, borrowed),
                *_paths(node, report, markers, status),
            ]
        for line in dict.fromkeys(lines):
            nodes[line].append(node.name)
    ordered = sorted(nodes, key=lambda line: (list(Level).index(line.level), line.check))
    return [
        Result(line.level, line.check, nodes[line], line.finding, line.cure) for line in ordered
    ]


def _fault(fault: FaultStatus) -> _CheckResult:
    when = time.strftime("%F %T", time.localtime(fault.time))
    cure = "report it, with the traceback in spooler.log"
    if fault.in_force:
        cure += "; `qrls -h s` tries a held job again, and `qdel` ends it"
    level = Level.PROBLEM if fault.in_force else Level.NOTE
    return _CheckResult(level, "bugs", f"at {when} {fault.text}", cure)


def _agent(node: NodeStatus, report: NodeReport | None) -> Iterator[_CheckResult]:
    start = "run `bpspool up`" if node.number < 0 else "run `bpspool node add` or `node remove`"
    if node.pilot and not node.joined:
        yield _CheckResult(
            Level.NOTE, "agent", "a pilot on its way in or out", "see `bpspool pilot list`"
        )
    elif node.attributes is not None and not node.joined:
        yield _CheckResult(Level.OK, "agent", "described, so it can be claimed with no agent")
    elif node.state == "invited":
        yield _CheckResult(Level.NOTE, "agent", "invited, but has never joined", start)
    elif not node.joined:
        yield _CheckResult(Level.PROBLEM, "agent", "not connected", f"check the host, then {start}")
    elif report is None:
        cure = "check its network and its mounts, and read its agent's log"
        yield _CheckResult(Level.PROBLEM, "agent", "does not answer", cure)
    if node.reason and not node.pilot:
        yield _CheckResult(
            Level.NOTE, "agent", node.reason, "when it is fit, run `bpspool node resume`"
        )


def _version(node: NodeStatus, status: ClusterStatus) -> _CheckResult:
    if node.version == status.version:
        return _CheckResult(Level.OK, "version", node.version)
    cure = (
        "run `bpspool down` and `bpspool up`"
        if node.number < 0 or node.pilot
        else "run `bpspool node upgrade`"
    )
    finding = f"{node.version}, but the spooler is {status.version}"
    return _CheckResult(Level.PROBLEM, "version", finding, cure)


def _limits(node: NodeStatus, borrowed: bool) -> _CheckResult:
    finding = f"limits are enforced by {node.enforcement}"
    if node.enforcement.startswith("cgroup"):
        return _CheckResult(Level.OK, "cgroups", finding)
    if borrowed:  # The host is the site's, so its user can do nothing about the cause.
        return _CheckResult(
            Level.OK, "cgroups", "limits are enforced by sampling, within the site's own"
        )
    cure = "start the agent from its systemd unit, which delegates a cgroup to it"
    return _CheckResult(Level.NOTE, "cgroups", finding, cure)


def _view(node: NodeStatus, status: ClusterStatus) -> _CheckResult:
    master = next((each.machine for each in status.nodes if each.name == status.master), None)
    if master and node.machine and node.machine.architecture != master.architecture:
        finding = f"no program moves from {master.architecture} to {node.machine.architecture}"
        return _CheckResult(Level.NOTE, "view", finding, "keep it in a queue for --placement node")
    if not node.no_view:
        return _CheckResult(Level.OK, "view", "moved programs see the master's files")
    cause, _, cure = node.no_view.rpartition("; ")
    finding = f"programs that need unshared files stay on the master, since {cause}"
    cure = f"keep your work in a shared folder, or {cure}" if node.pilot else cure
    return _CheckResult(Level.NOTE, "view", finding, cure)


def _clock(report: NodeReport) -> _CheckResult:
    if abs(report.clock_lead) <= CLOCK_TOLERANCE_SECONDS:
        return _CheckResult(Level.OK, "clock", "agrees with the master's")
    way = "ahead of" if report.clock_lead > 0 else "behind"
    finding = f"{abs(report.clock_lead):.0f} s {way} the master's, which misleads make"
    return _CheckResult(
        Level.PROBLEM, "clock", finding, "run chrony or systemd-timesyncd on every host"
    )


def _pids(node: NodeStatus, report: NodeReport) -> Iterator[_CheckResult]:
    if report.findings.own_pids and node.number >= 0:
        cause, _, cure = report.findings.own_pids.rpartition("; ")
        finding = f"programs on two nodes may have one pid, as in tmp.$$, since {cause}"
        yield _CheckResult(Level.NOTE, "pids", finding, cure)


def _disks(report: NodeReport) -> Iterator[_CheckResult]:
    for folder in report.findings.full:
        finding = f"the disk of {folder} is full, so jobs cannot start"
        yield _CheckResult(Level.PROBLEM, "disk", finding, "free some space there")


def _logouts(node: NodeStatus, report: NodeReport) -> Iterator[_CheckResult]:
    losses = {"RemoveIPC": "removes the shared memory of their running jobs"}
    if node.uid != 0:
        losses["KillUserProcesses"] = "ends the daemons that they have started"
    for setting in report.findings.at_logout:
        if setting in losses:
            finding = f"a user's last logout {losses[setting]}"
            cure = f"have root set {setting}=no in /etc/systemd/logind.conf"
            yield _CheckResult(Level.NOTE, "logout", finding, cure)


def _uids(
    node: NodeStatus, report: NodeReport, uids: Mapping[str, int], borrowed: bool
) -> Iterator[_CheckResult]:
    odd = [
        f"{name} is {'missing' if uid is None else f'{uid}, not {uids.get(name)}'}"
        for name, uid in report.findings.uids.items()
    ]
    if odd:
        finding = "; ".join(odd[:NAMED_USERS]) + "; and more" * (len(odd) > NAMED_USERS)
        yield _CheckResult(
            Level.PROBLEM, "uids", finding, "give each user the master's uid on every host"
        )
    else:
        yield _CheckResult(Level.OK, "uids", "agree with the master's")
    if node.uid != 0 and not borrowed:
        finding = f"its agent runs as uid {node.uid}, and serves only that user"
        yield _CheckResult(Level.NOTE, "uids", finding, "for other users, start the agent as root")


def _paths(
    node: NodeStatus, report: NodeReport, markers: Sequence[Marker], status: ClusterStatus
) -> Iterator[_CheckResult]:
    for marker in markers:
        in_view = not node.no_view and marker.folder not in status.shared
        if marker.path in report.findings.unseen and in_view:
            finding = f"{marker.folder} is not shared, so its files pass through the master"
            yield _CheckResult(Level.NOTE, "paths", finding, "for speed, mount it, as with NFS")
        elif marker.path in report.findings.unseen:
            finding = f"{marker.folder} is not the master's, so work there cannot move"
            yield _CheckResult(
                Level.PROBLEM, "paths", finding, "mount it at the same path, as with NFS"
            )
        elif marker.path.rstrip("/") == marker.folder.rstrip("/"):
            finding = f"{marker.folder} is there, but may not be shared"
            yield _CheckResult(
                Level.NOTE, "paths", finding, "run this as a manager who can write to it"
            )
        else:
            yield _CheckResult(Level.OK, "paths", f"{marker.folder} is shared")
