"""Where a spooler keeps its state, and where clients find it. native/client/home.c agrees."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nodeagent.protocol.layout import SPOOLER_SOCKET
from spooler.model.refusal import Refusal

PACKAGE = Path(__file__).resolve().parent
CLIENT = PACKAGE / "native/bin/client"
SHIPPED_CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
SITE_CONFIGURATION = Path("/etc/bpspool/bpspool.toml")
SITE_HOME = Path("/var/lib/bpspool")
ROOT_AGENTS = Path("/var/lib/bpspool-agent")


class Home(NamedTuple):
    path: Path
    configuration: Path
    private: bool = False  # Nobody set it up, so the first command starts it.

    @classmethod
    def find(cls) -> "Home":
        if chosen := os.environ.get("BPSPOOL_HOME"):
            path = Path(chosen).absolute()
            return cls(path, path / "bpspool.toml")
        if SITE_CONFIGURATION.exists():
            return cls(SITE_HOME, SITE_CONFIGURATION)
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        path = Path(state, "bpspool", socket.gethostname())  # Hosts may share a home directory.
        return cls(path, path / "bpspool.toml", private=True)

    @property
    def socket(self) -> Path:
        return self.path / SPOOLER_SOCKET

    @property
    def control_socket(self) -> Path:
        """Where the master's agent dials the spooler."""
        return self.path / "control.sock"

    @property
    def store(self) -> Path:
        return self.path / "store.sqlite"

    @property
    def agent(self) -> Path:
        """The directory of the master's agent."""
        return self.path / "agent"

    def agent_link(self, roots: bool) -> Path:
        """Where a node's agent, root's or the caller's own, is made known to its host's users."""
        folder = ROOT_AGENTS if roots and not os.environ.get("BPSPOOL_HOME") else self.path
        return folder / f"agent@{socket.gethostname()}"

    def local_agent(self) -> Path | None:
        """The directory of the agent that serves this host, if it is a node."""
        links = [self.agent_link(roots=True)]
        if self.private and not self.store.exists():
            links.append(self.agent_link(roots=False))
        return next(filter(os.path.exists, links), None)

    @property
    def pilots(self) -> Path:
        """It exists while a site may have pilots of this spooler."""
        return self.path / "has-pilots"

    @property
    def stopped(self) -> Path:
        """While it exists, a waiting command does not restart the spooler, and so its pilots."""
        return self.path / "stopped"

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(
                f"cannot make {self.path}: {error.strerror}; set BPSPOOL_HOME to a folder of yours"
            ) from None

    def pid(self, daemon: str) -> int | None:
        """Of "spooler" or "agent", if it runs: each holds a lock on the file with its pid."""
        try:
            with (self.path / f"{daemon}.pid").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read() or 0)
        except FileNotFoundError:
            pass
        return None

    def lock(self, daemon: str) -> int:
        """The daemon counts as running while the returned descriptor is open.

        The file is private, since whoever can open it can lock it.
        """
        descriptor = os.open(self.path / f"{daemon}.pid", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    @staticmethod
    def sign(lock: int, pid: int) -> None:
        os.pwrite(lock, f"{pid:<10}\n".encode(), 0)


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket that fits in a `sockaddr_un`, however long its path is."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
