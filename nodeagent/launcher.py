"""Writes the orders of wardens and keepers, and spawns them. native/lib/launcher.c obeys."""

import fcntl
import os
import resource
import signal
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.directory import Directory
from nodeagent.process import record
from nodeagent.process.cgroups import Cell
from nodeagent.process.hardware import Limits
from nodeagent.protocol.attempt import Launch, Permit, User
from nodeagent.protocol.messages import Append, Run

STAYING_NICE = 10

Field = tuple[bytes, bytes]
_ALL_SIGNALS = tuple(int(number) for number in signal.valid_signals())
_UNLIMITED = (1 << 64) - 1


class Launcher:
    def __init__(self, directory: Directory, is_master: bool) -> None:
        self._directory = directory
        self._is_master = is_master
        self._null = os.open(os.devnull, os.O_RDWR)
        self._open_files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._sets_groups = _may_set_groups()
        for name in os.listdir("/proc/self/fd"):
            if int(name) > 2 and os.path.exists(f"/proc/self/fd/{name}"):
                os.set_inheritable(int(name), False)

    def step_order(
        self, run: Run, environment: Sequence[bytes], limits: Limits, cell: Cell | None
    ) -> bytes:
        launch = run.launch
        fields = [*_program(launch, environment)]
        if launch.attached:
            fields += _priority(limits)
        else:
            fields += self._confinement(run.permit, limits, cell, launch.user)
            fields += _redirections(launch)
        if run.last:
            fields.append((b"last", b"1"))
        fields.append((b"sweeps", b"1") if run.sweeps else (b"bell", bytes(self._directory.bell)))
        return _encode(fields)

    def keeper_order(self, permit: Permit, limits: Limits, cell: Cell | None) -> bytes:
        acting = replace(permit, owner=permit.deputy) if permit.deputy else permit
        return _encode(self._confinement(acting, limits, cell, None))

    def cleaner_order(self, scratch: bytes, user: User) -> bytes:
        return _encode([*self._identities(user, None), (b"scratch", scratch), (b"last", b"1")])

    def scribe_order(self, batch: Append) -> bytes:
        entries = (b"%d %d %b\0%b" % (*each.mark, each.path, each.text) for each in batch.entries)
        return _encode([*self._identities(batch.user, None), *((b"entry", e) for e in entries)])

    def spawn(
        self, argv: Sequence[str | bytes], record_fd: int, descriptors: Mapping[int, int]
    ) -> int:
        """Starts one of the agent's own programs. Raises OSError."""
        wanted = dict.fromkeys(range(3), self._null) | {**descriptors, record.DESCRIPTOR: record_fd}
        copies: dict[int, int] = {}
        try:
            for fd in set(wanted.values()) & wanted.keys():  # One move would undo another.
                copies[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(wanted) + 1)
            return os.posix_spawn(
                self._directory.program(os.fsdecode(argv[0])),
                list(argv),
                {},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, copies.get(fd, fd), number)
                    for number, fd in wanted.items()
                ],
                setsid=True,
                setsigmask=_ALL_SIGNALS,
                setsigdef=_ALL_SIGNALS,
            )
        finally:
            for fd in copies.values():
                os.close(fd)

    def _confinement(
        self, permit: Permit, limits: Limits, cell: Cell | None, user: User | None
    ) -> Iterator[Field]:
        yield from self._identities(permit.owner, user)
        yield from _priority(limits)
        yield b"open_files", b"%d" % self._open_files
        for entrance in cell.entrances if cell else ():
            yield b"cgroup", os.fsencode(entrance)
        if permit.rerunnable and not self._is_master:
            yield b"lease", bytes(self._directory.lease)

    def _identities(self, owner: User, user: User | None) -> Iterator[Field]:
        yield b"owner", _identity(owner)
        if user and user.uid != owner.uid:
            yield b"user", _identity(user)
        elif owner.uid == 0 and not self._sets_groups:
            yield b"as_agent", b"1"


def flags(names: Iterable[bytes]) -> bytes:
    """Fields that are set, for the end of an order."""
    return _encode((name, b"1") for name in names)


def _encode(fields: Iterable[Field]) -> bytes:
    return b"".join([b"%b %d\n%b\0" % (name, len(value), value) for name, value in fields])


def _list(items: Sequence[bytes]) -> bytes:
    return b"\0".join(items) + b"\0" if items else b""


def _identity(user: User) -> bytes:
    return " ".join(map(str, (user.uid, user.gid, *user.groups))).encode()


def _priority(limits: Limits) -> Iterator[Field]:
    if limits.staying:
        yield b"nice", b"%d" % STAYING_NICE
    if limits.cpus:
        words = [0] * (limits.cpus[-1] // 64 + 1)
        for cpu in limits.cpus:
            words[cpu // 64] |= 1 << cpu % 64
        yield b"cpus", struct.pack(f"={len(words)}Q", *words)


def _program(launch: Launch, environment: Sequence[bytes]) -> Iterator[Field]:
    yield b"program", launch.program
    yield b"argv", _list(launch.argv)
    yield b"environment", _list(environment)
    if launch.scratch:
        yield b"scratch", launch.scratch
    if launch.exports:
        yield b"exports", launch.exports
    if launch.timeout:
        yield b"timeout", b"%f" % launch.timeout
    if launch.warning:
        yield b"warning", b"%f" % launch.warning
    for name, content in launch.files.items():
        yield b"file", os.fsencode(name) + b"\0" + content
    for name, bounds in launch.limits.items():
        if not hasattr(resource, f"RLIMIT_{name}"):
            raise ValueError(f"this host has no limit named {name}")
        soft, hard = (bound if 0 <= bound < _UNLIMITED else _UNLIMITED for bound in bounds)
        yield b"limit", b"%d %d %d" % (getattr(resource, f"RLIMIT_{name}"), soft, hard)


def _redirections(launch: Launch) -> Iterator[Field]:
    yield b"directory", launch.directory
    yield b"umask", b"%d" % launch.umask
    yield b"stdin", launch.stdin
    yield b"stdout", launch.stdout
    if launch.stderr is not None:
        yield b"stderr", launch.stderr
    if launch.stdout_name:
        yield b"stdout_name", launch.stdout_name
    if launch.stderr_name:
        yield b"stderr_name", launch.stderr_name
    if launch.truncate:
        yield b"truncate", b"1"


def _may_set_groups() -> bool:
    try:
        os.setgroups(os.getgroups())
    except OSError:
        return False
    return True
