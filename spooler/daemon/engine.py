"""Feeds events to the core, commits what they change in groups, and only then acts on it."""

import asyncio
import logging
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Callable

from spooler.core import effects, machine
from spooler.core.effects import Act
from spooler.core.state import State
from spooler.model.events import Event, Tick
from spooler.model.job import Job
from spooler.model.note import Note
from spooler.model.refusal import Refusal
from spooler.store.history import StoredHistory
from spooler.store.store import Store

RETRY_SECONDS = 1
ANY_JOB = 0

log = logging.getLogger(__name__)
Watcher = Callable[[Job], None]


def children_of(job: int) -> int:
    """The key for watchers of the jobs that it submitted."""
    return -job


class Engine:
    def __init__(self, state: State, store: Store, act: Callable[[list[Act]], None]) -> None:
        self.state = state
        self.store = store
        self.history = StoredHistory(store, self.committed)
        # Told, after the commit, of each change to a job; under ANY_JOB, to any.
        self.watchers: defaultdict[int, set[Watcher]] = defaultdict(set)
        self.on_note: Callable[[int, Note], None] = lambda serial, note: None
        self._act = act
        self._held: list[Act] = []
        self._after_commit: list[Callable[[], None]] = []
        self._loop = asyncio.get_running_loop()
        self._due = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time = 0.0

    def apply(self, event: Event) -> None:
        self._handle(event)
        self.settle_soon()

    def settle_soon(self) -> None:
        """Whatever else is ready in this turn of the loop shares the commit."""
        if not self._due:
            self._due = True
            self._loop.call_soon(self.settle)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Calls back once all that has happened so far is on disk, which may be now."""
        if self.store.batch:
            self._after_commit.append(callback)
            self.settle_soon()
        else:
            callback()

    async def committed(self) -> None:
        done = asyncio.Event()
        self.after_commit(done.set)
        await done.wait()

    def settle(self) -> None:
        self._due = False
        if not self.store.trouble:
            self._handle(Tick())
        batch, troubled = self.store.batch, self.store.trouble
        if not self.store.commit():
            if not troubled:
                log.error("cannot commit: %s; waiting for room on the disk", self.store.trouble)
            self._set_alarm(time.time() + RETRY_SECONDS)
            return
        held, self._held = self._held, []
        callbacks, self._after_commit = self._after_commit, []
        self._act(held)
        for serial, note in batch.notes.items():
            self.on_note(serial, note)
        for callback in callbacks:
            callback()
        if self.watchers:
            for job in (*batch.jobs.values(), *batch.ended_jobs.values()):
                for key in {job.id, ANY_JOB, children_of(job.parent)}:
                    for watcher in tuple(self.watchers.get(key, ())):
                        watcher(job)
        self._set_alarm(time.time() if troubled else self.state.next_alarm)

    def _set_alarm(self, when: float) -> None:
        if self._alarm is None or when < self._alarm_time:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_time = when
            self._alarm = self._loop.call_later(when - time.time(), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.settle()

    def _handle(self, event: Event) -> None:
        try:
            results = machine.handle(self.state, event, time.time())
        except Refusal:
            raise
        except Exception:
            # The state may be half changed. The store is not, so a restart loses nothing.
            log.critical("stopping at a fault in the core:\n%s", traceback.format_exc())
            os._exit(os.EX_SOFTWARE)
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
                case effects.Account(record):
                    self.store.add_record(record)
                case effects.SaveNote(note):
                    self.store.add_note(note)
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
