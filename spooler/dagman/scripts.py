"""Runs PRE, POST and HOLD scripts as subprocesses, so many of a kind at a time."""

import heapq
import os
import signal
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from spooler.dagman import full_disk
from spooler.dagman.graph import Script, When
from spooler.dagman.node_state import REMOVED, Phase
from spooler.dagman.out_file import OutFile
from spooler.dagman.progress import Progress, failure
from spooler.dagman.settings import DagSettings

CANNOT_START = 127
# A hold or a removal signals the whole job. A script that hears first has not failed.
_TO_THE_JOB = (signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL)
SIGNAL_SECONDS = 0.5


class ScriptEnded(NamedTuple):
    when: When
    node: int
    process: "subprocess.Popen[bytes] | None"  # None if it could not be started.


class Scripts:
    def __init__(
        self,
        progress: Progress,
        settings: DagSettings,
        job: int,
        environment: Mapping[bytes, bytes],
        out_file: OutFile,
        info: Callable[[ScriptEnded], None],
    ) -> None:
        self._progress, self._job, self._out_file, self._tell = progress, job, out_file, info
        # What a script submits is its own affair: the DAG's only children are its nodes.
        self._environment = {k: v for k, v in environment.items() if k != b"BPSPOOL_ATTEMPT"}
        self._limits = {
            When.PRE: settings.max_pre_scripts,
            When.POST: settings.max_post_scripts,
            When.HOLD: settings.max_hold_scripts,
        }
        self.due = {**progress.scripts_due, When.HOLD: deque[int]()}
        self._running: dict[When, set[ScriptEnded]] = {when: set() for when in When}
        self._deferred: list[tuple[float, When, int]] = []

    @property
    def busy(self) -> bool:
        return any(self._running.values())

    @property
    def next_time(self) -> float:
        return self._deferred[0][0] if self._deferred else float("inf")

    def start_due(self, halted: bool) -> None:
        while self.next_time <= time.monotonic():
            _, when, node = heapq.heappop(self._deferred)
            self.due[when].append(node)
        for when, waiting in self.due.items():
            if halted and when is When.PRE:
                continue
            while waiting and not 0 < self._limits[when] <= len(self._running[when]):
                self._start(when, waiting.popleft())

    def on_ended(self, ended: ScriptEnded) -> None:
        when, number, process = ended
        if ended not in self._running[when]:
            return
        self._running[when].remove(ended)
        node, status = (
            self._progress.graph.nodes[number],
            process.returncode if process else CANNOT_START,
        )
        script = node.scripts[when]
        if status == script.defer_status:
            self._out_file.info(
                f"Deferring {when} script of node {node.name} for {script.defer_seconds} s"
            )
            heapq.heappush(self._deferred, (time.monotonic() + script.defer_seconds, when, number))
            return
        outcome = failure(status) if status else "completed successfully."
        self._out_file.info(f"{when} Script of node {node.name} {outcome}")
        if when is When.PRE:
            self._progress.on_pre_ended(number, status)
        elif when is When.POST:
            self._progress.on_post_ended(number, status)

    def kill_all(self) -> None:
        self._deferred.clear()
        self.due[When.HOLD].clear()
        for running in self._running.values():
            for *_, process in running:
                if process and process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            running.clear()

    def _start(self, when: When, number: int) -> None:
        node = self._progress.graph.nodes[number]
        script, macros = node.scripts[when], self._macros(when, number)
        program, *words = script.words
        argv = [os.path.join(".", program), *(str(macros.get(w.upper(), w)) for w in words)]
        self._out_file.info(f"Running {when} script of Node {node.name}...")
        try:
            process = self._spawn(script, argv, node.directory or ".")
        except OSError as error:
            full_disk.check(error, program)
            cause = f"{error.filename or program}: {error.strerror}"
            cure = "check its path, its #! line and that it is executable"
            self._out_file.warn(f"ERROR: {when} script of node {node.name}: {cause}; {cure}")
            process = None
        ended = ScriptEnded(when, number, process)
        self._running[when].add(ended)
        threading.Thread(target=self._await, args=(ended,), daemon=True).start()

    def _spawn(self, script: Script, argv: list[str], folder: str) -> "subprocess.Popen[bytes]":
        with ExitStack() as files:
            kept = null = subprocess.DEVNULL
            if script.debug_file:
                kept = files.enter_context(
                    open(os.path.join(folder, script.debug_file), "ab")
                ).fileno()
            return subprocess.Popen(
                argv,
                cwd=folder,
                env=self._environment,
                stdin=null,
                stdout=null if script.debug_streams == "STDERR" else kept,
                stderr=null if script.debug_streams == "STDOUT" else kept,
                process_group=0,
            )

    def _await(self, ended: ScriptEnded) -> None:
        status = ended.process.wait() if ended.process else CANNOT_START
        if -status in _TO_THE_JOB or status - 128 in _TO_THE_JOB:
            time.sleep(SIGNAL_SECONDS)
        self._tell(ended)

    def _macros(self, when: When, number: int) -> dict[str, object]:
        progress = self._progress
        node, node_state = progress.graph.nodes[number], progress.node_states[number]
        macros: dict[str, object] = {
            "$JOB": node.name,
            "$NODE": node.name,
            "$RETRY": node_state.retry,
            "$MAX_RETRIES": node.retries,
            "$DAGID": self._job,
            "$DAG_STATUS": int(progress.status),
            "$NODE_COUNT": len(progress.node_states),
            **{
                f"${phase.name}_COUNT": progress.counts[phase]
                for phase in (Phase.QUEUED, Phase.DONE, Phase.FAILED, Phase.FUTILE)
            },
        }
        if when is When.PRE:
            return macros
        tasks = Counter(node_state.statuses)
        codes = sorted((status, count) for status, count in tasks.items() if status >= 0)
        cluster = node_state.job or (0 if node.noop else -1)
        return macros | {
            "$JOBID": f"{cluster}.{max(tasks.total() - 1, 0) if cluster >= 0 else -1}",
            "$CLUSTERID": cluster,
            "$JOB_COUNT": tasks.total(),
            "$RETURN": node_state.job_status,
            "$PRE_SCRIPT_RETURN": node_state.pre_status,
            "$SUCCESS": node_state.job_status == 0,
            "$JOB_ABORT_COUNT": tasks[REMOVED],
            "$EXIT_CODES": ",".join(str(status) for status, _ in codes),
            "$EXIT_CODE_COUNTS": ",".join(f"{status}:{count}" for status, count in codes),
        }
