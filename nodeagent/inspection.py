"""Looks at this host for the spooler: for `bpspool doctor`, and for a trace that is read afar."""

import os
import pwd
import subprocess
import time
import zlib
from pathlib import Path

from nodeagent.process import pid_namespaces
from nodeagent.protocol.messages import Findings, Inspect, Marker, ReadTrace, TraceContent
from nodeagent.protocol.trace import read_content
from nodeagent.view.fitness import is_rootless

PATIENCE_SECONDS = 5
NEARLY_FULL = 1 << 20


def inspect(order: Inspect) -> Findings:
    """For a thread: a name service or a file server may hang."""
    clock = time.time()
    uids = {name: found for name, uid in order.uids.items() if (found := _uid(name)) != uid}
    unseen = tuple(marker.path for marker in order.markers if not _is_seen(marker))
    full = tuple(filter(_is_full, order.folders))
    _, own_pids = pid_namespaces.probe(is_rootless())
    return Findings(order.number, clock, uids, unseen, full, _logout_settings(), own_pids)


def trace_content(order: ReadTrace, folder: Path) -> TraceContent:
    try:
        content = read_content(folder / str(order.job))
    except OSError:
        content = b""
    return TraceContent(order.number, zlib.compress(content, 1))


def _logout_settings() -> tuple[str, ...]:
    names = ("RemoveIPC", "KillUserProcesses")
    logind = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    try:
        done = subprocess.run(
            ["busctl", "get-property", *logind, *names],
            capture_output=True,
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    values = done.stdout.splitlines()
    return tuple(name for name, value in zip(names, values, strict=False) if value == b"b true")


def _is_full(folder: str) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < NEARLY_FULL
    lacks_inodes = disk.f_files > 0 and not disk.f_favail
    return (lacks_bytes or lacks_inodes) and not disk.f_flag & os.ST_RDONLY


def _uid(name: str) -> int | None:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None


def _is_seen(marker: Marker) -> bool:
    """As its owner, since a file server may trust root least of all."""
    switches = os.geteuid() == 0 and marker.uid != 0
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", 'test -e "$0"', marker.path],
            user=marker.uid if switches else None,
            group=marker.gid if switches else None,
            extra_groups=() if switches else None,
            env={},
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
