"""The rules by which a DAG's nodes advance. It is told what has happened, and does no I/O."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import count

from msgspec.structs import replace

from spooler.dialects.condor.dag.graph import Gates, Graph, When
from spooler.dialects.condor.dag.settings import Settings
from spooler.dialects.condor.dag.standing import (
    NOT_RUN,
    NOT_SUBMITTED,
    Phase,
    Standing,
    Status,
    Stop,
)

_ACTIVE = (Phase.PRE, Phase.READY, Phase.QUEUED, Phase.POST)
_Turn = tuple[int, int, int]  # Minus the priority, the order among equals, and the node.


class Progress:
    """The caller drains `changes` into the journal, and `lines` into the story."""

    def __init__(
        self, graph: Graph, settings: Settings, past: Mapping[str, Standing], stop: Stop | None
    ) -> None:
        """`past` and `stop` are what the journal holds of an interrupted run."""
        self.graph, self._settings = graph, settings
        self.stop = stop
        self.standings = [
            Standing(node.name, Phase.DONE)
            if node.done
            else past.get(node.name) or Standing(node.name)
            for node in graph.nodes
        ]
        self.counts = Counter(standing.phase for standing in self.standings)
        self.changes: list[Standing | Stop] = []
        self.lines: list[str] = []
        self.scripts_due = {When.PRE: deque[int](), When.POST: deque[int]()}
        self._gates = Gates(graph)
        self._order = count(1)
        self._ready: list[_Turn] = []
        self._parked: defaultdict[str, list[_Turn]] = defaultdict(list)  # By full category.
        self._in_category: Counter[str] = Counter()
        for node, standing in enumerate(self.standings):
            if standing.phase is Phase.DONE:
                self._gates.complete(node)
            self._line_up(node)
        for node, standing in enumerate(self.standings):
            if standing.phase is Phase.FAILED:
                self._doom_descendants(node)
        self._pass_over_lost_scripts()
        for node in self._gates.roots() if self.stop is None else ():
            if self.standings[node].phase is Phase.WAITING and node != graph.final:
                self._begin(node)

    @property
    def status(self) -> Status:
        if self.stop:
            return self.stop.status
        return Status.NODE_FAILED if self.counts[Phase.FAILED] else Status.OK

    @property
    def succeeded(self) -> bool:
        """Whether nothing is left for a rescue file to put right."""
        return not self.stop.exit and not self._final_failed() if self.stop else not self.status

    @property
    def active(self) -> bool:
        return any(self.counts[phase] for phase in _ACTIVE)

    def exit_status(self) -> int | None:
        """None while there is more to do. When all else is over, this starts the FINAL node."""
        if self.active:
            return None
        final = self.graph.final
        if final is None:
            return self.stop.exit if self.stop else int(not self.succeeded)
        if self.standings[final].phase is Phase.WAITING:
            self.lines.append("Starting final node...")
            self._begin(final)
            return None
        return int(self._final_failed())

    def take_ready(self, most: int) -> list[int]:
        """The next nodes to submit, within the throttles. They now count as queued."""
        if limit := self._settings.max_jobs_submitted:
            most = min(most, limit - self.counts[Phase.QUEUED])
        taken: list[int] = []
        while self._ready and len(taken) < most:
            *_, node = turn = heapq.heappop(self._ready)
            category = self.graph.nodes[node].category
            if 0 < self.graph.limits.get(category, 0) <= self._in_category[category]:
                heapq.heappush(self._parked[category], turn)
            else:
                self._move(node, Phase.QUEUED)
                taken.append(node)
        return taken

    def on_submitted(self, node: int, job: int) -> None:
        standing = self.standings[node]
        standing.job = job
        self.changes.append(replace(standing))

    def on_not_submitted(self, node: int) -> None:
        """It was taken, but its job never reached the spooler."""
        self._move(node, Phase.READY)

    def on_pre_ended(self, node: int, status: int) -> None:
        rules, standing = self.graph.nodes[node], self.standings[node]
        standing.pre_status = status
        if status == rules.pre_skip:
            self.lines.append(
                f"PRE_SKIP return value {status} indicates we are done with this node."
            )
            self._succeed(node)
        elif status == 0 and rules.abort_on != 0:
            self._move(node, Phase.READY)
        elif (
            self._settings.always_run_post
            and When.POST in rules.scripts
            and status != rules.abort_on
        ):
            standing.job_status = NOT_RUN
            self._move(node, Phase.POST)
        else:
            self._conclude(node, status, f"PRE Script {failure(status)}", ran=False)

    def on_job_ended(self, node: int, statuses: Mapping[int, int], why: str = "") -> None:
        """`statuses` counts its tasks' endings, and has the first to occur first."""
        standing = self.standings[node]
        standing.statuses = dict(statuses)
        standing.job_status = status = next(filter(None, statuses), 0)
        if When.POST in self.graph.nodes[node].scripts:
            self._move(node, Phase.POST)
        else:
            self._conclude(node, status, why or f"Job {failure(status)}")

    def on_post_ended(self, node: int, status: int) -> None:
        self._conclude(node, status, f"POST Script {failure(status)}")

    def on_stop(self, stop: Stop) -> None:
        """The caller ends all jobs and scripts."""
        self.stop = stop
        self.changes.append(stop)
        for node, standing in enumerate(self.standings):
            if standing.phase in _ACTIVE and node == self.graph.final:
                standing.why = "The DAG was removed"
                self._move(node, Phase.FAILED)
            elif standing.phase in _ACTIVE:
                self._move(node, Phase.WAITING)
        self._ready.clear()
        self._parked.clear()
        for due in self.scripts_due.values():
            due.clear()

    def _pass_over_lost_scripts(self) -> None:
        """The DAG file may have been edited while its job was held."""
        for when, due in self.scripts_due.items():
            for node in [each for each in due if when not in self.graph.nodes[each].scripts]:
                if node not in due:  # One before it has aborted the DAG.
                    return
                due.remove(node)
                if when is When.PRE:
                    self._move(node, Phase.READY)
                else:
                    self.on_job_ended(node, self.standings[node].statuses)

    def _conclude(self, node: int, status: int, why: str, ran: bool = True) -> None:
        rules, standing = self.graph.nodes[node], self.standings[node]
        aborts = status == rules.abort_on
        hopeless = aborts or status == rules.unless_exit or standing.job_status == NOT_SUBMITTED
        if status == 0 and ran:
            self._succeed(node)
        elif standing.retry < rules.retries and not hopeless:
            self._move(node, Phase.WAITING, record=False)
            self.standings[node] = Standing(rules.name, retry=standing.retry + 1)
            tries = f"retry #{standing.retry + 1} of {rules.retries}"
            self.lines.append(f"Retrying node {rules.name} ({tries})...")
            self._begin(node)
        elif status:
            standing.why = why
            self._move(node, Phase.FAILED)
            self._doom_descendants(node)
        if aborts:
            self.lines.append(f"Aborting DAG because node {rules.name} gave the value {status}")
            given = status % 256 if rules.abort_return is None else rules.abort_return
            self.on_stop(Stop(Status.ABORT if given else Status.OK, given))

    def _begin(self, node: int) -> None:
        self._move(node, Phase.PRE if When.PRE in self.graph.nodes[node].scripts else Phase.READY)

    def _succeed(self, node: int) -> None:
        self._move(node, Phase.DONE)
        for child in self._gates.complete(node):
            if self.standings[child].phase is Phase.WAITING:
                self._begin(child)

    def _doom_descendants(self, node: int) -> None:
        doomed = [node]
        for parent in doomed:
            for child in self._gates.give_up(parent):
                if self.standings[child].phase is Phase.WAITING:
                    self._move(child, Phase.FUTILE)
                    doomed.append(child)

    def _final_failed(self) -> bool:
        final = self.graph.final
        return final is not None and self.standings[final].phase is Phase.FAILED

    def _move(self, node: int, phase: Phase, record: bool = True) -> None:
        standing, category = self.standings[node], self.graph.nodes[node].category
        if standing.phase is Phase.QUEUED:
            self._in_category[category] -= 1
            if parked := self._parked.get(category):
                heapq.heappush(self._ready, heapq.heappop(parked))
        self.counts[standing.phase] -= 1
        self.counts[phase] += 1
        standing.phase = phase
        if record:
            self.changes.append(replace(standing))
        self._line_up(node)

    def _line_up(self, node: int) -> None:
        rules, standing = self.graph.nodes[node], self.standings[node]
        if standing.phase is Phase.READY:
            settings = self._settings
            first = settings.submit_depth_first or (standing.retry and settings.retry_node_first)
            order = next(self._order)
            heapq.heappush(self._ready, (-rules.priority, -order if first else order, node))
        elif standing.phase is Phase.QUEUED:
            self._in_category[rules.category] += 1
        elif standing.phase in (Phase.PRE, Phase.POST):
            self.scripts_due[When(standing.phase.upper())].append(node)


def failure(status: int) -> str:
    return f"died on signal {-status}" if -100 < status < 0 else f"failed with status {status}"
