"""The progress line and the closing words of a long `bpspool run` on a terminal."""

import os
import select
import signal
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

from spooler.admin.run_summary import Counts, Pool, count, cures, pools_among
from spooler.admin.session import ask
from spooler.admin.status_line import StatusLine
from spooler.admin.trace_table import duration
from spooler.api import Client, Error, JobState
from spooler.evidence import trace_at
from spooler.model.refusal import Refusal
from spooler.model.requests import Processes, ProcessQuery, TracePlace, TraceQuery

TERMINAL_LOOK_SECONDS = 0.1
COUNT_SECONDS = 0.5
REST_FACTOR = 20  # After a count, it rests so many times as long as that took.


class Progress:
    def __init__(self, job: int, most_slots: int, began: float) -> None:
        self._job, self._most_slots = job, most_slots
        self._began = began
        self._text = ""
        self._pools = Counter[Pool]()
        self._line = StatusLine(2)
        self._stopping = False

    def show_until_readable(self, link: socket.socket) -> None:
        for target in (self._keep_counting, self._keep_sampling):
            threading.Thread(target=target, daemon=True).start()
        signal.signal(signal.SIGTSTP, lambda *_: setattr(self, "_stopping", True))
        try:
            while not select.select([link], [], [], TERMINAL_LOOK_SECONDS)[0]:
                if self._stopping:  # The job has been stopped, and the shell has the terminal.
                    self._stopping = False
                    self._line.hide()
                elif self._text and os.environ.get("TERM") != "dumb":
                    self._line.show(self._text)
        finally:
            self._line.hide()

    def close(self) -> None:
        job = Client().job(self._job)
        trace = trace_at(ask(TraceQuery(job.id), TracePlace), job.id)
        seconds, counts = time.monotonic() - self._began, count(trace.programs)
        ran = counts.done + counts.failed
        tally = f"{ran} heavy program{'s' * (ran != 1)}"
        tally += f", {counts.failed} failed" if counts.failed else ""
        how = f"{job.state} after {duration(seconds)}" if job.ended else "goes on"
        verb = "why" if job.state is JobState.FAILED else "trace"
        lines = [f"bpspool: job {job.id} {how} ({tally}); see `bpspool {verb} {job.id}`"]
        found = cures(trace, seconds, Client().nodes(), self._pools, self._most_slots)
        print(*lines, *(f"hint: {cure}" for cure in found), sep="\n", file=sys.stderr, flush=True)

    def _keep_counting(self) -> None:
        while True:
            before = time.thread_time()
            with suppress(Error, OSError):
                self._text = self._describe(count(Client().programs(self._job)))
            time.sleep(max(COUNT_SECONDS, REST_FACTOR * (time.thread_time() - before)))

    def _describe(self, counts: Counts) -> str:
        if not any(counts) and (state := Client().job(self._job).state) is not JobState.RUNNING:
            return f"job {self._job}: {state}"
        tally = ", ".join(f"{number} {state}" for state, number in counts._asdict().items())
        return f"job {self._job}: {tally}"

    def _keep_sampling(self) -> None:
        """A fork is in no trace. Each look asks the job's nodes, so they grow rarer."""
        while True:
            with suppress(Refusal, OSError):
                self._pools |= pools_among(ask(ProcessQuery(None), Processes).by_node, self._job)
            time.sleep((time.monotonic() - self._began) / 2)
