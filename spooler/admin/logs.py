"""`bpspool logs`: a task's output files, printed or followed."""

import codecs
import os
import re
import sys
import threading
from typing import Annotated

import typer

from spooler.admin.session import Json, ask, print_json
from spooler.api import Client
from spooler.model.refusal import Refusal
from spooler.model.requests import Output, OutputsQuery

LOOK_SECONDS = 0.2  # No event tells of a write that another host makes to a shared file.


def logs(
    job: Annotated[str, typer.Argument(metavar="JOB[.TASK]")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    json: Json = False,
) -> None:
    """Print a job's output, and its errors on standard error. For an array, name the task."""
    if not (named := re.fullmatch(r"(\d{1,18})(?:\.(\d{1,18}))?", job)):
        raise Refusal(f"{job!r} is not a job; write its id, such as 12 or 12.3")
    query = OutputsQuery(int(named[1]), int(named[2]) if named[2] else None)
    client, ended = Client(), threading.Event()
    if follow:
        next(info for info in client.events(query.job) if info.started or info.ended)
        threading.Thread(target=_await_end, args=(client, query.job, ended), daemon=True).start()
    outputs = ask(query, list[Output])
    tails = [_Tail(each, name, json) for each, name in zip(outputs, _STREAMS, strict=False)]
    while follow and not ended.is_set():
        for tail in tails:
            tail.print_news()
        ended.wait(LOOK_SECONDS)
    found = [tail.print_news() for tail in tails]
    if not any(found):
        path = os.fsdecode(tails[0].path)
        raise Refusal(f"job {query.job} has no output in {path}; see `bpspool why {query.job}`")


def _await_end(client: Client, job: int, ended: threading.Event) -> None:
    try:
        client.wait(job)
    finally:
        ended.set()


_STREAMS = ("stdout", "stderr")


class _Tail:
    def __init__(self, output: Output, stream: str, json: bool) -> None:
        in_folder = output.name and os.path.isdir(output.path)
        self.path = os.path.join(output.path, output.name) if in_folder else output.path
        self._stream, self._json, self._offset = stream, json, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def print_news(self) -> bool:
        """Returns whether the file exists. It is opened afresh, which makes NFS look again."""
        if not os.path.isfile(self.path):
            return False
        with open(self.path, "rb") as file:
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
