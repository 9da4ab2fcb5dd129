"""Decides which trees of a view are the node's own, and which come from the master."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from posixpath import normpath
from typing import NamedTuple

from nodeagent.view.host_mounts import HostMounts, Mount

ALWAYS_THE_NODES = (b"/proc", b"/sys", b"/dev", b"/run")
NAME_THE_NODE = (b"/etc/hostname", b"/etc/hosts", b"/etc/machine-id", b"/etc/resolv.conf")
TEMPORARY = (b"/tmp", b"/var/tmp")

_NETWORKED = frozenset(
    b"9p afs autofs beegfs ceph cifs fuse.ceph-fuse fuse.glusterfs fuse.sshfs gpfs lustre nfs "
    b"panfs smb3 virtiofs wekafs".split()
)
# These show other hosts' changes late, and lose appends. An automounter most often mounts NFS.
_INCOHERENT = (b"nfs", b"autofs")
_SYSTEMD = b"systemd-1"  # The source of all its automounts, which tells nothing of what they mount.


class Source(Enum):
    """native/lib/root/view.h has the same letters."""

    NODE = b"n"
    LOCAL = b"o"
    MASTER = b"m"
    BIND = b"b"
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


def whole(
    master: HostMounts,
    node: HostMounts,
    kept: Sequence[bytes],
    local: Sequence[bytes],
    trusts_nfs: bool = False,
) -> Plan:
    """For moved programs: all is the master's, but for the given trees and what both share.

    What they share by NFS is the master's too, unless it is trusted.
    """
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
        own = own or (
            _is_shared(path, master, node) and (trusts_nfs or _is_coherent(path, master, node))
        )
        source = Source.NODE if own else Source.MASTER
        if any(within(path, tree) for tree in local):
            source = Source.LOCAL
        if path == top or source is not source_of(parts, path):
            parts.append(Part(path, source))
    return _if_needed(parts)


def nfs_trees(parts: Plan, trusting: Plan) -> list[bytes]:
    """Those that the master serves, though the node has them by NFS."""
    ours = [part.path for part in trusting if part.source is Source.NODE]
    if not trusting:  # The node has everything that way.
        ours = [part.path for part in parts]
    return [path for path in ours if source_of(parts, path) is Source.MASTER]


def partial(
    full: Plan, node: HostMounts, wanted: Iterable[bytes], lacks: Callable[[bytes], bool]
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
            point = next(filter(lacks, ancestry(path)), path)
            parts[point] = Part(point, Source.BIND)
            continue
        top = next(ancestry(path))
        parts |= {part.path: part for part in full if within(part.path, top)}
        parts |= {tree: Part(tree, Source.NODE) for tree in TEMPORARY if within(tree, top)}
    binds = [path for path, part in parts.items() if part.source is Source.BIND]
    covered = {path for path in parts for bind in binds if path != bind and within(path, bind)}
    return _if_needed([parts[path] for path in sorted(parts.keys() - covered)])


def _if_needed(parts: Sequence[Part]) -> Plan:
    return tuple(parts) if any(p.source in (Source.MASTER, Source.BIND) for p in parts) else ()


def ancestry(path: bytes) -> Iterator[bytes]:
    names = path.split(b"/")
    return (b"/".join(names[:count]) for count in range(2, len(names) + 1))


def is_networked(path: bytes, host: HostMounts) -> bool:
    """A diskless node's root does not count, since all else hangs with it."""
    mount = _mount_of(path, host)
    return mount is not None and mount.point != b"/" and _family(mount) in _NETWORKED


def _is_coherent(path: bytes, master: HostMounts, node: HostMounts) -> bool:
    """Of a path that both share."""
    theirs, ours = _mount_of(path, master), _mount_of(path, node)
    assert theirs and ours
    is_one_mount = master.boot == node.boot and theirs.device == ours.device
    return is_one_mount or _family(ours) not in _INCOHERENT


def _is_shared(path: bytes, master: HostMounts, node: HostMounts) -> bool:
    theirs, ours = _mount_of(path, master), _mount_of(path, node)
    if not theirs or not ours:
        return False
    if master.boot == node.boot and theirs.device == ours.device:
        return _inside(theirs, path) == _inside(ours, path)
    if _family(ours) not in _NETWORKED or ours.source == _SYSTEMD:
        return False
    if theirs.kind == ours.kind == b"lustre":
        (one, at), (other, place) = (
            _address(m, path).rpartition(b":/")[::2] for m in (theirs, ours)
        )
        return at == place and not _lustre_servers(one).isdisjoint(_lustre_servers(other))
    if _family(theirs) == _family(ours):
        return _address(theirs, path) == _address(ours, path)
    host, _, exported = _address(ours, path).partition(b":/")
    name = host.decode(errors="replace").strip("[]")
    names = (name, name.partition(".")[0], ours.server.decode(errors="replace"))
    from_master = any(each in master.names for each in names)
    # NFS 4 counts from a root of its own, and an export is often a bind mount under /export.
    # But a diskless node's root is an image, whatever is below it.
    is_export = ours.point != b"/" and (b"/" + exported).endswith(path)
    return from_master and (path.endswith(b"/" + exported) or is_export)


def _lustre_servers(listed: bytes) -> set[bytes]:
    """A host lists those that it reaches, each as ADDRESS@NETWORK."""
    return {each.partition(b"@")[0] for each in listed.replace(b",", b":").split(b":")}


def _mount_of(path: bytes, host: HostMounts) -> Mount | None:
    """An automounter stands for all below it, which each host mounts at its own time."""
    numbers = {mount.number for mount in host.mounts}
    above = [mount for mount in host.mounts if within(path, mount.point)]
    found = None
    inner = [m for m in above if m.parent not in numbers or m.parent == m.number]
    while inner and not (found and found.kind == b"autofs" and found.source != _SYSTEMD):
        found = min(inner, key=lambda mount: len(mount.point))
        inner = [mount for mount in above if mount.parent == found.number != mount.number]
    return found


def _family(mount: Mount) -> bytes:
    return b"nfs" if mount.kind == b"nfs4" else mount.kind


def _inside(mount: Mount, path: bytes) -> bytes:
    return normpath(mount.root.rstrip(b"/") + b"/" + path[len(mount.point) :].lstrip(b"/"))


def _address(mount: Mount, path: bytes) -> bytes:
    return (mount.source.rstrip(b"/") + _inside(mount, path)).rstrip(b"/")
