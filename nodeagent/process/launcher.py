"""Writes the orders of wardens and keepers, and spawns them. native/lib/root/ obeys."""

import fcntl
import os
import resource
import signal
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.core.state import AgentState
from nodeagent.directory import Directory
from nodeagent.process import record
from nodeagent.process.cgroups import Cgroup
from nodeagent.process.hardware import Limits
from nodeagent.protocol.attempt import Launch, Permit, User
from nodeagent.protocol.messages import Append, Run

STAYING_NICE = 10

# The fields of a control message, which native/lib/root/order.h reads. None counts as absent.
Order = dict[str, object]
_ALL_SIGNALS = tuple(int(number) for number in signal.valid_signals())
_encode = msgspec.msgpack.Encoder().encode


class Launcher:
    def __init__(self, directory: Directory, state: AgentState) -> None:
        self._directory = directory
        self._state = state
        self._null = os.open(os.devnull, os.O_RDWR)
        self._open_files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._sets_groups = _may_set_groups()
        for name in os.listdir("/proc/self/fd"):
            if int(name) > 2 and os.path.exists(f"/proc/self/fd/{name}"):
                os.set_inheritable(int(name), False)

    def step_order(
        self, run: Run, environment: Sequence[bytes], limits: Limits, cgroup: Cgroup | None
    ) -> Order:
        launch = run.launch
        order = _program(launch, environment) | self.lease_order(self._state.pauses(run.permit))
        if launch.attached:
            order |= _priority(limits)
        else:
            order |= self._confinement(run.permit, limits, cgroup, launch.user) | _redirections(
                launch
            )
        if run.keep_seconds and not launch.user:
            order["keep" if run.keep_always else "keep_if_failed"] = True
        order |= {"sweeps": True} if run.sweeps else {"bell": bytes(self._directory.bell)}
        return order | {"last": run.last}

    def keeper_order(self, permit: Permit, limits: Limits, cgroup: Cgroup | None) -> Order:
        acting = replace(permit, owner=permit.run_as) if permit.run_as else permit
        return self._confinement(acting, limits, cgroup, None)

    def lease_order(self, pauses: bool) -> Order:
        """When a node's lease ends, the process pauses all that it runs, or kills it."""
        if self._state.is_master:
            return {}
        return {"lease": bytes(self._directory.lease), "pauses": pauses}

    def cleaner_order(self, scratch: bytes, user: User, keep: bool) -> Order:
        return self._identities(user, None) | {"scratch": scratch, "last": True, "keep": keep}

    def tunnel_order(self, user: User) -> Order:
        return self._identities(user, None)

    def log_writer_order(self, batch: Append) -> Order:
        entries = [
            {"serial": each.mark[0], "index": each.mark[1], "path": each.path, "text": each.text}
            for each in batch.entries
        ]
        return self._identities(batch.user, None) | {"entries": entries}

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
                setsigmask=_ALL_SIGNALS,
                setsigdef=_ALL_SIGNALS,
            )
        finally:
            for fd in copies.values():
                os.close(fd)

    def _confinement(
        self, permit: Permit, limits: Limits, cgroup: Cgroup | None, user: User | None
    ) -> Order:
        return {
            **self._identities(permit.owner, user),
            **_priority(limits),
            "open_files": self._open_files,
            "cgroups": [os.fsencode(member_file) for member_file in cgroup.member_files]
            if cgroup
            else (),
            # When the site says that the pilot is gone, its jobs must be too.
            "dies_with": os.getpid() if self._state.is_pilot else 0,
        }

    def _identities(self, owner: User, user: User | None) -> Order:
        if user and user.uid != owner.uid:
            return {"owner": _identity(owner), "user": _identity(user)}
        return {"owner": _identity(owner), "as_agent": owner.uid == 0 and not self._sets_groups}


def encode_order(order: Order) -> bytes:
    return _encode({name: value for name, value in order.items() if value is not None})


def _identity(user: User) -> Order:
    return {"uid": user.uid, "gid": user.gid, "groups": user.groups}


def _priority(limits: Limits) -> Order:
    return {"nice": STAYING_NICE if limits.staying else 0, "cpus": limits.cpus}


def _program(launch: Launch, environment: Sequence[bytes]) -> Order:
    return {
        "program": launch.program,
        "scratch": launch.scratch or None,
        "exports": launch.exports or None,
        "timeout": launch.timeout,
        "warning": launch.warning,
        "grace": launch.grace,
        "files": [{"name": os.fsencode(n), "content": data} for n, data in launch.files.items()],
        "limits": [_limit(name, *bounds) for name, bounds in launch.limits.items()],
        "argv": launch.argv,
        "environment": environment,
    }


def _limit(name: str, soft: int, hard: int) -> Order:
    """A negative bound means no limit."""
    if not hasattr(resource, f"RLIMIT_{name}"):
        raise ValueError(f"this host has no limit named {name}")
    soft, hard = (bound if bound < 1 << 62 else -1 for bound in (soft, hard))
    return {"resource": getattr(resource, f"RLIMIT_{name}"), "soft": soft, "hard": hard}


def _redirections(launch: Launch) -> Order:
    return {
        "directory": launch.directory,
        "umask": launch.umask,
        "stdin": launch.stdin,
        "stdout": launch.stdout,
        "stderr": launch.stderr,
        "stdout_name": launch.stdout_name or None,
        "stderr_name": launch.stderr_name or None,
        "truncate": launch.truncate,
        "delivers": launch.delivers,
    }


def _may_set_groups() -> bool:
    try:
        os.setgroups(os.getgroups())
    except OSError:
        return False
    return True
