"""Decides which trees of a view are the node's own, and which come from the master."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from posixpath import normpath
from typing import NamedTuple

from nodeagent.view.survey import Mount, Survey

ALWAYS_THE_NODES = (b"/proc", b"/sys", b"/dev", b"/run")
NAME_THE_NODE = (b"/etc/hostname", b"/etc/hosts", b"/etc/machine-id", b"/etc/resolv.conf")
TEMPORARY = (b"/tmp", b"/var/tmp")

_NETWORKED = frozenset(
    b"9p afs autofs beegfs ceph cifs fuse.ceph-fuse fuse.glusterfs fuse.sshfs gpfs lustre nfs "
    b"panfs smb3 virtiofs".split()
)


class Source(Enum):
    """native/lib/view.h has the same letters."""

    NODE = b"n"
    LOCAL = b"o"
    MASTER = b"m"
    GRAFT = b"g"
    LINK = b"l"


class Part(NamedTuple):
    path: bytes
    source: Source
    target: bytes = b""  # Of a link.


Plan = tuple[Part, ...]  # A parent precedes its children. Empty if no view is needed.


def within(path: bytes, tree: bytes) -> bool:
    return path == tree or path.startswith(tree.rstrip(b"/") + b"/")


def source_of(plan: Iterable[Part], path: bytes) -> Source:
    return [Source.NODE, *(part.source for part in plan if within(path, part.path))][-1]


def whole(master: Survey, node: Survey, kept: Sequence[bytes], local: Sequence[bytes]) -> Plan:
    """For moved programs: all is the master's, but for the given trees and what both share."""
    kept = (*ALWAYS_THE_NODES, *kept, *local)
    theirs = {top.path for top in master.tops}
    tops = {top.path: top for top in (*node.tops, *master.tops)}
    points = {mount.point for mount in (*master.mounts, *node.mounts)} - {b"/"}
    parts: list[Part] = []
    for path in sorted({*tops, *points, *kept} - {b"/"}):
        top = b"/" + path.split(b"/")[1]
        if top not in tops or tops[top].target:
            if path in tops:
                parts.append(Part(path, Source.LINK, tops[top].target))
            continue
        own = any(within(path, tree) for tree in kept) or top not in theirs
        source = Source.NODE if own or _is_shared(path, master, node) else Source.MASTER
        if any(within(path, tree) for tree in local):
            source = Source.LOCAL
        if path == top or source is not source_of(parts, path):
            parts.append(Part(path, source))
    return _if_needed(parts)


def grafted(
    full: Plan, node: Survey, wanted: Iterable[bytes], lacks: Callable[[bytes], bool]
) -> Plan:
    """For work that was sent to the node itself: all is the node's, but for the `wanted` paths.

    Each brings the master's whole top directory with it, except below a temporary directory.
    """
    parts = {
        t.path: Part(t.path, Source.LINK if t.target else Source.NODE, t.target) for t in node.tops
    }
    for path in wanted:
        if source_of(full, path) is not Source.MASTER:
            continue
        if any(within(path, tree) for tree in TEMPORARY):
            point = next(filter(lacks, _ancestry(path)), path)
            parts[point] = Part(point, Source.GRAFT)
            continue
        top = next(_ancestry(path))
        parts |= {part.path: part for part in full if within(part.path, top)}
        parts |= {tree: Part(tree, Source.NODE) for tree in TEMPORARY if within(tree, top)}
    grafts = [path for path, part in parts.items() if part.source is Source.GRAFT]
    covered = {path for path in parts for graft in grafts if path != graft and within(path, graft)}
    return _if_needed([parts[path] for path in sorted(parts.keys() - covered)])


def _if_needed(parts: Sequence[Part]) -> Plan:
    return tuple(parts) if any(p.source in (Source.MASTER, Source.GRAFT) for p in parts) else ()


def _ancestry(path: bytes) -> Iterator[bytes]:
    names = path.split(b"/")
    return (b"/".join(names[:count]) for count in range(2, len(names) + 1))


def _is_shared(path: bytes, master: Survey, node: Survey) -> bool:
    theirs, ours = _mount_of(path, master), _mount_of(path, node)
    if not theirs or not ours:
        return False
    if master.boot == node.boot and theirs.device == ours.device:
        return _inside(theirs, path) == _inside(ours, path)
    if _family(ours) not in _NETWORKED:
        return False
    if _family(theirs) == _family(ours):
        return _address(theirs, path) == _address(ours, path)
    host, _, exported = _address(ours, path).partition(b":/")
    name = host.decode(errors="replace").strip("[]")
    from_master = name in master.names or name.partition(".")[0] in master.names
    # NFS 4 counts from a root of its own, and an export is often a bind mount under /export.
    return from_master and (path.endswith(b"/" + exported) or exported.endswith(path[1:]))


def _mount_of(path: bytes, survey: Survey) -> Mount | None:
    """An automounter stands for all below it, which each host mounts at its own time."""
    numbers = {mount.number for mount in survey.mounts}
    above = [mount for mount in survey.mounts if within(path, mount.point)]
    found = None
    inner = [m for m in above if m.parent not in numbers or m.parent == m.number]
    while inner and not (found and found.kind == b"autofs"):
        found = min(inner, key=lambda mount: len(mount.point))
        inner = [mount for mount in above if mount.parent == found.number != mount.number]
    return found


def _family(mount: Mount) -> bytes:
    return b"nfs" if mount.kind == b"nfs4" else mount.kind


def _inside(mount: Mount, path: bytes) -> bytes:
    return normpath(mount.root.rstrip(b"/") + b"/" + path[len(mount.point) :].lstrip(b"/"))


def _address(mount: Mount, path: bytes) -> bytes:
    return (mount.source.rstrip(b"/") + _inside(mount, path)).rstrip(b"/")
