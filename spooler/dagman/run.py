"""condor_dagman: the job that runs a DAG. It may be killed at any instant, and then recovers."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from spooler.dagman import client, full_disk
from spooler.dagman.children import Children
from spooler.dagman.dag_journal import DagJournal, End, Outline
from spooler.dagman.graph import When
from spooler.dagman.inherited import variables
from spooler.dagman.lock import take_lock
from spooler.dagman.node_jobs import NodeJobs
from spooler.dagman.node_state import DagStatus, DagStop, Phase
from spooler.dagman.options import DagOptions, DagPlan, read_plan
from spooler.dagman.out_file import OutFile
from spooler.dagman.progress import Progress
from spooler.dagman.reports import Reports
from spooler.dagman.scripts import ScriptEnded, Scripts
from spooler.dialects.condor.context import Context
from spooler.model.refusal import Refusal
from spooler.model.requests import Child, Family

REMOVAL = DagStop(DagStatus.RM, 2)
HALT_SECONDS = 1
Event = Family | ScriptEnded | DagStop | Exception


def run(options: DagOptions, context: Context, dagman: str) -> int:
    job = int(os.environ["BPSPOOL_ATTEMPT"].partition(".")[0])
    try:
        return _run(options, context, dagman, job)
    except full_disk.DagDiskFull as full:
        full_disk.hold(job, dagman, full)
        return 1


def _run(options: DagOptions, context: Context, dagman: str, job: int) -> int:
    events: SimpleQueue[Event] = SimpleQueue()
    signal.signal(signal.SIGUSR1, lambda *_: events.put(REMOVAL))
    out_file = OutFile(options.out_path, quiet=options.line.number("debug") == 0)
    own = f"condor_scheduniv_exec.{job}.0 (condor_DAGMAN)"
    out_file.warn(f"** {own} STARTING UP")
    try:
        take_lock(options.file("lock"), job)
        status = DagRun(
            options, read_plan(options, variables(context)), context, dagman, job, out_file, events
        ).finish()
        os.unlink(options.file("lock"))
    except (Refusal, OSError) as error:
        if isinstance(error, OSError):
            full_disk.check(error, options.file("journal"))
        out_file.warn(f"ERROR: {error}")
        status = 1
    out_file.warn(f"**** {own} pid {os.getpid()} EXITING WITH STATUS {status}")
    out_file.flush()
    return status


class DagRun:
    def __init__(
        self,
        options: DagOptions,
        plan: DagPlan,
        context: Context,
        dagman: str,
        job: int,
        out_file: OutFile,
        events: SimpleQueue[Event],
    ) -> None:
        self._options, self._settings, self._job = options, plan.settings, job
        self._out_file, self._events = out_file, events
        out_file.info(f"Dag contains {len(plan.graph.nodes)} total jobs")
        if plan.rescue:
            out_file.info(f"Found rescue DAG number {plan.rescue}")
        for warning in plan.warnings:
            out_file.warn(f"Warning: {warning}")
        self._journal = journal = self._open_journal(plan)
        self._progress = progress = Progress(
            plan.graph, plan.settings, journal.node_states, journal.stop
        )
        out_file.info(f"Number of pre-completed nodes: {progress.counts[Phase.DONE]}")
        jobs = NodeJobs(options, plan, context, dagman, job)
        self._children = Children(progress, jobs, journal, out_file)
        self._scripts = Scripts(
            progress, plan.settings, job, context.environment, out_file, events.put
        )
        self._reports = Reports(options, plan, progress, out_file, job)
        self._stop = journal.stop  # The last that has been carried out.

    def finish(self) -> int:
        """Runs the DAG to its end, and gives the exit status."""
        progress, out_file = self._progress, self._out_file
        try:
            with full_disk.writing(self._journal.path):
                self._start_following()
                while (status := self._advance()) is None:
                    pass
        except (Refusal, OSError) as error:
            out_file.warn(f"ERROR: {error}")
            progress.on_stop(DagStop(DagStatus.ERROR, status := 1))
            with suppress(Refusal, OSError):  # The rescue file matters more.
                self._carry_out_stop()
        out_file.list_failures(progress)
        if progress.succeeded:
            out_file.warn("All jobs Completed!")
        else:
            self._reports.write_rescue()
        self._reports.write_last(status)
        self._journal.write([*progress.changes, End(status)])
        return status

    def _open_journal(self, plan: DagPlan) -> DagJournal:
        graph, journal = plan.graph, DagJournal(self._options.file("journal"))
        journal.catch_up()
        resumes = journal.outline is not None and journal.outline.job == self._job
        if resumes:
            self._out_file.warn("Running in RECOVERY mode... >>>>>>>>>>>>>>>>>>>>>>>>>>>>>>")
        elif journal.outline and not journal.end and not self._options.rescue_from:
            self._out_file.warn(
                f"Job {journal.outline.job} never finished; keeping what it had done"
            )
            done = {journal.outline.names[node] for node in journal.outline.done}
            done |= {name for name, each in journal.node_states.items() if each.phase is Phase.DONE}
            for number, node in enumerate(graph.nodes):
                node.done |= node.name in done and number != graph.final
        if not resumes:
            open(self._options.file("nodes.log"), "wb").close()
        links = [(link.parents, link.children) for link in graph.links]
        marked = [number for number, node in enumerate(graph.nodes) if node.done]
        outline = Outline(self._job, [node.name for node in graph.nodes], links, marked)
        journal.open(outline, afresh=not resumes)
        return journal

    def _start_following(self) -> None:
        news, known = client.follow(self._job), dict[int, Child]()
        for family in news:
            known |= {child.job: child for child in family.children}
            if family.whole:
                break
        children = list(known.values())
        self._children.recover(children)
        self._hear(Family(children, family.cancelled))
        threading.Thread(target=self._relay, args=(news,), daemon=True).start()

    def _relay(self, news: Iterator[Family]) -> None:
        try:
            for family in news:
                self._events.put(family)
        except (Refusal, OSError) as error:
            self._events.put(error)

    def _advance(self) -> int | None:
        """Starts what can start, and then takes in what has happened."""
        progress, children, scripts = self._progress, self._children, self._scripts
        halted = progress.stop is None and os.access(self._options.file("halt"), os.F_OK)
        if halted and not (children.live or scripts.busy or progress.counts[Phase.POST]):
            self._out_file.warn("Exiting because DAG is halted and no jobs or scripts are running")
            progress.on_stop(DagStop(DagStatus.HALTED, 1))
            halted = False
        more = not halted and children.submit_ready(self._settings.max_jobs_idle)
        self._carry_out_stop()
        active = progress.active
        status = progress.exit_status()
        if progress.changes or more:
            self._reports.note_change()
        children.record()
        scripts.start_due(halted)
        self._tell_lines()
        if status is None:
            self._reports.write_due(children.idle, children.held)
            self._out_file.flush()
            until = min(scripts.next_time, self._reports.next_time) - time.monotonic()
            self._listen(0 if more or not active else min(until, HALT_SECONDS if halted else until))
        return status

    def _listen(self, seconds: float) -> None:
        with suppress(Empty):
            self._hear(self._events.get(timeout=None if seconds > 1e9 else max(seconds, 0)))
            while True:
                self._hear(self._events.get_nowait())

    def _hear(self, event: Event) -> None:
        match event:
            case Exception():
                raise event
            case DagStop():
                self._on_removal()
            case Family():
                if event.cancelled:
                    self._on_removal()
                self._children.on_news(event.children, self._on_held)
                self._reports.note_change()
            case ScriptEnded():
                self._scripts.on_ended(event)
        self._carry_out_stop()
        self._tell_lines()

    def _on_removal(self) -> None:
        if self._progress.stop != REMOVAL:
            self._out_file.warn("Received SIGUSR1")
            self._out_file.warn("Aborting DAG...")
            self._progress.on_stop(REMOVAL)
            self._carry_out_stop()

    def _on_held(self, node: int) -> None:
        if When.HOLD in self._progress.graph.nodes[node].scripts:
            self._scripts.due[When.HOLD].append(node)

    def _carry_out_stop(self) -> None:
        if self._stop is not self._progress.stop:
            self._stop = self._progress.stop
            self._tell_lines()
            self._scripts.kill_all()
            self._children.remove_all()

    def _tell_lines(self) -> None:
        for text in self._progress.lines:
            self._out_file.info(text)
        self._progress.lines.clear()
