"""The jobs of a DAG's nodes: submitting each exactly once, and learning what became of it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from nodeagent.protocol.text import printable
from spooler.dagman import client, full_disk
from spooler.dagman.dag_journal import DagJournal, Sending
from spooler.dagman.node_jobs import NodeJobs
from spooler.dagman.node_state import NOT_SUBMITTED, REMOVED, Phase
from spooler.dagman.out_file import OutFile
from spooler.dagman.progress import Progress, failure
from spooler.model.refusal import Refusal
from spooler.model.requests import Child, NewJob

BATCH = 50  # Small enough that the first jobs run while the next are prepared.
_BATCH_BYTES = 4 << 20


class Children:
    def __init__(
        self, progress: Progress, jobs: NodeJobs, journal: DagJournal, out_file: OutFile
    ) -> None:
        self._progress, self._jobs, self._journal, self._out_file = (
            progress,
            jobs,
            journal,
            out_file,
        )
        self._nodes: dict[int, int] = {}  # By job, while that is in the queue.
        self._latest: dict[int, Child] = {}
        self.idle = self.held = 0

    @property
    def live(self) -> bool:
        return bool(self._nodes)

    def recover(self, known: list[Child]) -> None:
        """A batch is accepted in order, so the children that the journal lacks are its first."""
        progress, journal = self._progress, self._journal
        strangers = sorted(child.job for child in known if child.job > journal.last_job)
        if len(strangers) > len(journal.unconfirmed):
            client.cancel([child.job for child in known if not child.ended])
            raise Refusal(
                f"{journal.path} has lost track of job {strangers[-1]}; submit again with -f"
            )
        found = dict(zip(journal.unconfirmed, strangers, strict=False))
        for node, node_state in enumerate(progress.node_states):
            if node_state.phase is not Phase.QUEUED:
                continue
            if node_state.name in found:
                progress.on_submitted(node, found[node_state.name])
            if node_state.job:
                self._watch(node, Child(node_state.job))
            else:
                progress.on_not_submitted(node)
        client.cancel([c.job for c in known if not c.ended and c.job not in self._nodes])
        for job in self._nodes.keys() - {child.job for child in known}:
            self._out_file.warn(
                f"ERROR: job {job} has left the spooler's history; it counts as removed"
            )
            known.append(Child(job, ended=True, statuses={REMOVED: 1}))

    def record(self, *also: Sending) -> None:
        progress = self._progress
        if progress.changes or also:
            self._journal.write([*progress.changes, *also], durable=bool(also))
            progress.changes.clear()

    def submit_ready(self, most_idle: int) -> bool:
        """Whether it took any node."""
        room = min(BATCH, most_idle - self.idle - self.held) if most_idle else BATCH
        taken, stop = self._progress.take_ready(room), self._progress.stop
        batch: list[tuple[int, NewJob]] = []
        size = 0
        for node in taken:
            if self._progress.stop is not stop:
                return True
            if job := self._make(node):
                batch.append((node, job))
                size += len(job.payload.request) + sum(map(len, job.payload.environment))
            if size > _BATCH_BYTES:
                self._send(batch)
                batch, size = [], 0
        if batch and self._progress.stop is stop:
            self._send(batch)
        return bool(taken)

    def on_news(self, news: Iterable[Child], on_held: Callable[[int], None]) -> None:
        stop = self._progress.stop
        for child in news:
            if (node := self._nodes.get(child.job)) is None:
                continue
            before = self._watch(node, child)
            name = self._progress.graph.nodes[node].name
            subject = f"HTCondor Node {name} ({child.job}.0.0)"
            if child.running and not before.running:
                self._out_file.info(f"Event: ULOG_EXECUTE for {subject}")
            if child.held and not before.held:
                self._out_file.warn(f"Event: ULOG_JOB_HELD for {subject}; condor_q -hold says why")
                on_held(node)
            if child.ended:
                self._on_ended(node, child, subject)
            elif child.failed and not before.failed:
                self._out_file.info(f"A proc of node {name} has failed; removing the others")
                client.cancel([child.job])
            if self._progress.stop is not stop:
                return

    def remove_all(self) -> None:
        if self._nodes:
            self._out_file.warn("Removing submitted jobs...")
        with suppress(OSError):  # A full disk may be why the DAG stops.
            self.record()
        client.cancel(list(self._nodes))
        self._nodes.clear()
        self._latest.clear()
        self.idle = self.held = 0

    def _on_ended(self, node: int, child: Child, subject: str) -> None:
        del self._nodes[child.job], self._latest[child.job]
        status = next(filter(None, child.statuses), 0)
        event = "ABORTED" if status == REMOVED else "TERMINATED"
        outcome = failure(status) if status else "completed successfully"
        proc = f"proc ({child.job}.0.0) {outcome}"
        self._out_file.info(f"Event: ULOG_JOB_{event} for {subject}")
        self._out_file.info(f"Node {self._progress.graph.nodes[node].name} job {proc}.")
        self._progress.on_job_ended(node, child.statuses, f"Job {proc}")

    def _make(self, node: int) -> NewJob | None:
        rules = self._progress.graph.nodes[node]
        self._out_file.info(f"Submitting HTCondor Node {rules.name} job(s)...")
        if rules.noop:
            self._progress.on_job_ended(node, {0: 1})
            return None
        try:
            return self._jobs.make(node, self._progress)
        except OSError as error:
            full_disk.check(error, rules.file)
            self._on_refused(node, f"{error.filename}: {error.strerror}")
        except Refusal as refusal:
            self._on_refused(node, str(refusal))
        return None

    def _send(self, batch: list[tuple[int, NewJob]]) -> None:
        progress, stop = self._progress, self._progress.stop
        while batch and progress.stop is stop:
            self.record(Sending([progress.node_states[node].name for node, _ in batch]))
            ids, why = client.submit([job for _, job in batch])
            for (node, job), number in zip(batch, ids, strict=False):
                progress.on_submitted(node, number)
                self._watch(node, Child(number, idle=len(job.spec.tasks)))
                name = progress.node_states[node].name
                self._out_file.info(f"Event: ULOG_SUBMIT for HTCondor Node {name} ({number}.0.0)")
            batch = batch[len(ids) :]
            if batch:
                self._on_refused(batch.pop(0)[0], why)

    def _on_refused(self, node: int, why: str) -> None:
        name = self._progress.graph.nodes[node].name
        self._out_file.warn(f"ERROR: submit attempt failed for node {name}: {why}")
        self._progress.on_job_ended(
            node, {NOT_SUBMITTED: 1}, printable(f"Job submit failed: {why}")
        )

    def _watch(self, node: int, child: Child) -> Child:
        """Gives what was known of it before."""
        before = self._latest.get(child.job) or Child(child.job)
        self._nodes[child.job], self._latest[child.job] = node, child
        self.idle += child.idle - before.idle
        self.held += child.held - before.held
        return before
