"""Where circuits end on one host: it takes the hub's frames to the ghosts and keepers here."""

import asyncio
import socket
from collections.abc import Callable
from pathlib import Path

from nodeagent.migrate import packets
from nodeagent.migrate.broods import Broods
from nodeagent.migrate.frames import Inquiry, Kind, Payload, Peer, Placement, Visit, decode, encode
from nodeagent.migrate.ghosts import Census, GhostPort, ghost_lives
from nodeagent.migrate.guests import Guests, KeeperPort
from nodeagent.migrate.port import Port, packet_socket, short_address
from nodeagent.process.keepers import Keepers
from nodeagent.view.survey import Survey
from nodeagent.view.views import Views

_OUT_OF_DESCRIPTORS_SECONDS = 0.1


class Station:
    hub: Peer

    def __init__(self, node: str, directory: Path, keepers: Keepers, views: Views) -> None:
        self.census = Census(directory / "moved")
        self.broods = Broods(directory / "broods")
        self.guests = Guests(node, directory, keepers, views)
        self._views = views
        self._path = directory / packets.SOCKET
        self._keepers = keepers
        self._ports: dict[int, Port] = {}
        self._listener = packet_socket()

    def start(self) -> None:
        self._path.unlink(missing_ok=True)
        with short_address(str(self._path)) as address:
            self._listener.bind(address)
        self._path.chmod(0o666)  # The kernel names the user, and the hub checks the permit.
        self._listener.listen(socket.SOMAXCONN)
        self._listen()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()
        self.break_circuits()

    def break_circuits(self) -> None:
        for port in list(self._ports.values()):
            port.close()

    def inquire(self) -> None:
        """Finds the ghosts that were killed while nobody could tell their keepers."""
        for inquiry in self.guests.unattended(self._ports):
            self.hub.send(Kind.MISSED, 0, encode(inquiry))

    def hold(self, circuit: int, resume: Callable[[], None]) -> bool:
        return False

    def send(self, kind: Kind, circuit: int, payload: Payload = b"") -> None:
        match kind, self._ports.get(circuit):
            case Kind.DATA, Port() as port:
                port.deliver(payload)
            case Kind.CLOSE, Port() as port:
                port.close()
            case Kind.PLACED, GhostPort() as port:
                placement = decode(payload, type=Placement)
                if placement.in_place:
                    self.broods.prepare(placement.in_place)
                port.place(placement, self._keepers)
            case Kind.HOST, None:
                visit = decode(payload, type=Visit)
                self.broods.prepare(visit.permit)
                self.guests.host(visit, circuit, self.hub, self._ports)
            case Kind.GONE, KeeperPort() as port:
                port.close()
                self.guests.dismiss(port.inquiry)
            case Kind.MISSED, _ if not ghost_lives(decode(payload, type=Inquiry).ghost):
                self.hub.send(Kind.DEPARTED, 0, payload)
            case Kind.SURVEY, _:
                self._views.master = decode(payload, type=Survey)
                if self._views.is_foreign():
                    self.hub.send(Kind.FOREIGN, 0)
                if self._views.obstacle:
                    self.hub.send(Kind.VIEWLESS, 0)
            case Kind.DEPARTED, _:
                self.guests.dismiss(decode(payload, type=Inquiry))

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._listener.fileno())
            loop.call_later(_OUT_OF_DESCRIPTORS_SECONDS, self._listen)
            return
        GhostPort(connection, self.hub, self._ports, self.census)
