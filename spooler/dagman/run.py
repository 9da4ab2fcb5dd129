"""condor_dagman: the job that runs a DAG. It may be killed at any instant, and then recovers."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from spooler.dagman import line
from spooler.dagman.children import Children
from spooler.dagman.lock import take_lock
from spooler.dagman.node_jobs import NodeJobs
from spooler.dagman.reports import Reports
from spooler.dagman.scripts import ScriptEnded, Scripts
from spooler.dagman.story import Story
from spooler.dagman.surroundings import variables
from spooler.dialects.condor.context import Context
from spooler.dialects.condor.dag.graph import When
from spooler.dialects.condor.dag.journal import End, Journal, Outline
from spooler.dialects.condor.dag.order import Order, Plan, read_plan
from spooler.dialects.condor.dag.progress import Progress
from spooler.dialects.condor.dag.standing import Phase, Status, Stop
from spooler.model.refusal import Refusal
from spooler.model.requests import Child, Family

REMOVAL = Stop(Status.RM, 2)
HALT_SECONDS = 1
Event = Family | ScriptEnded | Stop | Exception


def run(order: Order, context: Context, dagman: str) -> int:
    job = int(os.environ["BPSPOOL_ATTEMPT"].partition(".")[0])
    events: SimpleQueue[Event] = SimpleQueue()
    signal.signal(signal.SIGUSR1, lambda *_: events.put(REMOVAL))
    story = Story(order.story_file, quiet=order.line.number("debug") == 0)
    own = f"condor_scheduniv_exec.{job}.0 (condor_DAGMAN)"
    story.warn(f"** {own} STARTING UP")
    try:
        take_lock(order.file("lock"), job)
        status = Run(
            order, read_plan(order, variables(context)), context, dagman, job, story, events
        ).finish()
        os.unlink(order.file("lock"))
    except (Refusal, OSError) as error:
        story.warn(f"ERROR: {error}")
        status = 1
    story.warn(f"**** {own} pid {os.getpid()} EXITING WITH STATUS {status}")
    story.flush()
    return status


class Run:
    def __init__(
        self,
        order: Order,
        plan: Plan,
        context: Context,
        dagman: str,
        job: int,
        story: Story,
        events: SimpleQueue[Event],
    ) -> None:
        self._order, self._settings, self._job = order, plan.settings, job
        self._story, self._events = story, events
        story.tell(f"Dag contains {len(plan.graph.nodes)} total jobs")
        if plan.rescue:
            story.tell(f"Found rescue DAG number {plan.rescue}")
        for warning in plan.warnings:
            story.warn(f"Warning: {warning}")
        self._journal = journal = self._open_journal(plan)
        self._progress = progress = Progress(
            plan.graph, plan.settings, journal.standings, journal.stop
        )
        story.tell(f"Number of pre-completed nodes: {progress.counts[Phase.DONE]}")
        jobs = NodeJobs(order, plan, context, dagman, job)
        self._children = Children(progress, jobs, journal, story)
        self._scripts = Scripts(
            progress, plan.settings, job, context.environment, story, events.put
        )
        self._reports = Reports(order, plan, progress, story, job)
        self._stop = journal.stop  # The last that has been carried out.

    def finish(self) -> int:
        """Runs the DAG to its end, and gives the exit status."""
        progress, story = self._progress, self._story
        try:
            self._start_following()
            while (status := self._advance()) is None:
                pass
        except (Refusal, OSError) as error:
            story.warn(f"ERROR: {error}")
            progress.on_stop(Stop(Status.ERROR, status := 1))
            with suppress(Refusal, OSError):  # The rescue file matters more.
                self._carry_out_stop()
        story.list_failures(progress)
        if progress.succeeded:
            story.warn("All jobs Completed!")
        else:
            self._reports.write_rescue()
        self._reports.write_last(status)
        self._journal.write([*progress.changes, End(status)])
        return status

    def _open_journal(self, plan: Plan) -> Journal:
        graph, journal = plan.graph, Journal(self._order.file("journal"))
        journal.catch_up()
        resumes = journal.outline is not None and journal.outline.job == self._job
        if resumes:
            self._story.warn("Running in RECOVERY mode... >>>>>>>>>>>>>>>>>>>>>>>>>>>>>>")
        elif journal.outline and not journal.end and not self._order.rescue_from:
            self._story.warn(f"Job {journal.outline.job} never finished; keeping what it had done")
            done = {journal.outline.names[node] for node in journal.outline.done}
            done |= {name for name, each in journal.standings.items() if each.phase is Phase.DONE}
            for number, node in enumerate(graph.nodes):
                node.done |= node.name in done and number != graph.final
        if not resumes:
            open(self._order.file("nodes.log"), "wb").close()
        journal.open(afresh=not resumes)
        links = [(link.parents, link.children) for link in graph.links]
        marked = [number for number, node in enumerate(graph.nodes) if node.done]
        journal.write([Outline(self._job, [node.name for node in graph.nodes], links, marked)])
        return journal

    def _start_following(self) -> None:
        news, known = line.follow(self._job), dict[int, Child]()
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
        halted = progress.stop is None and os.access(self._order.file("halt"), os.F_OK)
        if halted and not (children.live or scripts.busy or progress.counts[Phase.POST]):
            self._story.warn("Exiting because DAG is halted and no jobs or scripts are running")
            progress.on_stop(Stop(Status.HALTED, 1))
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
            self._story.flush()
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
            case Stop():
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
            self._story.warn("Received SIGUSR1")
            self._story.warn("Aborting DAG...")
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
            self._story.tell(text)
        self._progress.lines.clear()
