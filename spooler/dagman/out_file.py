"""The .dagman.out file, in the words that people and their scripts look for in HTCondor's."""

import time

from nodeagent.protocol.text import printable
from spooler.dagman import full_disk
from spooler.dagman.node_state import Phase
from spooler.dagman.progress import Progress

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


class OutFile:
    def __init__(self, path: str, quiet: bool) -> None:
        with full_disk.writing(path):
            self._file = open(path, "ab")  # noqa: SIM115  It lasts as long as the process.
        self._quiet = quiet
        self._lines: list[str] = []
        self._tallied: list[int] = []

    def info(self, text: str) -> None:
        if not self._quiet:
            self._lines.append(text)

    def warn(self, text: str) -> None:
        self._lines.append(text)

    def flush(self) -> None:
        if self._lines:
            stamp, lines, self._lines = time.strftime("%m/%d/%y %H:%M:%S"), self._lines, []
            with full_disk.writing(self._file.name):
                self._file.write("".join(f"{stamp} {printable(t)}\n" for t in lines).encode())
                self._file.flush()

    def tally(self, progress: Progress, held: int) -> None:
        counts = [progress.counts[phase] for phase in _COLUMNS.values()]
        if [*counts, held, progress.status] == self._tallied:
            return
        self._tallied = [*counts, held, progress.status]
        self.info(f"DAG status: {progress.status:d} (DAG_STATUS_{progress.status.name})")
        self.info(f"Of {len(progress.node_states)} nodes total:")
        self.info("".join(_COLUMNS))
        self.info("".join("===".rjust(len(heading)) for heading in _COLUMNS))
        cells = zip(counts, _COLUMNS, strict=True)
        self.info("".join(f" {count}".rjust(len(heading)) for count, heading in cells))
        self.info(f"{held} job proc(s) currently held")

    def list_failures(self, progress: Progress) -> None:
        if progress.counts[Phase.FAILED]:
            self.warn("ERROR: the following job(s) failed:")
        for node, node_state in zip(progress.graph.nodes, progress.node_states, strict=True):
            if node_state.phase is Phase.FAILED:
                self.warn("---------------------- Job ----------------------")
                self.warn(f"      Node Name: {node.name}")
                self.warn("    Node Status: STATUS_ERROR")
                retried = f" (after {node_state.retry} node retries)" if node_state.retry else ""
                self.warn(f"          Error: {node_state.why}{retried}")
                self.warn(f"Job Submit File: {node.file}")
                self.warn(f"HTCondor Job ID: ({node_state.job or -1}.0.0)")
