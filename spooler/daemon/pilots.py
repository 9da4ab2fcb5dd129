"""The spooler's sources of pilots: it keeps them, opens their port, and tells the scheduler."""

import asyncio
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import psutil
from msgspec import Struct
from msgspec.structs import replace

from spooler.daemon.accounts import account_of
from spooler.daemon.pilot_source import TURN_SECONDS, PilotSource
from spooler.model.pilot import Prospect, Source
from spooler.provision import pilot_rules as rules
from spooler.provision.pilot_files import PilotFiles
from spooler.schedule.prospects import Want

if TYPE_CHECKING:
    from spooler.daemon.spooler import Spooler

CLEARING_SECONDS = 30


class Saved(Struct):
    sources: list[Source] = []
    port: int = 0  # The pilots' own, if they have had one.
    serial: int = 0  # The highest of any removed source, so that no node's name comes twice.
    login_node: bool = False  # For good, or removing a source would start its jobs here.


def _essence(saved: Saved) -> Saved:
    """A copy without what changes at every turn, and is not worth a commit."""
    sources = [
        replace(source, pilots=[replace(pilot, wanted=0) for pilot in source.pilots])
        for source in saved.sources
    ]
    return replace(saved, sources=sources)


class Pilots:
    def __init__(self, spooler: "Spooler", may_open: bool) -> None:
        """Unless `may_open`, pilots must do with the address on which the spooler listens."""
        self.spooler = spooler
        self.sources: dict[str, PilotSource] = {}
        self.prospects: tuple[Prospect, ...] = ()
        self.is_open = False  # They have a port of their own, on every address.
        self.on_loopback = spooler.port.endpoint.startswith(("tcp://127.", "tcp://[::1]"))
        self._may_open = may_open and self.on_loopback
        self._saved = spooler.engine.store.fact("pilots", Saved) or Saved()
        self._written = _essence(self._saved)
        self._paused_until = 0.0
        self._tasks: set[asyncio.Task[None]] = set()

    def resume(self) -> None:
        self.spooler.home.stopped.unlink(missing_ok=True)
        for source in self._saved.sources:
            self._tend(source)
        self.publish()

    @property
    def on_login_node(self) -> bool:
        return self._saved.login_node

    @property
    def files(self) -> PilotFiles:
        home = account_of(os.getuid(), os.getgid()).home
        return PilotFiles(
            Path(os.fsdecode(self.spooler.launching.place(os.getuid(), home, "pilots")))
        )

    def add(self, source: Source) -> PilotSource:
        source.serial, self._saved.login_node = self._saved.serial, True
        self._tend(source)
        self.publish()
        return self.sources[source.name]

    async def remove(self, tended: PilotSource) -> list[str]:
        tended.source.removed = True
        left = await self._clear([tended])
        self._drop(tended)
        return left

    async def pause(self) -> list[str]:
        """Ends every pilot, and submits none until `bpspool down` has had time to finish."""
        self._paused_until = time.time() + 2 * CLEARING_SECONDS
        if self.sources:
            with suppress(OSError):
                self.spooler.home.stopped.touch()
        return await self._clear(list(self.sources.values()))

    def want(self, name: str) -> Want:
        state, now = self.spooler.state, time.time()
        if now < self._paused_until or not state.nodes[state.site.master].connected:
            return Want(0, frozenset())
        room = {name: rules.room(tended.source) for name, tended in self.sources.items()}
        wants = state.scheduler.pilots_wanted(room, now)
        kept = frozenset[str]().union(*(want.kept for want in wants.values()))
        return Want(wants[name].pilots if name in wants else 0, kept)

    def stir(self) -> None:
        """A connection has broken, so a pilot may have ended."""
        for tended in self.sources.values():
            tended.stirred = time.time()

    def way_in(self) -> tuple[tuple[str, ...], int]:
        """The hosts that a pilot tries, and the port."""
        endpoint = urlsplit(self.spooler.port.endpoint)
        port = self._saved.port if self.is_open else endpoint.port or 0
        if endpoint.hostname and endpoint.hostname not in ("0.0.0.0", "::") and not self.is_open:
            return (endpoint.hostname,), port
        interfaces = psutil.net_if_addrs().values()
        own = [a.address for each in interfaces for a in each if a.family == socket.AF_INET]
        own.sort(key=lambda address: address.startswith("127."))
        return (socket.gethostname(), *own), port

    def publish(self) -> None:
        """Tells the port, the scheduler and the store of whatever has changed."""
        spooler, now = self.spooler, time.time()
        prospects = tuple(t.prospect for t in self.sources.values() if not t.source.removed)
        wants_port = self._may_open and bool(self.sources)
        if (prospects, wants_port) != (self.prospects, self.is_open):
            self._open(wants_port)
            self.prospects = prospects
            spooler.look_up_groups()
        spooler.state.scheduler.tell_of_pilots(
            {
                name: (*rules.news(tended.source, now), *filter(None, [tended.trouble]))
                for name, tended in self.sources.items()
            }
        )
        self._save()

    def _open(self, wanted: bool) -> None:
        if wanted and not self.is_open:
            before, self._saved.port = self._saved.port, self.spooler.port.widen(self._saved.port)
            for tended in self.sources.values() if before != self._saved.port else ():
                for pilot in tended.source.pilots:  # They would look for the old port in vain.
                    rules.let_go(pilot, time.time())
        elif self.is_open and not wanted:
            self.spooler.port.narrow(self._saved.port)
        self.is_open = wanted

    def _save(self) -> None:
        self._saved.sources = [tended.source for tended in self.sources.values()]
        if (written := _essence(self._saved)) == self._written:
            return
        self._written, marker = written, self.spooler.home.pilots
        with suppress(OSError):
            if any(source.pilots for source in self._saved.sources):
                marker.touch()
            else:
                marker.unlink()
        self.spooler.engine.store.batch.facts["pilots"] = self._saved
        self.spooler.engine.settle_soon()

    def _tend(self, source: Source) -> None:
        tended = self.sources[source.name] = PilotSource(self, source)
        self.spooler.port.on_disconnect(self.stir)
        task = asyncio.create_task(tended.tend())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._drop(tended))

    def _drop(self, tended: PilotSource) -> None:
        source = tended.source
        if source.removed and not source.pilots and self.sources.get(source.name) is tended:
            del self.sources[source.name]
            self._saved.serial = max(self._saved.serial, source.serial)
            with suppress(OSError):
                self.files.log(source.name).unlink(missing_ok=True)
                self.files.folder.rmdir()
            self.publish()

    async def _clear(self, sources: list[PilotSource]) -> list[str]:
        """Gives a line for each source whose pilots the site may still have."""
        for tended in sources:
            tended.let_all_go()
        give_up = time.monotonic() + CLEARING_SECONDS
        while any(each.source.pilots for each in sources) and time.monotonic() < give_up:
            await asyncio.sleep(TURN_SECONDS / 5)
        return [tended.leftovers() for tended in sources if tended.source.pilots]
