"""Has the master's agent write jobs' events into their owners' logs, in order and once."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from nodeagent.protocol.attempt import User
from nodeagent.protocol.messages import Append, Appended, LogEntry
from spooler.daemon.engine import Engine
from spooler.dialects.registry import DIALECTS
from spooler.model.user_log import UserLogEvent

ENTRIES_AT_ONCE = 500
RESEND_SECONDS = 5
# Each message costs a process. So one of several entries is followed by a pause, if nobody waits.
SEVERAL_ENTRIES, GATHER_SECONDS = 5, 0.03
PATIENCE_SECONDS = 10  # A log on a hung file system must not hang its owner's commands.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class UserLogQueue:
    """One user's events. They go a message at a time, so a slow log delays nobody else."""

    owner: User
    log_events: deque[tuple[int, UserLogEvent]] = field(default_factory=deque)  # Not yet begun.
    entries: Iterator[LogEntry] = field(default_factory=lambda: iter(()))  # The rest of `current`.
    current: int = 0
    finishing: list[int] = field(default_factory=list)  # Events that end in `sent`.
    sent: Append | None = None
    timer: asyncio.TimerHandle | None = None
    latest: int = 0
    written: int = 0
    awaited: int = 0  # The latest that a command has waited for.
    progress: asyncio.Event = field(default_factory=asyncio.Event)


class UserLogs:
    def __init__(self, engine: Engine, send: Callable[[Append], None]) -> None:
        self._engine, self._send = engine, send
        self._queues: dict[int, UserLogQueue] = {}
        self._jobs: dict[int, int] = {}  # By the serial of each event that is not yet written.
        for serial, event in engine.store.log_events():
            self.add(serial, event)

    def add(self, serial: int, event: UserLogEvent) -> None:
        """The event is on disk."""
        if (queue := self._queues.get(event.owner.uid)) is None:
            queue = self._queues[event.owner.uid] = UserLogQueue(event.owner)
            asyncio.get_running_loop().call_soon(self._advance, queue)
        queue.owner, queue.latest = event.owner, serial
        queue.log_events.append((serial, event))
        self._jobs[serial] = event.job

    def jobs_owed(self) -> set[int]:
        """These must stay in the history, since their events are worded from their requests."""
        return set(self._jobs.values())

    def resend(self) -> None:
        for queue in self._queues.values():
            self._post(queue)

    def hear(self, report: Appended) -> None:
        queue = self._queues.get(report.uid)
        if queue and queue.sent and queue.sent.entries[-1].mark == report.mark:
            if report.trouble:
                log.warning("a log of %s: %s", queue.owner.name, report.trouble)
            is_steady = SEVERAL_ENTRIES <= len(queue.sent.entries) < ENTRIES_AT_ONCE
            self._finish(queue)
            if not is_steady or queue.written < queue.awaited:
                self._advance(queue)
            else:
                queue.sent = None
                self._set_timer(queue, GATHER_SECONDS, self._advance)

    async def written(self, uid: int) -> None:
        """Waits for all that has happened so far to the user's jobs."""
        if self._engine.store.batch.log_events:
            await self._engine.committed()
        if queue := self._queues.get(uid):
            wanted = queue.awaited = queue.latest
            if queue.timer and not queue.sent:
                self._advance(queue)
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while queue.written < wanted:
                        await queue.progress.wait()

    def _advance(self, queue: UserLogQueue) -> None:
        if queue.timer:
            queue.timer.cancel()
        entries: list[LogEntry] = []
        while len(entries) < ENTRIES_AT_ONCE and (queue.current or queue.log_events):
            if not queue.current:
                queue.current, event = queue.log_events.popleft()
                queue.entries = self._entries(queue.current, event)
            entries += islice(queue.entries, ENTRIES_AT_ONCE - len(entries))
            if len(entries) < ENTRIES_AT_ONCE:
                queue.finishing.append(queue.current)
                queue.current = 0
        queue.sent = Append(queue.owner, tuple(entries)) if entries else None
        self._post(queue)
        if not entries:
            self._finish(queue)
            del self._queues[queue.owner.uid]

    def _finish(self, queue: UserLogQueue) -> None:
        if queue.finishing:
            self._engine.store.drop_log_events(queue.finishing)
            for serial in queue.finishing:
                del self._jobs[serial]
            queue.written, queue.finishing = queue.finishing[-1], []
            queue.progress.set()
            queue.progress = asyncio.Event()

    def _post(self, queue: UserLogQueue) -> None:
        if queue.sent:
            self._send(queue.sent)
            self._set_timer(queue, RESEND_SECONDS, self._post)

    def _set_timer(
        self, queue: UserLogQueue, seconds: float, act: Callable[[UserLogQueue], None]
    ) -> None:
        if queue.timer:
            queue.timer.cancel()
        queue.timer = asyncio.get_running_loop().call_later(seconds, act, queue)

    def _entries(self, serial: int, event: UserLogEvent) -> Iterator[LogEntry]:
        try:
            request = self._engine.store.outline(event.job).request
            for index, (path, text) in enumerate(DIALECTS[event.dialect].log(event, request)):
                yield LogEntry((serial, index), path, text)
        except Exception:  # One job's log must not stop the others.
            log.exception("cannot word an event of job %d", event.job)
