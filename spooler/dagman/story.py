"""The .dagman.out file, in the words that people and their scripts look for in HTCondor's."""

import os
import time

from spooler.dialects.condor.dag.progress import Progress
from spooler.dialects.condor.dag.standing import Phase
from spooler.dialects.text import printable

_COLUMNS = {
    " Done": Phase.DONE,
    "     Pre": Phase.PRE,
    "   Queued": Phase.QUEUED,
    "    Post": Phase.POST,
    "   Ready": Phase.READY,
    "   Un-Ready": Phase.WAITING,
    "   Failed": Phase.FAILED,
    "   Futile": Phase.FUTILE,
}


class Story:
    def __init__(self, path: str, quiet: bool) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._quiet = quiet
        self._lines: list[str] = []
        self._tallied: list[int] = []

    def tell(self, text: str) -> None:
        if not self._quiet:
            self._lines.append(text)

    def warn(self, text: str) -> None:
        self._lines.append(text)

    def flush(self) -> None:
        if self._lines:
            stamp, lines, self._lines = time.strftime("%m/%d/%y %H:%M:%S"), self._lines, []
            os.write(self._descriptor, "".join(f"{stamp} {printable(t)}\n" for t in lines).encode())

    def tally(self, progress: Progress, held: int) -> None:
        counts = [progress.counts[phase] for phase in _COLUMNS.values()]
        if [*counts, held, progress.status] == self._tallied:
            return
        self._tallied = [*counts, held, progress.status]
        self.tell(f"DAG status: {progress.status:d} (DAG_STATUS_{progress.status.name})")
        self.tell(f"Of {len(progress.standings)} nodes total:")
        self.tell("".join(_COLUMNS))
        self.tell("".join("===".rjust(len(heading)) for heading in _COLUMNS))
        cells = zip(counts, _COLUMNS, strict=True)
        self.tell("".join(f" {count}".rjust(len(heading)) for count, heading in cells))
        self.tell(f"{held} job proc(s) currently held")

    def list_failures(self, progress: Progress) -> None:
        if progress.counts[Phase.FAILED]:
            self.warn("ERROR: the following job(s) failed:")
        for node, standing in zip(progress.graph.nodes, progress.standings, strict=True):
            if standing.phase is Phase.FAILED:
                self.warn("---------------------- Job ----------------------")
                self.warn(f"      Node Name: {node.name}")
                self.warn("    Node Status: STATUS_ERROR")
                retried = f" (after {standing.retry} node retries)" if standing.retry else ""
                self.warn(f"          Error: {standing.why}{retried}")
                self.warn(f"Job Submit File: {node.file}")
                self.warn(f"HTCondor Job ID: ({standing.job or -1}.0.0)")
