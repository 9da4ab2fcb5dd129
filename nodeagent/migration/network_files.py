"""The files by which an attempt's hooks and connectors find the job's other hosts.

    network/ATTEMPT     on the master: its nodes, and the ports that they claim (connector/hosts.c)
    network/node        on a node: a link whose target is the node's name
    network/UID/        on a node: the user's attempt that listens at each port (lib/exec/network.c)

An attempt's folder on a node has a link, `ports`, to the last of these. A login host has the first
for the scripts that run on it.
"""

import contextlib
import os
from pathlib import Path

from nodeagent.protocol.attempt import AttemptId, Permit


class NetworkFiles:
    """`node` is None on the master."""

    def __init__(self, directory: Path, node: str | None) -> None:
        self._folder, self._is_master = directory / "network", node is None
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o711)
        self._nodes: dict[str, set[str]] = {}
        for path in self._folder.glob("*.*.*"):
            entries = (line.partition(" ") for line in _read(path).splitlines())
            self._nodes[path.name] = {name for port, _, name in entries if port == "0"}
        if node is not None:
            (self._folder / "node").unlink(missing_ok=True)
            (self._folder / "node").symlink_to(node)

    def add_node(self, permit: Permit, node: str) -> None:
        """Call before the node gets a program of the attempt."""
        nodes = self._nodes.setdefault(str(permit.id), set())
        if node in nodes:
            return
        with contextlib.suppress(OSError), open(self._folder / str(permit.id), "ab", 0) as file:
            if not nodes:
                os.fchmod(file.fileno(), 0o600)
                os.fchown(file.fileno(), permit.owner.uid, -1)
            file.write(f"0 {node}\n".encode())
            nodes.add(node)

    def link_ports(self, folder: Path, uid: int) -> None:
        """Call while the attempt's folder is still the agent's own. Raises OSError."""
        if self._is_master:
            return
        ports = self._folder / str(uid)
        with contextlib.suppress(FileExistsError):
            ports.mkdir(mode=0o700)
            os.chown(ports, uid, -1)
        (folder / "ports").symlink_to(ports)

    def remove_list(self, attempt: AttemptId) -> None:
        if self._nodes.pop(str(attempt), None) is not None:
            (self._folder / str(attempt)).unlink(missing_ok=True)

    def remove_notes(self, attempt: AttemptId, folder: Path) -> None:
        """The attempt's folder tells whose they are."""
        with contextlib.suppress(OSError):
            for note in list(os.scandir(self._folder / str(folder.stat().st_uid))):
                if note.is_symlink() and os.readlink(note) == str(attempt):
                    os.unlink(note)


def _read(path: Path) -> str:
    """The file is its job's, and may hold anything."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read(1 << 20)
    return ""
