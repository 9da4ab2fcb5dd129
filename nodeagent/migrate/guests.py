"""The keepers on this host: starting each one once, and finding it again for a later circuit.

A keeper listens on keepers/ORIGIN/ATTEMPT-GHOST. That file stays until its ghost is gone, even if
the keeper dies, so that no program is started twice.
"""

import contextlib
import os
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from nodeagent.migrate import packets
from nodeagent.migrate.frames import Inquiry, Kind, Peer, Visit
from nodeagent.migrate.port import Port, packet_socket, short_address
from nodeagent.process.keepers import Keepers, StartRefused
from nodeagent.protocol.attempt import AttemptId
from nodeagent.view.views import Views

_LISTENER_FD = 4
_BUSY_SECONDS = 30
_RERUN_SECONDS = 10
_FOR_EVER = 1e9


class KeeperPort(Port):
    inquiry: Inquiry


class Guests:
    def __init__(self, node: str, directory: Path, keepers: Keepers, views: Views) -> None:
        self.shared: Sequence[str] = ()
        self._node = node
        self._directory = directory
        self._keepers = keepers
        self._views = views
        self._folder = directory / "keepers"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._missing_since: dict[Inquiry, float] = {}
        self._known = set(self._left_by_earlier_agent())

    def host(self, visit: Visit, circuit: int, hub: Peer, ports: dict[int, Port]) -> None:
        inquiry = Inquiry(visit.permit.id, visit.ghost, visit.origin, self._node)
        try:
            if visit.fresh and inquiry not in self._known:
                self._start(visit, inquiry)
            connection = self._connect(inquiry)
        except (ConnectionRefusedError, FileNotFoundError):
            line = f"it was killed on {self._node}, together with its keeper"
            refusal = packets.refusal(line, self._patience(visit, inquiry))
        except BlockingIOError:
            refusal = packets.refusal(f"its keeper on {self._node} is stuck", _BUSY_SECONDS)
        except (OSError, StartRefused) as error:
            line = f"{self._node} cannot start it: {error}"
            refusal = packets.refusal(line, self._patience(visit, inquiry))
        else:
            KeeperPort(connection, circuit, hub, ports).inquiry = inquiry
            return
        hub.send(Kind.DATA, circuit, refusal)
        hub.send(Kind.CLOSE, circuit)

    def unattended(self, ports: dict[int, Port]) -> set[Inquiry]:
        return self._known - {p.inquiry for p in ports.values() if isinstance(p, KeeperPort)}

    def dismiss(self, inquiry: Inquiry) -> None:
        """Tells a keeper that its ghost is gone, on a connection of its own that nothing clogs."""
        if inquiry not in self._known:
            return
        try:
            with self._connect(inquiry) as connection:
                connection.send(packets.GONE)
        except BlockingIOError:
            return  # It stays unattended, so this is tried again.
        except OSError:
            pass
        self._remove(inquiry)

    def forget(self, attempt: AttemptId) -> None:
        for inquiry in [known for known in self._known if known.attempt == attempt]:
            self._remove(inquiry)

    def _patience(self, visit: Visit, inquiry: Inquiry) -> float:
        """If the lease has ended the attempt here, the spooler must hear before the script does."""
        if self._keepers.must_wait(visit.permit):
            return _FOR_EVER
        self._known.add(inquiry)
        waited = time.monotonic() - self._missing_since.setdefault(inquiry, time.monotonic())
        return _FOR_EVER if visit.permit.rerunnable and waited < _RERUN_SECONDS else 0

    def _start(self, visit: Visit, inquiry: Inquiry) -> None:
        variables = self._keepers.share_variables(visit.permit)
        arguments: list[str | bytes] = [self._node, str(self._directory), *self.shared, "--"]
        arguments += [b"%s=%s" % entry for entry in variables.items()]
        path = self._path(inquiry)
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        with packet_socket() as listener, short_address(path) as address:
            listener.bind(address)
            self._known.add(inquiry)
            listener.listen()
            with self._views.entrance(visit.permit, visit.wanted) as descriptors:
                descriptors[_LISTENER_FD] = listener.fileno()
                self._keepers.start_keeper(visit.permit, arguments, descriptors)

    def _connect(self, inquiry: Inquiry) -> socket.socket:
        connection = packet_socket()
        try:
            with short_address(self._path(inquiry)) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def _remove(self, inquiry: Inquiry) -> None:
        self._known.discard(inquiry)
        self._missing_since.pop(inquiry, None)
        with contextlib.suppress(OSError):
            os.unlink(self._path(inquiry))

    def _path(self, inquiry: Inquiry) -> str:
        return f"{self._folder}/{quote(inquiry.origin, safe='')}/{inquiry.attempt}-{inquiry.ghost}"

    def _left_by_earlier_agent(self) -> Iterator[Inquiry]:
        for path in self._folder.glob("*/*.*.*-*"):
            attempt, ghost = path.name.split("-")
            numbers = map(int, attempt.split("."))
            yield Inquiry(AttemptId(*numbers), ghost, unquote(path.parent.name), self._node)
