"""The rules by which a DAG's nodes advance. It is told what has happened, and does no I/O."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from itertools import count

from msgspec.structs import replace

from spooler.dagman.graph import Gates, Graph, When
from spooler.dagman.node_state import (
    NOT_RUN,
    NOT_SUBMITTED,
    DagStatus,
    DagStop,
    NodeState,
    Phase,
)
from spooler.dagman.settings import DagSettings

_ACTIVE = (Phase.PRE, Phase.READY, Phase.QUEUED, Phase.POST)
_Turn = tuple[int, int, int]  # Minus the priority, the order among equals, and the node.


class Progress:
    """The caller drains `changes` into the journal, and `lines` into the .dagman.out."""

    def __init__(
        self,
        graph: Graph,
        settings: DagSettings,
        recovered: Mapping[str, NodeState],
        stop: DagStop | None,
    ) -> None:
        """`recovered` and `stop` are what the journal holds of an interrupted run."""
        self.graph, self._settings = graph, settings
        self.stop = stop
        self.node_states = [
            NodeState(node.name, Phase.DONE)
            if node.done
            else recovered.get(node.name) or NodeState(node.name)
            for node in graph.nodes
        ]
        self.counts = Counter(node_state.phase for node_state in self.node_states)
        self.changes: list[NodeState | DagStop] = []
        self.lines: list[str] = []
        self.scripts_due = {When.PRE: deque[int](), When.POST: deque[int]()}
        self._gates = Gates(graph)
        self._options = count(1)
        self._ready: list[_Turn] = []
        self._parked: defaultdict[str, list[_Turn]] = defaultdict(list)  # By full category.
        self._in_category: Counter[str] = Counter()
        for node, node_state in enumerate(self.node_states):
            if node_state.phase is Phase.DONE:
                self._gates.complete(node)
            self._line_up(node)
        for node, node_state in enumerate(self.node_states):
            if node_state.phase is Phase.FAILED:
                self._mark_futile(node)
        self._pass_over_lost_scripts()
        for node in self._gates.roots() if self.stop is None else ():
            if self.node_states[node].phase is Phase.WAITING and node != graph.final:
                self._begin(node)

    @property
    def status(self) -> DagStatus:
        if self.stop:
            return self.stop.status
        return DagStatus.NODE_FAILED if self.counts[Phase.FAILED] else DagStatus.OK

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
        if self.node_states[final].phase is Phase.WAITING:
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
        node_state = self.node_states[node]
        node_state.job = job
        self.changes.append(replace(node_state))

    def on_not_submitted(self, node: int) -> None:
        """It was taken, but its job never reached the spooler."""
        self._move(node, Phase.READY)

    def on_pre_ended(self, node: int, status: int) -> None:
        rules, node_state = self.graph.nodes[node], self.node_states[node]
        node_state.pre_status = status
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
            node_state.job_status = NOT_RUN
            self._move(node, Phase.POST)
        else:
            self._conclude(node, status, f"PRE Script {failure(status)}", ran=False)

    def on_job_ended(self, node: int, statuses: Mapping[int, int], why: str = "") -> None:
        """`statuses` counts its tasks' endings, and has the first to occur first."""
        node_state = self.node_states[node]
        node_state.statuses = dict(statuses)
        node_state.job_status = status = next(filter(None, statuses), 0)
        if When.POST in self.graph.nodes[node].scripts:
            self._move(node, Phase.POST)
        else:
            self._conclude(node, status, why or f"Job {failure(status)}")

    def on_post_ended(self, node: int, status: int) -> None:
        self._conclude(node, status, f"POST Script {failure(status)}")

    def on_stop(self, stop: DagStop) -> None:
        """The caller ends all jobs and scripts."""
        self.stop = stop
        self.changes.append(stop)
        for node, node_state in enumerate(self.node_states):
            if node_state.phase in _ACTIVE and node == self.graph.final:
                node_state.why = "The DAG was removed"
                self._move(node, Phase.FAILED)
            elif node_state.phase in _ACTIVE:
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
                    self.on_job_ended(node, self.node_states[node].statuses)

    def _conclude(self, node: int, status: int, why: str, ran: bool = True) -> None:
        rules, node_state = self.graph.nodes[node], self.node_states[node]
        aborts = status == rules.abort_on
        hopeless = aborts or status == rules.unless_exit or node_state.job_status == NOT_SUBMITTED
        if status == 0 and ran:
            self._succeed(node)
        elif node_state.retry < rules.retries and not hopeless:
            self._move(node, Phase.WAITING, record=False)
            self.node_states[node] = NodeState(rules.name, retry=node_state.retry + 1)
            tries = f"retry #{node_state.retry + 1} of {rules.retries}"
            self.lines.append(f"Retrying node {rules.name} ({tries})...")
            self._begin(node)
        elif status:
            node_state.why = why
            self._move(node, Phase.FAILED)
            self._mark_futile(node)
        if aborts:
            self.lines.append(f"Aborting DAG because node {rules.name} gave the value {status}")
            given = status % 256 if rules.abort_return is None else rules.abort_return
            self.on_stop(DagStop(DagStatus.ABORT if given else DagStatus.OK, given))

    def _begin(self, node: int) -> None:
        self._move(node, Phase.PRE if When.PRE in self.graph.nodes[node].scripts else Phase.READY)

    def _succeed(self, node: int) -> None:
        self._move(node, Phase.DONE)
        for child in self._gates.complete(node):
            if self.node_states[child].phase is Phase.WAITING:
                self._begin(child)

    def _mark_futile(self, node: int) -> None:
        reached = [node]
        for parent in reached:
            for child in self._gates.give_up(parent):
                if self.node_states[child].phase is Phase.WAITING:
                    self._move(child, Phase.FUTILE)
                    reached.append(child)

    def _final_failed(self) -> bool:
        final = self.graph.final
        return final is not None and self.node_states[final].phase is Phase.FAILED

    def _move(self, node: int, phase: Phase, record: bool = True) -> None:
        node_state, category = self.node_states[node], self.graph.nodes[node].category
        if node_state.phase is Phase.QUEUED:
            self._in_category[category] -= 1
            if parked := self._parked.get(category):
                heapq.heappush(self._ready, heapq.heappop(parked))
        self.counts[node_state.phase] -= 1
        self.counts[phase] += 1
        node_state.phase = phase
        if record:
            self.changes.append(replace(node_state))
        self._line_up(node)

    def _line_up(self, node: int) -> None:
        rules, node_state = self.graph.nodes[node], self.node_states[node]
        if node_state.phase is Phase.READY:
            settings = self._settings
            first = settings.submit_depth_first or (node_state.retry and settings.retry_node_first)
            options = next(self._options)
            heapq.heappush(self._ready, (-rules.priority, -options if first else options, node))
        elif node_state.phase is Phase.QUEUED:
            self._in_category[rules.category] += 1
        elif node_state.phase in (Phase.PRE, Phase.POST):
            self.scripts_due[When(node_state.phase.upper())].append(node)


def failure(status: int) -> str:
    return f"died on signal {-status}" if -100 < status < 0 else f"failed with status {status}"
