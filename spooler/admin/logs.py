"""`bpspool logs`: a task's output files, printed or followed."""

import codecs
import os
import re
import sys
import threading
from typing import Annotated

import typer
from msgspec.structs import replace

from spooler.admin.session import SERVER, Json, ask, or_last, print_json
from spooler.api import Client
from spooler.evidence import output_path
from spooler.model.refusal import Refusal
from spooler.model.requests import Output, OutputsQuery

LOOK_SECONDS = 0.2  # No event tells of a write that another host makes to a shared file.
_TASK = re.compile(
    rf"(\d{{1,18}})(?:\.(\d{{1,18}})|\[(\d{{0,18}})\]|\.\d+-\d+:\d+)?{SERVER}", re.ASCII
)


def logs(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB[.TASK]]", help="By default, your last job.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    json: Json = False,
) -> None:
    """Print a job's output.

    The job's errors go to standard error. For an array, name the task, as in 12.3. A `bpspool run`
    has its output saved only with --detach.
    """
    job = str(or_last(None)) if job is None else job
    if not (named := _TASK.fullmatch(job)):
        raise Refusal(f"{job!r} is not a job; write its id, such as 12 or 12.3")
    task = named[2] or named[3]
    query = OutputsQuery(int(named[1]), int(task) if task else None, "started" if follow else "")
    if not task and Client().job(query.job).tasks > 1:
        print(
            f"hint: this is the array's first task; for another, write {query.job}.TASK",
            file=sys.stderr,
        )
    outputs, ended = ask(query, list[Output]), threading.Event()
    if follow:
        threading.Thread(target=_await_end, args=(query, ended), daemon=True).start()
    tails = [_Tail(each, name, json) for each, name in zip(outputs, _STREAMS, strict=False)]
    while follow and not ended.is_set():
        for tail in tails:
            tail.print_news()
        ended.wait(LOOK_SECONDS)
    found = [tail.print_news() for tail in tails]
    if not any(found):
        path = os.fsdecode(tails[0].path)
        raise Refusal(f"job {query.job} has no output in {path}; see `bpspool why {query.job}`")


def _await_end(query: OutputsQuery, ended: threading.Event) -> None:
    try:
        ask(replace(query, once="ended"), list[Output])
    finally:
        ended.set()


_STREAMS = ("stdout", "stderr")


class _Tail:
    def __init__(self, output: Output, stream: str, json: bool) -> None:
        self.path = output_path(output)
        self._stream, self._json, self._offset = stream, json, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def print_news(self) -> bool:
        """Returns whether the file exists. It is opened afresh, which makes NFS look again."""
        if not os.path.isfile(self.path):
            return False
        with open(self.path, "rb") as file:
            if os.fstat(file.fileno()).st_size < self._offset:  # The job has emptied it.
                self._offset = 0
            file.seek(self._offset)
            while data := file.read(1 << 20):
                self._offset += len(data)
                self._print(data)
        return True

    def _print(self, data: bytes) -> None:
        if self._json:
            path, text = self.path.decode(errors="replace"), self._decoder.decode(data)
            print_json({"stream": self._stream, "path": path, "text": text})
        else:
            getattr(sys, self._stream).buffer.write(data)
            getattr(sys, self._stream).flush()
