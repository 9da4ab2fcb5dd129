"""The real core, with a store that keeps only what was committed."""

from msgspec.msgpack import decode, encode

from spooler.core import effects, machine
from spooler.model import events
from spooler.model.attempt import Attempt, Fate
from spooler.model.job import Job
from spooler.model.node import Node
from spooler.model.snapshot import Snapshot
from spooler.model.task_set import NO_TASKS

TABLES = {"jobs": Job, "attempts": Attempt, "nodes": Node}


class Spooler:
    def __init__(self, site, now):
        self.site = site
        self.tables = {name: {} for name in TABLES}
        self.last_job = 0
        self.ended_jobs = {}
        self.records = []
        self.restart(now)

    def crash(self):
        self.state, self.uncommitted = None, []

    def restart(self, now):
        rows = {
            name: [decode(body, type=kind) for _, body in sorted(self.tables[name].items())]
            for name, kind in TABLES.items()
        }
        self.state = machine.restore(self.site, Snapshot(self.last_job, **rows), now)
        self.uncommitted = []

    def apply(self, event, now):
        self.uncommitted += machine.handle(self.state, event, now)

    def commit(self):
        """Returns the acts that were waiting for the commit."""
        batch, self.uncommitted, acts = self.uncommitted, [], []
        jobs, attempts, nodes = self.tables.values()
        for effect in batch:
            match effect:
                case effects.SaveJob(job):
                    jobs[job.id], self.last_job = encode(job), self.state.last_job
                case effects.RetireJob(job):
                    assert job.id not in self.ended_jobs, f"job {job.id} ended twice"
                    del jobs[job.id]
                    self.ended_jobs[job.id] = job
                case effects.SaveAttempt(attempt):
                    attempts[attempt.id[:2]] = encode(attempt)
                case effects.DropAttempt(which):
                    attempts.pop(which[:2], None)
                case effects.Account(record):
                    self.records.append(record)
                case effects.SaveNode(node):
                    nodes[node.name] = encode(node)
                case effects.DropNode(name):
                    del nodes[name]
                case _:
                    acts.append(effect)
        return acts

    def history(self):
        """The ended jobs and the records, with those that await the commit."""
        retired = (each.job for each in self.uncommitted if isinstance(each, effects.RetireJob))
        fresh = [each.record for each in self.uncommitted if isinstance(each, effects.Account)]
        return self.ended_jobs | {job.id: job for job in retired}, self.records + fresh

    def past(self, numbers):
        ended, records = self.history()
        jobs, found = ended | self.state.jobs, {}
        for number in numbers:
            failed = NO_TASKS
            for record in records:
                if record.job == number and record.fate is Fate.END and not record.succeeded:
                    failed |= record.tasks
            tree = (job for job in jobs.values() if number in (job.id, *job.ancestors))
            started = jobs[number].started > 0
            found[number] = events.Past(started, failed, any(job.failed for job in tree))
        return found
