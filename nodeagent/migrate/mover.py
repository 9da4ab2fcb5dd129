"""Migration as the agent sees it: one object to start, to tell the spooler's news, and to ask."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlsplit

from nodeagent.migrate.frames import encode
from nodeagent.migrate.hub import HubServer
from nodeagent.migrate.link import ping_interval
from nodeagent.migrate.station import Station
from nodeagent.migrate.switch import Switch
from nodeagent.migrate.uplink import Uplink
from nodeagent.process.keepers import Keepers
from nodeagent.protocol.attempt import AttemptId, Permit
from nodeagent.protocol.invitation import Invitation
from nodeagent.protocol.messages import Hub, Tickets, Welcome
from nodeagent.view.survey import Survey
from nodeagent.view.views import Views

_LEASE_UNTIL_WELCOME = 60


class Mover:
    """The master's has the switch and the hub's server. A node's has an uplink."""

    def __init__(
        self, invitation: Invitation, directory: Path, keepers: Keepers, is_master: bool
    ) -> None:
        host = urlsplit(invitation.endpoint).hostname or "127.0.0.1"
        self._host = "0.0.0.0" if host == "*" else host
        self._directory = directory
        self._is_master = is_master
        self.views = Views(invitation.node, directory, keepers, is_master)
        self._published: Survey | None = None
        self._station = Station(invitation.node, directory, keepers, self.views)
        self._switch = Switch(invitation.node, self._station, _LEASE_UNTIL_WELCOME)
        self._server = HubServer(self._switch)
        self._uplink = Uplink(invitation.node, self._host, self._station, _LEASE_UNTIL_WELCOME)
        self._station.hub = self._switch if is_master else self._uplink
        self._timer: asyncio.TimerHandle | None = None
        self._hub: Hub | None = None
        self._is_open = False

    async def start(self) -> Hub | None:
        self._hub = self._server.listen(self._host, self._directory) if self._is_master else None
        self._station.start()
        self._tick()
        return self._hub

    def open_hub(self, wanted: bool) -> Hub | None:
        """Moves between its own address and every one. Gives the hub if its port has changed."""
        if wanted == self._is_open:
            return None
        before, self._is_open = self._hub, wanted
        self._hub = self._server.listen("0.0.0.0" if wanted else self._host, self._directory)
        return self._hub if self._hub != before else None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._station.close()
        self._server.close()
        self._uplink.close()

    def welcome(self, welcome: Welcome) -> None:
        self._switch.lease = self._uplink.lease = welcome.lease
        self._station.guests.shared = welcome.shared
        self.views.welcome(welcome)
        if welcome.hub and not self._is_master:
            self._uplink.aim(welcome.hub, welcome.ticket)
        if self._timer:
            self._timer.cancel()
            self._tick()

    def tickets(self, tickets: Tickets) -> None:
        self._server.set_tickets(tickets.tickets)

    def admit(self, permit: Permit) -> None:
        self._station.census.outages.admit(permit)
        if self._is_master:
            self._switch.admit(permit)
            self._publish()

    def forget(self, attempt: AttemptId) -> None:
        self._switch.forget(attempt)
        self._station.census.forget(attempt)
        self._station.broods.forget(attempt)
        self._station.guests.forget(attempt)
        self.views.forget(attempt)

    def peak_programs(self, attempt: AttemptId) -> int:
        """The most programs that the attempt's ghosts on this host stood for at once."""
        return self._station.census.peak(attempt)

    def outage(self, attempt: AttemptId) -> str:
        """Why a ghost of the step that has just ended never reached its program, if so."""
        return self._station.census.outages.take(attempt)

    def silences(self) -> dict[str, float]:
        """On the master: the seconds since the hub last heard each node."""
        return self._switch.silences()

    @property
    def hub_heard(self) -> float:
        """On time.monotonic's clock; 0 if never."""
        return time.monotonic() if self._is_master else self._uplink.heard

    def _publish(self) -> None:
        if self._is_master and (survey := self.views.surveyor.current()) is not self._published:
            self._published = survey
            self._switch.publish(encode(survey))

    def _tick(self) -> None:
        interval = ping_interval(self._switch.lease)
        self._timer = asyncio.get_running_loop().call_later(interval, self._tick)
        self._publish()
        self._server.ping()
        self._uplink.ping()
        self._station.inquire()
