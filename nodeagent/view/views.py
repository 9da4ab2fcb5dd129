"""The views on this node: which one a program needs, and a connection to its mounter.

A mounter listens on views/ATTEMPT-DIGEST, so a restarted agent finds it again. It is one of the
attempt's processes, and ends with them.
"""

import contextlib
import functools
import hashlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nodeagent.directory import NATIVE
from nodeagent.moving import heuristics
from nodeagent.process.starter import VIEW_FD, Starter
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import Run, Welcome
from nodeagent.sockets import connect_packets, packet_socket, short_address
from nodeagent.view import fitness, plan, programs
from nodeagent.view.host_mounts import HostMounts, MountWatcher
from nodeagent.view.plan import Plan

_LISTENER_FD = 4
_MOST_LINKS = 40


class _Plans(NamedTuple):
    master: HostMounts
    node: HostMounts
    moved: Plan
    trusting: Plan  # Work that is sent to the node itself uses its NFS mounts.


class Views:
    def __init__(self, node: str, directory: Path, starter: Starter, is_master: bool) -> None:
        self.mounts = MountWatcher()
        self.master: HostMounts | None = None  # It comes over the link, and never to the master.
        self.opened_last = ""  # Tells the view of the last entrance from the attempt's others.
        self.login_hosts: dict[str, HostMounts] = {}  # Each is the master of the jobs run there.
        self._node = node
        self._directory = directory
        self._starter = starter
        self._welcome: Welcome | None = None
        self._planned: _Plans | None = None
        self._opened_plan: Plan = ()
        self._folder = directory / "views"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (self._folder / "stage").mkdir(exist_ok=True)
        self.obstacle = "" if is_master else fitness.node_obstacle(self._folder / "stage")
        self._known = {name for name in os.listdir(self._folder) if "-" in name}

    def welcome(self, welcome: Welcome) -> None:
        self._welcome, self._planned = welcome, None
        self._note_own_memory(welcome.local)
        self._note_own_files(welcome)

    def _note_own_memory(self, local: Sequence[str]) -> None:
        """For native/hook/shared_memory.c: what in /dev/shm is no concern of other hosts."""
        trees = [os.path.normpath(tree) for tree in local]
        patterns = [f"/dev/shm/{name}" for name in heuristics.OWN_MEMORY_FILES]
        patterns += [t + end for t in trees if t.startswith("/dev/shm") for end in ("", "/*")]
        self._note_patterns("own-memory", patterns)

    def _note_own_files(self, welcome: Welcome) -> None:
        """For native/hook/unshared_files.c: what need not be the script's, if there is no view."""
        trees = [*heuristics.SYSTEM_TREES, *heuristics.OWN_TREES, str(self._directory)]
        trees += map(os.path.normpath, (*welcome.shared, *welcome.local))
        patterns = [tree + end for tree in trees for end in ("", "/*")]
        self._note_patterns("own-files", patterns if welcome.view and self.obstacle else [])

    def _note_patterns(self, name: str, patterns: Sequence[str]) -> None:
        fresh = self._directory / f"{name}.new"
        with contextlib.suppress(OSError):
            fresh.unlink(missing_ok=True)
            if patterns:
                fresh.symlink_to("\n".join(patterns))
                fresh.replace(self._directory / name)
            else:
                (self._directory / name).unlink(missing_ok=True)

    def is_foreign(self) -> bool:
        ours = self.mounts.current().architecture
        return self.master is not None and self.master.architecture != ours

    @contextlib.contextmanager
    def entrance(self, permit: Permit, wanted: Sequence[bytes] | None) -> Iterator[dict[int, int]]:
        """The descriptors that take a keeper or a warden into its view, if it needs one.

        `wanted` is None for a moved program. Other work names its home, a directory that must be
        the master's, and paths that it needs only if the node lacks them.
        Raises OSError or StartRefused.
        """
        connection = self._open(permit, wanted)
        with connection or contextlib.nullcontext():
            yield {VIEW_FD: connection.fileno()} if connection else {}

    def step_entrance(self, run: Run) -> contextlib.AbstractContextManager[dict[int, int]]:
        launch = run.launch
        if not self.master or launch.attached:
            return contextlib.nullcontext({})
        home = next((entry[5:] for entry in launch.environment if entry.startswith(b"HOME=")), b"")
        files = (launch.program, launch.stdin, os.path.dirname(launch.stdout))
        return self.entrance(run.permit, (home, launch.directory, *files))

    def forget(self, attempt: AttemptId) -> None:
        for name in [name for name in self._known if name.startswith(f"{attempt}-")]:
            self._known.remove(name)
            (self._folder / name).unlink(missing_ok=True)

    def _open(self, permit: Permit, wanted: Sequence[bytes] | None) -> socket.socket | None:
        if permit.files_host == self._node:
            return None
        master = self.login_hosts.get(permit.files_host) if permit.files_host else self.master
        node = self.mounts.current()
        if master and wanted is None and master.architecture != node.architecture:
            return _refusal(f"{self._node} is {node.architecture}, not {master.architecture}")
        welcome = self._welcome
        if not (welcome and welcome.view and master):
            return None
        if self.obstacle or permit.run_as:
            return None
        plans = self._plans(master, node, welcome)
        parts = plans.moved if wanted is None else plans.trusting
        if parts and wanted is not None:
            lacks = functools.partial(_lacks, node)
            parts = plan.partial(parts, node, _missed(wanted, permit.owner, lacks), lacks)
        if not parts:
            return None
        if parts is not self._opened_plan:
            self._opened_plan = parts
            self.opened_last = hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()
        name = f"{permit.id}-{self.opened_last}"
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
            return self._connect(name)
        return self._start(name, permit, self._arguments(permit, plans, parts), wanted is not None)

    def _plans(self, master: HostMounts, node: HostMounts, welcome: Welcome) -> _Plans:
        known = self._planned
        if not known or known.master is not master or known.node is not node:
            links = [self._directory / name for name in welcome.commands[:1]]
            ours = [self._directory, NATIVE, *(link.resolve().parent for link in links)]
            kept = [os.fsencode(os.path.realpath(path)) for path in ours]
            kept += [os.fsencode(os.path.normpath(path)) for path in welcome.shared]
            local = [os.fsencode(os.path.normpath(path)) for path in welcome.local]
            kept += filter(os.path.exists, plan.NAME_THE_NODE)
            moved = plan.whole(master, node, kept, local)
            trusting = plan.whole(master, node, kept, local, trusts_nfs=True)
            known = self._planned = _Plans(master, node, moved, trusting)
        return known

    def _connect(self, name: str) -> socket.socket:
        connection = connect_packets(f"{self._folder}/{name}")
        connection.setblocking(True)
        return connection

    def _start(
        self, name: str, permit: Permit, arguments: list[bytes], lingers: bool
    ) -> socket.socket:
        (self._folder / name).unlink(missing_ok=True)
        with packet_socket() as listener, short_address(f"{self._folder}/{name}") as address:
            listener.bind(address)
            self._known.add(name)
            listener.listen(socket.SOMAXCONN)
            self._starter.start_view_mounter(
                permit, arguments, {_LISTENER_FD: listener.fileno()}, lingers
            )
            return self._connect(name)

    def _arguments(self, permit: Permit, plans: _Plans, parts: Plan) -> list[bytes]:
        return programs.mounter_arguments(
            parts,
            plan.nfs_trees(parts, plans.trusting),
            plans.master,
            stage=self._folder / "stage",
            cache=self._cache(permit.owner),
            cache_limit=self._welcome.cache if self._welcome else 0,
            variables={"BPSPOOL_ATTEMPT": str(permit.id), "BPSPOOL_AGENT": str(self._directory)},
        )

    def _cache(self, user: User) -> Path:
        """One for each user, who could otherwise read or spoil another's software."""
        folder = self._directory / "cache" / str(user.uid)
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            folder.parent.chmod(0o755)
            folder.mkdir(mode=0o700)
            if not fitness.is_rootless():
                os.chown(folder, user.uid, user.gid)
        return folder


def _refusal(reason: str) -> socket.socket:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        ours.send(f"!{reason}".encode())
    return theirs


def _missed(wanted: Sequence[bytes], user: User, lacks: Callable[[bytes], bool]) -> Iterator[bytes]:
    """A node's own home is no use to a job, except to root's, which may be there to tend it."""
    home, directory = wanted[:2]
    needed = {home if user.uid else b"", directory}
    for path in wanted:
        if path.startswith(b"/") and (path in needed or lacks(path)):
            yield os.path.normpath(path)


def _lacks(node: HostMounts, path: bytes) -> bool:
    """No file server is asked: it may hang, and may refuse root. Links could lead to one.

    The mount point of a bind mount has no permissions.
    """
    try:
        for _ in range(_MOST_LINKS):
            path = os.path.normpath(path)
            for above in plan.ancestry(path):
                if plan.is_networked(above, node):
                    return False
                if os.path.islink(above):
                    target = os.path.join(os.path.dirname(above), os.readlink(above))
                    path = target + path[len(above) :]
                    break
            else:
                return not os.stat(path).st_mode & 0o777
        return True
    except (OSError, ValueError):
        return True
