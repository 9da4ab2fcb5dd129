"""What describes a run: its counts, DOT file and status file as it goes, and files at its end."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from spooler.dagman import client, full_disk, rescue, status_files
from spooler.dagman.graph import ReportFile
from spooler.dagman.node_state import Phase
from spooler.dagman.options import DagOptions, DagPlan
from spooler.dagman.out_file import OutFile
from spooler.dagman.progress import Progress
from spooler.model.refusal import Refusal

TALLY = ReportFile("", 1)  # The table in the .dagman.out file.
COUNTS = ReportFile("", 0.25)  # The attributes of the DAG's job.
_ATTRIBUTES = {
    Phase.DONE: "DAG_NodesDone",
    Phase.PRE: "DAG_NodesPrerun",
    Phase.QUEUED: "DAG_NodesQueued",
    Phase.POST: "DAG_NodesPostrun",
    Phase.READY: "DAG_NodesReady",
    Phase.WAITING: "DAG_NodesUnready",
    Phase.FAILED: "DAG_NodesFailed",
    Phase.FUTILE: "DAG_NodesFutile",
}
_NODES_A_SECOND = 2000  # A large DAG's files are rewritten less often.


class Reports:
    def __init__(
        self, options: DagOptions, plan: DagPlan, progress: Progress, out_file: OutFile, job: int
    ) -> None:
        self._options, self._plan, self._progress, self._out_file = (
            options,
            plan,
            progress,
            out_file,
        )
        self._job, self._started = job, time.time()
        wanted = filter(None, (TALLY, COUNTS, plan.graph.dot, plan.graph.status_file))
        self._earliest = dict.fromkeys(wanted, 0.0)
        self._stale = set(self._earliest)

    @property
    def next_time(self) -> float:
        return min((self._earliest[report] for report in self._stale), default=float("inf"))

    def note_change(self) -> None:
        self._stale.update(self._earliest)

    def write_due(self, idle: int, held: int) -> None:
        now = time.monotonic()
        for report in [each for each in self._stale if self._earliest[each] <= now]:
            self._write(report, Phase.QUEUED, idle, held)
            least = len(self._progress.node_states) / _NODES_A_SECOND if report.path else 0
            self._earliest[report] = now + max(report.seconds, least)
            self._stale.remove(report)

    def write_rescue(self) -> None:
        settings, dags = self._plan.settings, self._options.dags
        highest = min(settings.max_rescue_num, rescue.HIGHEST)
        if number := min(max(rescue.numbers(dags), default=0) + 1, highest):
            path = rescue.rescue_file(dags, number)
            self._out_file.warn(f"Writing Rescue DAG to {path}...")
            lines = rescue.rescue_lines(dags, self._progress, settings.reset_retries_upon_rescue)
            if not self._replace(path, lines):  # The journal then gets no End, and stays of use.
                raise Refusal("no rescue file was written; submit again with -dorecovery")

    def write_last(self, exit_status: int) -> None:
        for report in self._earliest:
            if report.seconds < float("inf"):
                self._write(report, Phase.FAILED if exit_status else Phase.DONE, 0, 0)
        progress, now = self._progress, time.time()
        pairs = zip(progress.graph.nodes, progress.node_states, strict=True)
        counts = Counter((node.is_dag, node_state.phase) for node, node_state in pairs)
        metrics: dict[str, object] = {
            "client": "condor_dagman",
            "type": "metrics",
            "start_time": round(self._started, 3),
            "end_time": round(now, 3),
            "duration": round(now - self._started, 3),
            "exitcode": exit_status,
            "dagman_id": str(self._job),
            "rescue_dag_number": self._plan.rescue,
        }
        for is_dag, name in enumerate(("jobs", "dag_jobs")):
            metrics[name] = sum(counts[bool(is_dag), phase] for phase in Phase)
            metrics[f"{name}_failed"] = counts[bool(is_dag), Phase.FAILED]
            metrics[f"{name}_succeeded"] = counts[bool(is_dag), Phase.DONE]
        metrics["total_jobs"] = len(progress.node_states)
        metrics["total_jobs_run"] = progress.counts[Phase.DONE] + progress.counts[Phase.FAILED]
        metrics["DagStatus"] = progress.status
        text = json.dumps(metrics, indent=4, separators=(",", ":"))
        self._replace(self._options.file("metrics"), [text])

    def _write(self, report: ReportFile, whole: Phase, idle: int, held: int) -> None:
        graph, node_states = self._plan.graph, self._progress.node_states
        if report is TALLY:
            self._out_file.tally(self._progress, held)
        elif report is COUNTS:
            counts = {name: self._progress.counts[phase] for phase, name in _ATTRIBUTES.items()}
            counts |= {"DAG_Status": int(self._progress.status), "DAG_NodesTotal": len(node_states)}
            with suppress(Refusal):
                client.publish(self._job, counts | {"DAG_JobsIdle": idle, "DAG_JobsHeld": held})
        elif report is graph.dot:
            links = ((link.parents, link.children) for link in graph.links)
            self._replace(report.path, status_files.dot_lines(node_states, links))
        else:
            lines = status_files.status_lines(self._options.dags, node_states, whole, idle, held)
            self._replace(report.path, lines)

    def _replace(self, path: str, lines: Iterable[str]) -> bool:
        """Whether it could. A reader finds the old file or the new, and never half of one."""
        try:
            with open(f"{path}.tmp", "w", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(f"{text}\n" for text in lines)
            os.replace(f"{path}.tmp", path)
        except OSError as error:
            with suppress(OSError):
                os.unlink(f"{path}.tmp")
            full_disk.check(error, path)
            self._out_file.warn(f"ERROR: cannot write {path}: {error.strerror}")
            return False
        return True
