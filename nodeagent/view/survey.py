"""What a host has mounted where, found without touching any file system that could hang."""

import os
import re
import select
import shutil
import socket
from pathlib import Path

import psutil
from msgspec import Struct

from nodeagent.directory import NATIVE

_SERVER_FOLDERS = "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec"
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mount(Struct, frozen=True, array_like=True):
    """A line of /proc/self/mountinfo."""

    number: int
    parent: int
    device: bytes
    root: bytes
    point: bytes
    kind: bytes
    source: bytes


class Top(Struct, frozen=True, array_like=True):
    """An entry of the root directory."""

    path: bytes
    is_directory: bool = True
    target: bytes = b""  # If it is a symbolic link.


class Survey(Struct, frozen=True):
    boot: str
    mounts: tuple[Mount, ...]
    tops: tuple[Top, ...]
    names: tuple[str, ...] = ()  # What a node may call this host when it mounts from it.
    architecture: str = ""
    server: tuple[str, ...] = ()  # The command that serves its files; empty if it has none.


class Surveyor:
    def __init__(self) -> None:
        self._table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._changes = select.poll()
        self._changes.register(self._table, select.POLLPRI)
        self._root_changed = os.stat("/").st_mtime_ns
        self._survey = _take()

    def current(self) -> Survey:
        """The same object for as long as nothing has changed."""
        changed = os.stat("/").st_mtime_ns
        if self._changes.poll(0) or changed != self._root_changed:
            self._root_changed, self._survey = changed, _take()
        return self._survey


def parse_mounts(table: bytes) -> tuple[Mount, ...]:
    mounts = []
    for line in table.split(b"\n")[:-1]:
        fields = [_ESCAPE.sub(lambda m: bytes([int(m[1], 8)]), word) for word in line.split(b" ")]
        number, parent, device, root, point = fields[:5]
        kind, source = fields[fields.index(b"-", 6) + 1 :][:2]
        mounts.append(Mount(int(number), int(parent), device, root, point, kind, source))
    return tuple(mounts)


def _take() -> Survey:
    server = shutil.which("sftp-server", path=_SERVER_FOLDERS)
    preload = f"LD_PRELOAD={NATIVE}/asides.so"
    interfaces = psutil.net_if_addrs().values()
    addresses = {entry.address for entries in interfaces for entry in entries}
    with os.scandir(b"/") as entries:
        tops = sorted((_top(entry) for entry in entries), key=lambda top: top.path)
    return Survey(
        boot=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        mounts=parse_mounts(Path("/proc/self/mountinfo").read_bytes()),
        tops=tuple(tops),
        names=(socket.gethostname().partition(".")[0], *sorted(addresses)),
        architecture=os.uname().machine,
        server=("/usr/bin/env", preload, server, "-u", "0") if server else (),
    )


def _top(entry: os.DirEntry[bytes]) -> Top:
    target = os.readlink(entry.path) if entry.is_symlink() else b""
    return Top(entry.path, entry.is_dir(follow_symlinks=False), target)
