"""Has the master's agent write the notes on jobs into their owners' logs, in order and once."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from nodeagent.protocol.attempt import User
from nodeagent.protocol.messages import Append, Appended, Entry
from spooler.daemon.engine import Engine
from spooler.dialects.registry import DIALECTS
from spooler.model.note import Note

ENTRIES_AT_ONCE = 500
RESEND_SECONDS = 5
PATIENCE_SECONDS = 10  # A log on a hung file system must not hang its owner's commands.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Lane:
    """One user's notes. They go a message at a time, so a slow log delays nobody else."""

    owner: User
    notes: deque[tuple[int, Note]] = field(default_factory=deque)  # Not yet begun.
    entries: Iterator[Entry] = field(default_factory=lambda: iter(()))  # The rest of `current`.
    current: int = 0
    finishing: list[int] = field(default_factory=list)  # Notes that end in `sent`.
    sent: Append | None = None
    timer: asyncio.TimerHandle | None = None
    latest: int = 0
    written: int = 0
    progress: asyncio.Event = field(default_factory=asyncio.Event)


class Logbook:
    def __init__(self, engine: Engine, send: Callable[[Append], None]) -> None:
        self._engine, self._send = engine, send
        self._lanes: dict[int, Lane] = {}
        for serial, note in engine.store.notes():
            self.add(serial, note)

    def add(self, serial: int, note: Note) -> None:
        """The note is on disk."""
        if (lane := self._lanes.get(note.owner.uid)) is None:
            lane = self._lanes[note.owner.uid] = Lane(note.owner)
            asyncio.get_running_loop().call_soon(self._advance, lane)
        lane.owner, lane.latest = note.owner, serial
        lane.notes.append((serial, note))

    def resend(self) -> None:
        for lane in self._lanes.values():
            self._post(lane)

    def hear(self, report: Appended) -> None:
        lane = self._lanes.get(report.uid)
        if lane and lane.sent and lane.sent.entries[-1].mark == report.mark:
            if report.trouble:
                log.warning("a log of %s: %s", lane.owner.name, report.trouble)
            self._advance(lane)

    async def written(self, uid: int) -> None:
        """Waits for all that has happened so far to the user's jobs."""
        if self._engine.store.batch.notes:
            await self._engine.committed()
        if lane := self._lanes.get(uid):
            wanted = lane.latest
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while lane.written < wanted:
                        await lane.progress.wait()

    def _advance(self, lane: Lane) -> None:
        self._finish(lane)
        entries: list[Entry] = []
        while len(entries) < ENTRIES_AT_ONCE and (lane.current or lane.notes):
            if not lane.current:
                lane.current, note = lane.notes.popleft()
                lane.entries = self._entries(lane.current, note)
            entries += islice(lane.entries, ENTRIES_AT_ONCE - len(entries))
            if len(entries) < ENTRIES_AT_ONCE:
                lane.finishing.append(lane.current)
                lane.current = 0
        lane.sent = Append(lane.owner, tuple(entries)) if entries else None
        self._post(lane)
        if not entries:
            self._finish(lane)
            del self._lanes[lane.owner.uid]

    def _finish(self, lane: Lane) -> None:
        if lane.finishing:
            self._engine.store.drop_notes(lane.finishing)
            lane.written, lane.finishing = lane.finishing[-1], []
            lane.progress.set()
            lane.progress = asyncio.Event()

    def _post(self, lane: Lane) -> None:
        if lane.timer:
            lane.timer.cancel()
        if lane.sent:
            self._send(lane.sent)
            lane.timer = asyncio.get_running_loop().call_later(RESEND_SECONDS, self._post, lane)

    def _entries(self, serial: int, note: Note) -> Iterator[Entry]:
        try:
            request = self._engine.store.outline(note.job).request
            for index, (path, text) in enumerate(DIALECTS[note.dialect].log(note, request)):
                yield Entry((serial, index), path, text)
        except Exception:  # One job's log must not stop the others.
            log.exception("cannot word a note on job %d", note.job)
