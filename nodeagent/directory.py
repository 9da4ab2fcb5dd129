"""The agent's directory: its lock, its links, the lease and the traces."""

import fcntl
import os
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from nodeagent.protocol import host_files, layout
from nodeagent.protocol.attempt import User

NATIVE = Path(__file__).resolve().parent / "native/bin"
PROGRAMS = (
    "warden",
    "keeper",
    "ghost",
    "srun",
    "connector",
    "socket_call",
    "hook.so",
    "mpich_workaround.so",
)
ATTACH_SOCKET = "attach.sock"  # native/warden/attach.c has the same name.

_LEASE = struct.Struct("=d")


class Directory:
    """Raises BlockingIOError if another agent has it, or else OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.records = path / "records"
        self.journal = path / "journal"
        self.cgroups = path / "cgroups"
        self.lease = path / "lease"
        self.bell = path / "bell"
        self._traced_job = 0
        self._kept_hosts: set[str] = set()
        _make(path, 0o755)
        self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._fd = os.open(path, os.O_PATH)
        self._lease = os.open(self.lease, os.O_RDWR | os.O_CREAT, 0o600)
        os.fchmod(self._lease, 0o644)  # The warden of an attached step reads it as the user.
        _make(self.records, 0o700)
        _make(path / layout.TRACES, 0o755)
        with suppress(FileExistsError):
            os.mkfifo(self.bell, 0o600)
        for name in PROGRAMS:
            self.link(f"{layout.PROGRAMS}/{name}", NATIVE / name)

    def program(self, name: str) -> str:
        return f"{NATIVE}/{name}"

    def link(self, name: str, target: Path) -> None:
        with suppress(FileExistsError, FileNotFoundError):
            os.symlink(target, name, dir_fd=self._fd)
            return
        link = self.path / name
        if link.is_symlink() and link.readlink() == target:
            return
        _make(link.parent, 0o755)
        fresh = link.with_name(f".{link.name}.new")
        fresh.unlink(missing_ok=True)
        fresh.symlink_to(target)
        fresh.replace(link)

    def link_commands(self, names: tuple[str, ...], client: Path) -> None:
        for name in names:
            if target := _own_command() if os.path.basename(name) == layout.OWN_COMMAND else client:
                self.link(name, target)

    def serve_logins(self, wanted: bool) -> None:
        if wanted:
            self.link(layout.FOR_LOGINS, Path("."))
        else:
            (self.path / layout.FOR_LOGINS).unlink(missing_ok=True)

    def listen(self, name: str, kind: socket.SocketKind) -> socket.socket:
        (self.path / name).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX, kind)
        listener.bind(f"/proc/self/fd/{self._fd}/{name}")  # The real path may be too long.
        (self.path / name).chmod(0o666)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        return listener

    def read_lease(self) -> float:
        data = os.pread(self._lease, _LEASE.size, 0)
        return float(_LEASE.unpack(data)[0]) if len(data) == _LEASE.size else 0.0

    def write_lease(self, end: float) -> None:
        os.pwrite(self._lease, _LEASE.pack(end), 0)

    def keep_host_files(self, node: str) -> None:
        if node in self._kept_hosts:
            return
        _make(folder := self.path / host_files.kept_folder(node), 0o755)
        for name, content in host_files.contents([(node, 1)]).items():
            fresh = folder / f".{name}.new"
            fresh.write_bytes(content)
            fresh.chmod(0o644)
            fresh.replace(folder / name)
        self._kept_hosts.add(node)

    def make_trace(self, job: int, owner: User) -> None:
        if job == self._traced_job:
            return
        path = f"{self.path}/{layout.TRACES}/{job}"
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if (file := os.fstat(fd)).st_uid != owner.uid:
                if file.st_size:  # ext4 writes a file out at its next close, once it was truncated.
                    os.ftruncate(fd, 0)
                os.fchown(fd, owner.uid, owner.gid)
        finally:
            os.close(fd)
        self._traced_job = job

    def drop_traces(self, jobs: tuple[int, ...]) -> None:
        self._traced_job = 0
        for job in jobs:
            (self.path / layout.TRACES / str(job)).unlink(missing_ok=True)


@cache
def _own_command() -> Path | None:
    """A node that was sent only the packages has it beside its Python, if at all."""
    scripts = [Path(sys.prefix, "bin", layout.OWN_COMMAND)]
    if sys.prefix == sys.base_prefix or not scripts[0].is_file():
        from importlib import metadata  # It is slow, and a virtual environment can do without it.

        files = metadata.files("bpspool") or ()
        scripts[:0] = [Path(file.locate()) for file in files if file.name == layout.OWN_COMMAND]
    return next((script.resolve() for script in scripts if script.is_file()), None)


def _make(path: Path, mode: int) -> None:
    """Whatever the umask is: jobs must reach their links."""
    if not path.is_dir():
        _make(path.parent, 0o755)
        path.mkdir(exist_ok=True)
        path.chmod(mode)
