"""The views on this node: which one a program needs, and a connection to its viewer.

A viewer listens on views/ATTEMPT-DIGEST, so a restarted agent finds it again. It is one of the
attempt's processes, and ends with them.
"""

import contextlib
import hashlib
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from nodeagent.directory import NATIVE
from nodeagent.migrate.port import packet_socket, short_address
from nodeagent.process.keepers import VIEW_FD, Keepers
from nodeagent.protocol.attempt import AttemptId, Permit, User
from nodeagent.protocol.messages import Run, Welcome
from nodeagent.view import fitness, plan, sshfs
from nodeagent.view.plan import Part, Plan, Source
from nodeagent.view.survey import Survey, Surveyor

_LISTENER_FD = 4


class Views:
    def __init__(self, node: str, directory: Path, keepers: Keepers, is_master: bool) -> None:
        self.surveyor = Surveyor()
        self.master: Survey | None = None  # It comes over the link, and never to the master.
        survey = self.surveyor.current()
        self.obstacle = fitness.master_obstacle(survey) if is_master else fitness.node_obstacle()
        self._node = node
        self._directory = directory
        self._keepers = keepers
        self._welcome: Welcome | None = None
        self._planned: tuple[Survey, Survey, Plan] | None = None
        self._folder = directory / "views"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (self._folder / "stage").mkdir(exist_ok=True)
        self._known = {name for name in os.listdir(self._folder) if "-" in name}

    def welcome(self, welcome: Welcome) -> None:
        self._welcome, self._planned = welcome, None

    def is_foreign(self) -> bool:
        ours = self.surveyor.current().architecture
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
        master, node = self.master, self.surveyor.current()
        if master and wanted is None and self.is_foreign():
            return _refusal(f"{self._node} is {node.architecture}, not {master.architecture}")
        welcome = self._welcome
        if not (welcome and welcome.view and master and master.server):
            return None
        if self.obstacle or permit.deputy:
            return None
        parts = self._whole(master, node, welcome)
        if parts and wanted is not None:
            parts = plan.grafted(parts, node, _missed(wanted, permit.owner), _lacks)
        if not parts:
            return None
        name = f"{permit.id}-{hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()}"
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
            return self._connect(name)
        return self._start(name, permit, self._arguments(permit, master, parts), wanted is not None)

    def _whole(self, master: Survey, node: Survey, welcome: Welcome) -> Plan:
        if not self._planned or self._planned[0] is not master or self._planned[1] is not node:
            links = [self._directory / name for name in welcome.commands[:1]]
            ours = [self._directory, NATIVE, *(link.resolve().parent for link in links)]
            kept = [os.fsencode(os.path.realpath(path)) for path in ours]
            kept += [os.fsencode(os.path.normpath(path)) for path in welcome.shared]
            local = [os.fsencode(os.path.normpath(path)) for path in welcome.local]
            kept += filter(os.path.exists, plan.NAME_THE_NODE)
            self._planned = master, node, plan.whole(master, node, kept, local)
        return self._planned[2]

    def _connect(self, name: str) -> socket.socket:
        connection = packet_socket()
        try:
            with short_address(f"{self._folder}/{name}") as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        connection.setblocking(True)
        return connection

    def _start(
        self, name: str, permit: Permit, arguments: list[str | bytes], lingers: bool
    ) -> socket.socket:
        (self._folder / name).unlink(missing_ok=True)
        with packet_socket() as listener, short_address(f"{self._folder}/{name}") as address:
            listener.bind(address)
            self._known.add(name)
            listener.listen(socket.SOMAXCONN)
            self._keepers.start_viewer(
                permit, arguments, {_LISTENER_FD: listener.fileno()}, lingers
            )
            return self._connect(name)

    def _arguments(self, permit: Permit, master: Survey, parts: Plan) -> list[str | bytes]:
        files = {top.path for top in master.tops if not top.is_directory}
        written = [(_spell(part, files), _origin(part)) for part in parts]
        return [
            str(self._folder / "stage"),
            *(word for pair in written for word in pair),
            "",
            *sshfs.command(fitness.find_sshfs() or "/bin/false"),
            "",
            f"LD_LIBRARY_PATH={NATIVE}",
            "LD_PRELOAD=libfusemod_lens.so",
            f"BPSPOOL_CACHE={self._cache(permit.owner)}",
            f"BPSPOOL_CACHE_LIMIT={self._welcome.cache if self._welcome else 0}",
            "BPSPOOL_LANDMARKS=",
            *(text for text, _ in written if not text.startswith(Source.LINK.value)),
            "",
            *(f"{NATIVE}/ghost", "--on", "master", "--", *master.server),
            "",
            f"BPSPOOL_ATTEMPT={permit.id}",
            f"BPSPOOL_AGENT={self._directory}",
        ]

    def _cache(self, user: User) -> Path:
        """One for each user, who could otherwise read or spoil another's software."""
        folder = self._directory / "cache" / str(user.uid)
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            folder.parent.chmod(0o755)
            folder.mkdir(mode=0o700)
            os.chown(folder, user.uid, user.gid)
        return folder


def _refusal(reason: str) -> socket.socket:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        ours.send(f"!{reason}".encode())
    return theirs


def _missed(wanted: Sequence[bytes], user: User) -> Iterator[bytes]:
    """A node's own home is no use to a job, except to root's, which may be there to tend it."""
    home, directory = wanted[:2]
    needed = {home if user.uid else b"", directory}
    for path in wanted:
        if path.startswith(b"/") and (path in needed or _lacks(path)):
            yield os.path.normpath(path)


def _lacks(path: bytes) -> bool:
    """The mount point of a graft has no permissions."""
    try:
        return not os.stat(path).st_mode & 0o777
    except (OSError, ValueError):
        return True


def _spell(part: Part, files: set[bytes]) -> bytes:
    """As native/lib/view.h reads it."""
    on_top_of_master = part.source is Source.MASTER and part.path.count(b"/") == 1
    is_file = part.path in files if on_top_of_master else os.path.isfile(part.path)
    return part.source.value + (b"f=" if is_file else b"d=") + part.path


def _origin(part: Part) -> bytes:
    """The viewer follows no link, but one of the files that name the node often is a link."""
    return (
        os.path.realpath(part.path) if part.path in plan.NAME_THE_NODE else part.target or part.path
    )
