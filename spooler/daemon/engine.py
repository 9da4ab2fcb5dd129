"""Feeds events to the core, commits what they change in groups, and only then acts on it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import NoReturn, Protocol

from spooler.core import effects, machine
from spooler.core.effects import Act, Write
from spooler.core.state import State
from spooler.daemon import faults
from spooler.daemon.faults import Crash, Faults
from spooler.model.events import Event, Heard, Tick
from spooler.model.job import Job
from spooler.model.refusal import Refusal
from spooler.model.user_log import UserLogEvent
from spooler.store.history import StoredHistory
from spooler.store.store import Store

RETRY_SECONDS = 1
CLOCK_JUMP_SECONDS = 0.5
ANY_JOB = 0

log = logging.getLogger(__name__)
Watcher = Callable[[Job], None]


def children_of(job: int) -> int:
    """The key for watchers of the jobs that it submitted."""
    return -job


class Owner(Protocol):
    """Does the engine's actions: the running spooler, or the simulator."""

    def carry_out(self, acts: list[Act], log_events: Mapping[int, UserLogEvent]) -> None:
        """All that led to them is on disk."""

    def crash(self, crash: Crash) -> NoReturn:
        """The state may be half changed. The store is not, so starting again loses nothing."""


class Clock:
    """The real one. The simulator has its own."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return time.time()

    def offset(self) -> float:
        """It changes when somebody sets the time of day."""
        return time.time() - time.monotonic()

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._loop.call_soon(callback)

    def set_alarm(self, when: float, callback: Callable[[], None]) -> None:
        """Replaces the last one."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._loop.call_later(when - time.time(), callback)


class Engine:
    def __init__(
        self, state: State, store: Store, known: Faults, owner: Owner, clock: Clock
    ) -> None:
        self.state, self.store, self.faults = state, store, known
        self.history = StoredHistory(store, self.committed)
        # Told, after the commit, of each change to a job; under ANY_JOB, to any.
        self.watchers: defaultdict[int, set[Watcher]] = defaultdict(set)
        self._owner, self._clock = owner, clock
        self._held: list[Act] = []
        self._after_commit: list[Callable[[], None]] = []
        self._if_delayed: list[Callable[[], None]] = []
        self._due = False
        self._alarm_time = inf
        self._clock_offset = clock.offset()

    def apply(self, event: Event, call: bytes = b"") -> None:
        """`call` is the key of the call that asks for it."""
        if not self.faults.is_paused(event, self._clock.now()):
            self.take(self._handle(event, call))
            self.settle_soon()
        elif not isinstance(event, Heard):  # An agent repeats what matters.
            raise Refusal("this request keeps tripping a bug in the spooler; try again in a minute")

    def settle_soon(self) -> None:
        """Whatever else is ready in this turn of the loop shares the commit."""
        if not self._due:
            self._due = True
            self._clock.call_soon(self.settle)

    def after_commit(
        self, callback: Callable[[], None], if_delayed: Callable[[], None] | None = None
    ) -> None:
        """Calls back once all that has happened so far is on disk, which may be now."""
        if self.store.batch:
            self._after_commit.append(callback)
            if if_delayed:
                self._if_delayed.append(if_delayed)
            self.settle_soon()
        else:
            callback()

    async def committed(self) -> None:
        done = asyncio.Event()
        self.after_commit(done.set)
        await done.wait()

    def settle(self) -> None:
        self._due = False
        troubled, now = bool(self.store.trouble), self._clock.now()
        if self.faults.is_wary(now) and not troubled:
            self._commit()  # Should the Tick fail again, its cause can be found in the store.
        paused = self.faults.is_paused(Tick(), now)
        if not self.store.trouble and not paused:
            before, self._clock_offset = self._clock_offset, self._clock.offset()
            jumped = abs(self._clock_offset - before) > CLOCK_JUMP_SECONDS
            self.take(self._handle(Tick(clock_jumped=jumped)))
        if not self._commit() or paused:
            self._set_alarm(now + RETRY_SECONDS)
        else:
            self._set_alarm(now if troubled else self.state.next_alarm)

    def _commit(self) -> bool:
        batch, troubled = self.store.batch, self.store.trouble
        try:
            is_stored = self.store.commit()
        except Exception as error:
            log.exception("starting again after a fault in a commit")
            calls = tuple(batch.receipts)
            self._owner.crash(Crash(faults.describe(error), "while storing", "commit", calls))
        delayed, self._if_delayed = self._if_delayed, []
        if not is_stored:
            if not troubled:
                log.error("cannot commit: %s", self.store.trouble)
            for callback in delayed:
                callback()
            return False
        held, self._held = self._held, []
        callbacks, self._after_commit = self._after_commit, []
        self._owner.carry_out(held, batch.log_events)
        for callback in callbacks:
            callback()
        if self.watchers:
            self._tell_watchers((*batch.jobs.values(), *batch.ended_jobs.values()))
        return True

    def _tell_watchers(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for key in {job.id, ANY_JOB, children_of(job.parent)}:
                for watcher in tuple(self.watchers.get(key, ())):
                    try:
                        watcher(job)
                    except Exception:  # One call's fault must not keep the news from the others.
                        log.exception("cannot tell a call of job %d", job.id)

    def _set_alarm(self, when: float) -> None:
        if when < self._alarm_time:
            self._alarm_time = when
            self._clock.set_alarm(when, self._ring)

    def _ring(self) -> None:
        self._alarm_time = inf
        self.settle()

    def _handle(self, event: Event, call: bytes = b"") -> list[Write | Act]:
        try:
            return machine.handle(self.state, event, self._clock.now())
        except Exception as error:
            if isinstance(error, Refusal) and not isinstance(event, Heard | Tick):
                raise
            crash = faults.crash_of(error, event, call, self.state.nodes.values())
            log.exception("starting again after a fault in the core, %s", crash.during)
            self._owner.crash(crash)

    def take(self, results: Iterable[Write | Act]) -> None:
        """Adds the writes to the batch, and holds the rest back until its commit."""
        batch = self.store.batch
        for effect in results:
            match effect:
                case effects.SaveJob(job):
                    batch.jobs[job.id] = job
                    batch.facts["last_job"] = self.state.last_job
                case effects.SaveAttempt(attempt):
                    batch.attempts[attempt.id.job, attempt.id.task] = attempt
                    owner = self.state.jobs.get(attempt.id.job)
                    if attempt.step and owner and owner.spec.attached_to:
                        batch.jobs[owner.id] = owner  # Its client watches for the job's own step.
                case effects.DropAttempt(which):
                    batch.attempts[which.job, which.task] = None
                case effects.SaveRecord(record):
                    self.store.add_record(record)
                case effects.SaveLogEvent(log_event):
                    self.store.add_log_event(log_event)
                case effects.RetireJob(job):
                    batch.jobs.pop(job.id, None)
                    batch.ended_jobs[job.id] = job
                case effects.SaveNode(node):
                    batch.nodes[node.name] = node
                case effects.DropNode(name):
                    batch.nodes[name] = None
                case effects.SaveDefinition(section, name, definition):
                    batch.definitions[section, name] = definition
                case _:
                    self._held.append(effect)
