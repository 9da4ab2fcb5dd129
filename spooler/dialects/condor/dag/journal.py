"""The file from which a DAG is resumed, and which `bpspool dag` shows: a JSON value a line."""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from spooler.dialects.condor.dag.standing import Phase, Standing, Stop


class Outline(Struct, tag=True):
    """Begins each attempt of the DAG's job."""

    job: int
    names: list[str]
    links: list[tuple[list[int], list[int]]]
    done: list[int]  # Those that its files mark so.


class Sending(Struct, tag=True):
    """These nodes' jobs are about to be submitted, in this order. It is on disk before they are."""

    names: list[str]


class End(Struct, tag=True):
    exit: int


Entry = Outline | Standing | Sending | Stop | End
_DECODER = msgspec.json.Decoder(Entry)


class Journal:
    """What the file has said so far."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.forget()

    def forget(self) -> None:
        self.outline: Outline | None = None
        self.standings: dict[str, Standing] = {}
        self.unconfirmed: dict[str, None] = {}  # Of the last Sending, in order.
        self.last_job = 0
        self.stop: Stop | None = None
        self.end: End | None = None
        self._length = 0

    def catch_up(self) -> None:
        """Stops at a line that is not whole, as the last one is after a crash."""
        with suppress(FileNotFoundError, msgspec.DecodeError), open(self.path, "rb") as file:
            file.seek(self._length)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._learn(_DECODER.decode(line))
                self._length += len(line)

    def open(self, afresh: bool) -> None:
        if afresh:
            self.forget()
        self._file = open(self.path, "ab")  # noqa: SIM115  It lasts as long as the process.
        self._file.truncate(self._length)

    def write(self, entries: Iterable[Entry], durable: bool = False) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(entries))
        self._file.flush()
        if durable:
            os.fdatasync(self._file)

    def _learn(self, entry: Entry) -> None:
        match entry:
            case Outline():
                self.outline = entry
            case Standing():
                self.standings[entry.name] = entry
                self.last_job = max(self.last_job, entry.job)
                if entry.job or entry.phase is not Phase.QUEUED:
                    self.unconfirmed.pop(entry.name, None)
            case Sending():
                self.unconfirmed = dict.fromkeys(entry.names)
            case Stop():
                self.stop = entry
            case End():
                self.end = entry
