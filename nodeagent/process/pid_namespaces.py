"""The pid namespaces on this host: one for the moved programs of each attempt.

native/pid_namespace/ holds each. It listens on pids/ATTEMPT-VIEW, so a restarted agent finds it
again, and it ends with the attempt's other processes.
"""

import contextlib
import os
import random
import socket
import subprocess
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from nodeagent.directory import NATIVE
from nodeagent.process.starter import Starter
from nodeagent.protocol.attempt import AttemptId, Permit
from nodeagent.sockets import connect_packets, packet_socket, short_address

Entrance = contextlib.AbstractContextManager[Mapping[int, int]]

_LISTENER_FD = 4
_ROOTLESS_CURE = "have its admin allow user namespaces"
_ROOT_CURE = "give its agent CAP_SYS_ADMIN"


class PidNamespaces:
    def __init__(self, directory: Path, starter: Starter, rootless: bool) -> None:
        self._starter, self._rootless = starter, rootless
        self._folder = directory / "pids"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._known = set(os.listdir(self._folder))
        self.limit, _ = probe(rootless)

    def connect(
        self, permit: Permit, pids: range, view_name: str, view: Callable[[], Entrance]
    ) -> socket.socket:
        """The connection that takes a keeper in. The namespace has its own /proc, and so its own
        copy of the view's mounts. Raises OSError or StartRefused."""
        name = f"{permit.id}-{view_name}"
        path = f"{self._folder}/{name}"
        try:
            connection = connect_packets(path)
        except (ConnectionRefusedError, FileNotFoundError):
            self._known.add(name)
            with view() as descriptors:
                connection = self._start(path, permit, pids, descriptors)
        connection.setblocking(True)
        return connection

    def forget(self, attempt: AttemptId) -> None:
        for name in [name for name in self._known if name.startswith(f"{attempt}-")]:
            self._known.remove(name)
            (self._folder / name).unlink(missing_ok=True)

    def _start(
        self, path: str, permit: Permit, pids: range, view: Mapping[int, int]
    ) -> socket.socket:
        if pids.stop > self.limit:  # The hub had yet to hear of this host's limit.
            pids = range(self.limit // 2, self.limit)
        # An earlier namespace with this range may have left files that are named by their pids.
        start = random.choice(pids[: len(pids) // 2])
        settings = {"first_pid": pids.start, "end_pid": pids.stop, "next_pid": start}
        Path(path).unlink(missing_ok=True)
        with packet_socket() as listener, short_address(path) as address:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            descriptors = {**view, _LISTENER_FD: listener.fileno()}
            order = {**settings, "rootless": self._rootless}
            self._starter.start_pid_namespace(permit, order, descriptors)
            return connect_packets(path)


@cache
def probe(rootless: bool) -> tuple[int, str]:
    """The limit on the pids in a namespace of this host's; or 0, and "CAUSE; CURE"."""
    argv = [str(NATIVE / "pid_namespace"), "probe", *["rootless"] * rootless]
    found = subprocess.run(argv, capture_output=True, text=True).stdout.strip()
    if found.isdecimal():
        return int(found), ""
    cure = _ROOTLESS_CURE if rootless else _ROOT_CURE
    return 0, f"{found or 'it cannot make namespaces'}; {cure}"


def host_pids() -> tuple[int, int]:
    """The limit on this host's own pids, and the last that it gave out."""
    limit, load = Path("/proc/sys/kernel/pid_max").read_bytes(), Path("/proc/loadavg").read_bytes()
    return int(limit), int(load.split()[-1])
