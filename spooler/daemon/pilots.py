"""The spooler's sources of pilots: it keeps them, opens their port, and tells the core."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from msgspec import Struct
from msgspec.structs import replace

from spooler.daemon.accounts import account_of
from spooler.daemon.engine import Engine
from spooler.daemon.launching import Launching
from spooler.daemon.membership import Membership
from spooler.daemon.node_port import NodePort
from spooler.daemon.pilot_source import TURN_SECONDS, PilotSource
from spooler.home import Home
from spooler.model import events
from spooler.model.pilot import PilotOffer, SourceRecord
from spooler.provision import pilot_rules as rules
from spooler.provision.pilot_files import PilotFiles
from spooler.schedule.pilot_demand import PilotDemand

CLEARING_SECONDS = 30


class Saved(Struct):
    sources: list[SourceRecord] = []
    port: int = 0  # The pilots' own, if they have had one.
    serial: int = 0  # The highest of any removed source, so that no node's name comes twice.
    login_node: bool = False  # It stays set, or removing a source would start its jobs here.


def _lasting_part(saved: Saved) -> Saved:
    """A copy without what changes at every turn, and is not worth a commit."""
    sources = [
        replace(source, pilots=[replace(pilot, wanted=0) for pilot in source.pilots])
        for source in saved.sources
    ]
    return replace(saved, sources=sources)


class Pilots:
    def __init__(
        self,
        home: Home,
        engine: Engine,
        port: NodePort,
        members: Membership,
        launching: Launching,
        reconfigure: Callable[[], None],
        may_open: bool,
    ) -> None:
        """Unless `may_open`, pilots must do with the address on which the spooler listens.

        `reconfigure` is called when `offers` or `on_login_node` may have changed.
        """
        self._home, self._engine, self._port, self._members = home, engine, port, members
        self._launching, self._reconfigure = launching, reconfigure
        self.sources: dict[str, PilotSource] = {}
        self.offers: tuple[PilotOffer, ...] = ()
        self.is_open = False  # They have a port of their own, on every address.
        self.on_loopback = self._port.endpoint.startswith(("tcp://127.", "tcp://[::1]"))
        self._may_open = may_open and self.on_loopback
        self._saved = self._engine.store.fact("pilots", Saved) or Saved()
        self._written = _lasting_part(self._saved)
        self._paused_until = 0.0
        self._status: dict[str, tuple[str, ...]] = {}  # As the core last heard it.
        self._tasks: set[asyncio.Task[None]] = set()

    def resume(self) -> None:
        self._home.stopped.unlink(missing_ok=True)
        for source in self._saved.sources:
            self._tend(source)
        self.publish()

    @property
    def on_login_node(self) -> bool:
        return self._saved.login_node

    @property
    def files(self) -> PilotFiles:
        home = account_of(os.getuid(), os.getgid()).home
        return PilotFiles(Path(os.fsdecode(self._launching.place(os.getuid(), home, "pilots"))))

    def add(self, source: SourceRecord) -> PilotSource:
        source.serial, self._saved.login_node = self._saved.serial, True
        self._tend(source)
        self.publish()
        return self.sources[source.name]

    async def remove(self, live: PilotSource) -> list[str]:
        live.source.removed = True
        left = await self._clear([live])
        self._drop(live)
        return left

    async def pause(self) -> list[str]:
        """Ends every pilot, and submits none until `bpspool down` has had time to finish."""
        self._paused_until = time.time() + 2 * CLEARING_SECONDS
        if self.sources:
            with suppress(OSError):
                self._home.stopped.touch()
        return await self._clear(list(self.sources.values()))

    def want(self, name: str) -> PilotDemand:
        state, now = self._engine.state, time.time()
        if now < self._paused_until or not state.nodes[state.site.master].connected:
            return PilotDemand(0, frozenset())
        room = {name: rules.room(live.source) for name, live in self.sources.items()}
        wants = state.scheduler.pilots_wanted(room)
        kept = frozenset[str]().union(*(want.kept for want in wants.values()))
        return PilotDemand(wants[name].pilots if name in wants else 0, kept)

    def poll_soon(self) -> None:
        """A connection has broken, so a pilot may have ended."""
        for live in self.sources.values():
            live.last_activity = time.time()

    def way_in(self) -> tuple[tuple[str, ...], int]:
        """The hosts that a pilot tries, and the port."""
        endpoint = urlsplit(self._port.endpoint)
        port = self._saved.port if self.is_open else endpoint.port or 0
        if endpoint.hostname and endpoint.hostname not in ("0.0.0.0", "::") and not self.is_open:
            return (endpoint.hostname,), port
        interfaces = psutil.net_if_addrs().values()
        own = [a.address for each in interfaces for a in each if a.family == socket.AF_INET]
        own.sort(key=lambda address: address.startswith("127."))
        return (socket.gethostname(), *own), port

    def publish(self) -> None:
        """Tells the port, the core and the store of whatever has changed."""
        now = time.time()
        offers = tuple(t.offer for t in self.sources.values() if not t.source.removed)
        wants_port = self._may_open and bool(self.sources)
        if (offers, wants_port) != (self.offers, self.is_open):
            self._open(wants_port)
            self.offers = offers
            self._reconfigure()
        status = {
            name: (*rules.news(live.source, now), *filter(None, [live.trouble]))
            for name, live in self.sources.items()
        }
        if status != self._status:
            self._status = status
            self._engine.apply(events.SetPilotStatus(status))
        self._save()

    def _open(self, wanted: bool) -> None:
        if wanted and not self.is_open:
            before, self._saved.port = self._saved.port, self._port.widen(self._saved.port)
            for live in self.sources.values() if before != self._saved.port else ():
                for pilot in live.source.pilots:  # Running pilots know only the old port.
                    rules.let_go(pilot, time.time())
        elif self.is_open and not wanted:
            self._port.narrow(self._saved.port)
        self.is_open = wanted

    def _save(self) -> None:
        self._saved.sources = [live.source for live in self.sources.values()]
        if (written := _lasting_part(self._saved)) == self._written:
            return
        self._written, marker = written, self._home.pilots
        with suppress(OSError):
            if any(source.pilots for source in self._saved.sources):
                marker.touch()
            else:
                marker.unlink()
        self._engine.store.batch.facts["pilots"] = self._saved
        self._engine.settle_soon()

    def _tend(self, source: SourceRecord) -> None:
        live = PilotSource(source, self, self._engine, self._port, self._members)
        self.sources[source.name] = live
        task = asyncio.create_task(live.tend())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._drop(live))

    def _drop(self, live: PilotSource) -> None:
        source = live.source
        if source.removed and not source.pilots and self.sources.get(source.name) is live:
            del self.sources[source.name]
            self._saved.serial = max(self._saved.serial, source.serial)
            with suppress(OSError):
                self.files.log(source.name).unlink(missing_ok=True)
                self.files.folder.rmdir()
            self.publish()

    async def _clear(self, sources: list[PilotSource]) -> list[str]:
        """Gives a line for each source whose pilots the site may still have."""
        for live in sources:
            live.let_all_go()
        give_up = time.monotonic() + CLEARING_SECONDS
        while any(each.source.pilots for each in sources) and time.monotonic() < give_up:
            await asyncio.sleep(TURN_SECONDS / 5)
        return [live.leftovers() for live in sources if live.source.pilots]
