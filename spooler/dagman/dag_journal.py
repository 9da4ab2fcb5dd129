"""The file from which a DAG is resumed, and which `bpspool dag` shows: a JSON value a line."""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from spooler.dagman.node_state import DagStop, NodeState, Phase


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


JournalEntry = Outline | NodeState | Sending | DagStop | End
_DECODER = msgspec.json.Decoder(JournalEntry)


class DagJournal:
    """What the file has said so far."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.forget()

    def forget(self) -> None:
        self.outline: Outline | None = None
        self.node_states: dict[str, NodeState] = {}
        self.unconfirmed: dict[str, None] = {}  # Of the last Sending, in order.
        self.last_job = 0
        self.stop: DagStop | None = None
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

    def open(self, outline: Outline, afresh: bool) -> None:
        """An earlier run's journal stays until the one that takes over from it is on disk."""
        if afresh:
            self.forget()
        path = f"{self.path}.tmp" if afresh else self.path
        self._file = open(path, "ab")  # noqa: SIM115  It lasts as long as the process.
        self._file.truncate(self._length)
        self.write([outline], durable=afresh)
        if afresh:
            os.replace(path, self.path)

    def write(self, entries: Iterable[JournalEntry], durable: bool = False) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(entries))
        self._file.flush()
        if durable:
            os.fdatasync(self._file)

    def _learn(self, entry: JournalEntry) -> None:
        match entry:
            case Outline():
                self.outline = entry
            case NodeState():
                self.node_states[entry.name] = entry
                self.last_job = max(self.last_job, entry.job)
                if entry.job or entry.phase is not Phase.QUEUED:
                    self.unconfirmed.pop(entry.name, None)
            case Sending():
                self.unconfirmed = dict.fromkeys(entry.names)
            case DagStop():
                self.stop = entry
            case End():
                self.end = entry
