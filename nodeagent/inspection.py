"""Answers `bpspool doctor`: this host's clock, its accounts, and what its users can see."""

import os
import pwd
import subprocess
import time

from nodeagent.protocol.messages import Findings, Inspect, Marker

PATIENCE_SECONDS = 5


def inspect(order: Inspect) -> Findings:
    """For a thread: a name service or a file server may hang."""
    clock = time.time()
    uids = {name: found for name, uid in order.uids.items() if (found := _uid(name)) != uid}
    unseen = tuple(marker.path for marker in order.markers if not _is_seen(marker))
    return Findings(order.number, clock, uids, unseen)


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
