"""What must hold after every step, and once the faults have ceased."""

from collections import Counter, defaultdict

from msgspec.msgpack import decode

from spooler.core import tasks
from spooler.core.task_states import states
from spooler.model.attempt import Attempt, Disposition, Failure, Stage, Step
from spooler.model.job import Condition, Job, Placement
from spooler.model.task_state import TaskState
from tests.simulation.processes import GHOST_DIED
from tests.simulation.program_invariants import ProgramInvariants

ASKED_FOR_ANOTHER_RUN = (Failure.REQUEUED, Failure.PREEMPTED, Failure.HELD)


class Invariants:
    def __init__(self, world):
        self.world = world
        self.starts = defaultdict(list)  # The boot of the host, by attempt and stage.
        self.last_run = {}  # The attempt's number, by job and task.
        self.cancelled = {}  # The last attempt that may run, by job and task.
        self.checked_records = 0
        self.ended_tasks = Counter()
        self.seen_attempts = set()
        self.paused = set()
        self.programs = ProgramInvariants(world)

    def on_spawn(self, host, process):
        attempt = process.permit.id
        granted = any(share.node == host.name and share.slots for share in process.permit.shares)
        moved_here = process.step is None and not host.is_master
        if self.world.site.node_scripts.prolog and (granted or moved_here):
            assert attempt in host.prepared, f"{attempt} runs on {host.name} before its prolog"
        if process.stage == "job":
            for other in self._may_write():
                same_task = other.permit.id[:2] == attempt[:2] and other.stage == "job"
                assert not same_task or other.permit.id == attempt, f"{attempt} runs twice at once"
        if process.step is None:
            return
        boots = self.starts[attempt, process.stage.removeprefix("failed ")]
        repeatable = process.stage.endswith(("pe_stop", "epilog")) and host.boots not in boots
        assert not boots or repeatable, f"{process.stage} of {attempt} started twice"
        if boots:
            self.programs.on_repeat(process)
        boots.append(host.boots)
        if process.stage == "job":
            self._check_another_run(attempt, process.permit.rerunnable)

    def _may_write(self):
        """The processes that are neither paused, nor being killed in their pause."""
        for host in self.world.hosts.values():
            for process in host.processes:
                if process.is_paused:
                    self.paused.add(process)
                elif not process.doomed:
                    self.paused.discard(process)
                if process.runs and process not in self.paused:
                    yield process

    def after_step(self, seconds):
        self.programs.after_step(seconds)
        stored = self.world.spooler.tables["attempts"]
        for process in self._may_write():
            attempt = process.permit.id
            body = stored.get(attempt[:2])
            is_live = body and decode(body, type=Attempt).id == attempt
            assert is_live, f"{attempt} was reported as ended, and its {process.stage} runs on"

    def _check_another_run(self, attempt, rerunnable):
        before, self.last_run[attempt[:2]] = self.last_run.get(attempt[:2]), attempt.number
        if before and not rerunnable:
            (record,) = (
                record
                for record in self.world.spooler.records
                if (record.job, record.tasks.first, record.attempt) == (*attempt[:2], before)
            )
            asked = (
                record.failure in ASKED_FOR_ANOTHER_RUN
                or record.disposition is Disposition.AWAIT_REPAIR
            )
            assert asked, f"{attempt} is not rerunnable, yet follows {record.failure}"

    def after_commit(self):
        spooler = self.world.spooler
        attempts = [each for job in spooler.state.running.values() for each in job.values()]
        self._check_store(spooler, attempts)
        for record in spooler.records[self.checked_records :]:
            self.programs.on_record(record)
        self._check_no_task_is_lost(spooler)
        self._check_ledger(spooler.state, attempts)
        self._check_indexes(spooler.state, attempts)
        for attempt in attempts:
            if attempt.id not in self.seen_attempts:
                self.seen_attempts.add(attempt.id)
                self.programs.on_attempt(attempt)
                self._check_dependencies(spooler, attempt)
                asked = spooler.state.jobs[attempt.id.job].spec.placement or Placement.AUTO
                assert attempt.placement is not Placement.NODE or asked is Placement.NODE

    def _check_store(self, spooler, attempts):
        jobs, stored, _ = spooler.tables.values()
        assert {key: decode(body, type=Job) for key, body in jobs.items()} == spooler.state.jobs
        assert stored.keys() == {attempt.id[:2] for attempt in attempts}
        for attempt in attempts:
            kept = decode(stored[attempt.id[:2]], type=Attempt)
            if attempt.current.stage is Stage.CLAIM:  # A restart renews it, and so would the next.
                kept.signal_at = attempt.signal_at
            assert kept == attempt

    def _check_no_task_is_lost(self, spooler):
        state = spooler.state
        for record in spooler.records[self.checked_records :]:
            self.ended_tasks[record.job] += len(record.tasks) * (
                record.disposition is Disposition.END
            )
        self.checked_records = len(spooler.records)
        assert len(state.jobs) + len(spooler.ended_jobs) == spooler.last_job
        for job in state.jobs.values():
            running = state.running.get(job.id, {})
            assert running or job.waiting, f"job {job.id} lingers"
            assert not any(task in job.waiting for task in running)
            assert len(job.waiting) + len(running) + self.ended_tasks[job.id] == len(job.spec.tasks)
            assert len(running) <= (job.spec.max_running or len(running))
            for task in running.keys() | set(job.waiting):
                last = self.cancelled.get((job.id, task))
                assert last is None or (task in running and running[task].id.number == last)

    def _check_ledger(self, state, attempts):
        bookings, held = state.scheduler._ledger.bookings, []
        for attempt in attempts:
            if attempt.elastic:
                grants = attempt.elastic.grants.items()
                held += ((attempt, (attempt.id, number), each.grant) for number, each in grants)
                cap = state.jobs[attempt.id.job].spec.max_slots
                assert not cap or sum(each.grant.slots for _, each in grants) <= cap
            else:
                held.append((attempt, attempt.id, attempt.grant))
                assert bookings[attempt.id].lent == (attempt.id in state.lenders)
        assert bookings.keys() == {each.id for each in attempts} | {key for _, key, _ in held}
        assert state.demands.keys() == {each.id for each in attempts if each.elastic}
        assert state.scheduler._backlog.programs.keys() <= state.demands.keys()
        for name in state.nodes:
            here = [(a, key, s) for a, key, grant in held for s in grant.shares if s.node == name]
            busy = sum(len(share.slots) for _, key, share in here if not bookings[key].lent)
            assert state.scheduler.slots_used(name) == busy
            shares = [(attempt, share) for attempt, _, share in here]
            gpus = [gpu for _, share in shares for gpu in share.gpus]
            assert len(gpus) == len(set(gpus)), f"a GPU of {name} is granted twice"
            # A parent takes its slots back at once, even if its children are using them.
            slots = [n for a, share in shares if a.id not in self.world.lent for n in share.slots]
            assert len(slots) == len(set(slots)), f"a slot of {name} is granted twice"

    def _check_indexes(self, state, attempts):
        jobs = state.jobs.values()
        hosts = ((host, a.id) for a in attempts for host in (*a.grant.nodes, *_step_hosts(a)))
        assert _pairs(state.hosted) == set(hosts)
        assert _pairs(state.dependents) == {(d.job, job.id) for job in jobs for d in job.unmet}
        followed = {d.job for job in jobs for d in job.unmet if d.each_task}
        assert followed <= state.followed <= state.dependents.keys()
        assert _pairs(state.descendants) == {(a, job.id) for job in jobs for a in job.ancestors}
        assert _pairs(state.named) == {((job.owner.uid, job.spec.name), job.id) for job in jobs}
        assert +state.jobs_of == Counter(job.owner.uid for job in jobs)
        assert state.jobs_owned(lambda *_: True) == list(jobs)
        assert {job.id for job in jobs if job.stuck} <= state.stuck <= state.jobs.keys()
        assert all(map(state.attempt, state.lenders))
        on_master = Step(Stage.JOB, state.site.master)
        assert state.scripts == {attempt.id for attempt in attempts if on_master in attempt.steps}
        for job in jobs:
            entry = state.scheduler._backlog.entries.get(job.id)
            assert (entry.ready if entry else 0) == tasks.startable(state, job)
            found = states(state, job)
            assert sorted(t for each in found.values() for t in each) == list(state.unfinished(job))
            assert list(found.get(TaskState.WAITING, ())) == list(tasks.ready(state, job))

    def _check_dependencies(self, spooler, attempt):
        job, task, _ = attempt.id
        jobs = spooler.ended_jobs | spooler.state.jobs
        for wanted in jobs[job].spec.dependencies:
            other = jobs[wanted.job]
            tree = [each for each in jobs.values() if wanted.tree and other.id in each.ancestors]
            tree = [other, *(each for each in tree if each.id < job)]
            if wanted.each_task:
                records = (r for r in spooler.records if r.job == other.id and task in r.tasks)
                final = [record for record in records if record.disposition is Disposition.END]
                started, ended = True, bool(final)
                failed = not all(record.succeeded for record in final)
            else:
                started, ended = other.started, all(each.ended for each in tree)
                failed = any(each.failed for each in tree)
            met = {
                Condition.STARTED: started,
                Condition.ENDED: ended,
                Condition.SUCCEEDED: ended and not failed,
                Condition.FAILED: ended and (failed or wanted.tree),
            }
            assert met[wanted.condition], f"{attempt.id} started in spite of {wanted}"

    def at_rest(self):
        spooler = self.world.spooler
        assert not spooler.state.jobs, (
            f"these never end: {spooler.state.jobs, spooler.state.running}"
        )
        for job in spooler.ended_jobs.values():
            assert self.ended_tasks[job.id] == len(job.spec.tasks)
        for host in self.world.hosts.values():
            assert not host.processes, f"{host.name} has strays"
            assert not host.state.attempts, f"{host.name} holds {host.state.attempts}"
        self.programs.at_rest()
        for attempt, stage in list(self.starts):
            if stage == "pe_start":
                assert self.starts[attempt, "pe_stop"], f"{attempt} was never stopped"
        for record in spooler.records:
            spec = spooler.ended_jobs[record.job].spec
            if spec.rerunnable and record.ending == GHOST_DIED:
                assert record.failure, f"job {record.job} failed with its node, and was not rerun"
            if record.succeeded and not spec.lease:
                attempt = record.job, record.tasks.first, record.attempt
                assert self.starts[attempt, "job"], f"{attempt} succeeded without running"


def _step_hosts(attempt):
    return (step.host for step in attempt.steps)


def _pairs(index):
    return {(key, member) for key, members in index.items() for member in members}
