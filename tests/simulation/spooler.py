"""The real engine and core, with the real store in memory and a clock that the test moves."""

import sqlite3
from math import inf
from pathlib import Path

from spooler.core import machine
from spooler.daemon import admission
from spooler.daemon.engine import Engine
from spooler.daemon.faults import Faults
from spooler.dialects.registry import CONVENTIONS
from spooler.model.job import Condition, Dependency, JobSpec
from spooler.store import schema
from spooler.store.store import Store


class Killed(BaseException):
    """The spooler dies between a Tick and its commit."""


class MemoryStore(Store):
    """It tells `committed` of each batch. It needs no reserve and no watermark."""

    def __init__(self, database, committed):
        self.database, self._committed, self.dies = database, committed, False
        super().__init__(Path("memory"))

    def _open(self):
        self._read_counters()

    def _mark(self, highest, sync=False):
        pass

    def commit(self):
        if self.dies:
            raise Killed
        batch = self.batch
        assert super().commit(), self.trouble
        if batch:
            self._committed(batch)
        return True


class Clock:
    def __init__(self, time):
        self.time, self.soon, self.alarm = time, [], (inf, None)

    def now(self):
        return self.time

    def offset(self):
        return 0

    def call_soon(self, callback):
        self.soon.append(callback)

    def set_alarm(self, when, callback):
        self.alarm = when, callback

    def is_due(self):
        return self.soon or self.alarm[0] <= self.time

    def run_what_is_due(self):
        due, self.soon = self.soon, []
        if self.alarm[0] <= self.time:
            due, self.alarm = [*due, self.alarm[1]], (inf, None)
        for callback in due:
            callback()


class Spooler:
    """`tables`, `last_job`, `ended_jobs` and `records` show what has been committed."""

    def __init__(self, site, now):
        self.site = site
        self._database = sqlite3.connect(":memory:", isolation_level=None)
        self._database.executescript("".join(schema.MIGRATIONS))
        self.tables = {"jobs": {}, "attempts": {}, "nodes": {}}
        self.last_job, self.ended_jobs, self.records = 0, {}, []
        self.restart(now)

    def kill(self):
        self.state = self.engine = None

    def restart(self, now):
        store, self._clock, self._acts = MemoryStore(self._database, self._note), Clock(now), []
        self.state = machine.restore(self.site, store.load(), now, CONVENTIONS)
        self.engine = Engine(self.state, store, Faults([], now), self, self._clock)
        self.engine.settle_soon()

    def apply(self, event, now):
        self._clock.time = now
        self.engine.apply(event)

    def is_due(self, now):
        self._clock.time = now
        return self._clock.is_due()

    def settle(self, now, dies=False):
        """Returns the acts that were waiting for the commit, or raises Killed."""
        self._clock.time, self.engine.store.dies = now, dies
        self._clock.run_what_is_due()
        acts, self._acts = self._acts, []
        return acts

    def carry_out(self, acts, notes):
        self._acts += acts

    def crash(self, crash):
        raise AssertionError(f"a fault in the core {crash.during}: {crash.error}")

    def history(self):
        """The ended jobs and the records, with those that await the commit."""
        batch = self.engine.store.batch
        return self.ended_jobs | batch.ended_jobs, [*self.records, *batch.records.values()]

    def dependency_histories(self, numbers):
        wanted = tuple(Dependency(number, Condition.SUCCEEDED, tree=True) for number in numbers)
        return admission.dependency_histories(
            self.state, self.engine.history, JobSpec("", "", dependencies=wanted)
        )

    def _note(self, batch):
        assert not batch.ended_jobs.keys() & self.ended_jobs.keys(), "a job ended twice"
        self.ended_jobs |= batch.ended_jobs
        self.records += batch.records.values()
        self.last_job = batch.facts.get("last_job", self.last_job)
        rows = self._database.execute
        attempts = rows("SELECT job, task, body FROM attempts")
        self.tables = {
            "jobs": dict(rows("SELECT id, body FROM jobs")),
            "attempts": {(job, task): body for job, task, body in attempts},
            "nodes": dict(rows("SELECT name, body FROM nodes")),
        }
