"""What a host has mounted where, found without touching any file system that could hang."""

import os
import re
import select
import socket
from pathlib import Path

import psutil
from msgspec import Struct

from nodeagent.directory import NATIVE

_ESCAPE = re.compile(rb"\\([0-7]{3})")
_SERVER = re.compile(rb",addr=(?!127\.|::1\b)([^,]+)")  # A tunnel to any server ends on loopback.


class Mount(Struct, frozen=True, array_like=True):
    """A line of /proc/self/mountinfo."""

    number: int
    parent: int
    device: bytes
    root: bytes
    point: bytes
    kind: bytes
    source: bytes
    server: bytes = b""  # The address of an NFS server, whichever of its names the source has.


class Top(Struct, frozen=True, array_like=True):
    """An entry of the root directory."""

    path: bytes
    is_directory: bool = True
    target: bytes = b""  # If it is a symbolic link.


class HostMounts(Struct, frozen=True):
    boot: str
    mounts: tuple[Mount, ...]
    tops: tuple[Top, ...]
    names: tuple[str, ...] = ()  # What a node may call this host when it mounts from it.
    architecture: str = ""
    server: str = ""  # Where its view_server is.


class MountWatcher:
    def __init__(self) -> None:
        self._table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._changes = select.poll()
        self._changes.register(self._table, select.POLLPRI)
        self._root_changed = os.stat("/").st_mtime_ns
        self._host = _take()

    def current(self) -> HostMounts:
        """The same object for as long as nothing has changed."""
        changed = os.stat("/").st_mtime_ns
        if self._changes.poll(0) or changed != self._root_changed:
            self._root_changed, self._host = changed, _take()
        return self._host


def parse_mounts(table: bytes) -> tuple[Mount, ...]:
    mounts = []
    for line in table.split(b"\n")[:-1]:
        fields = [_ESCAPE.sub(lambda m: bytes([int(m[1], 8)]), word) for word in line.split(b" ")]
        number, parent, device, root, point = fields[:5]
        kind, source, options = fields[fields.index(b"-", 6) + 1 :][:3]
        server = found[1] if (found := _SERVER.search(options)) else b""
        mounts.append(Mount(int(number), int(parent), device, root, point, kind, source, server))
    return tuple(mounts)


def _take() -> HostMounts:
    interfaces = psutil.net_if_addrs().values()
    addresses = {entry.address for entries in interfaces for entry in entries}
    with os.scandir(b"/") as entries:
        tops = sorted((_top(entry) for entry in entries), key=lambda top: top.path)
    return HostMounts(
        boot=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        mounts=parse_mounts(Path("/proc/self/mountinfo").read_bytes()),
        tops=tuple(tops),
        names=(socket.gethostname().partition(".")[0], *sorted(addresses)),
        architecture=os.uname().machine,
        server=f"{NATIVE}/view_server",
    )


def _top(entry: os.DirEntry[bytes]) -> Top:
    target = os.readlink(entry.path) if entry.is_symlink() else b""
    return Top(entry.path, entry.is_dir(follow_symlinks=False), target)
