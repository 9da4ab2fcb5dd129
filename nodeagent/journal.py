"""The file that gives a restarted agent its state back.

It is never synced. It has to outlive the agent but not the kernel: a reboot changes the epoch.
"""

import hashlib
import os
import secrets
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from nodeagent.core.effects import ApplySettings, Erase, Remember
from nodeagent.core.state import AgentState
from nodeagent.protocol import wire

MIN_GROWTH = 4 << 20


class JournalHeader(msgspec.Struct, frozen=True, tag="Origin", array_like=True):
    epoch: str
    boot: str
    spooler: str
    protocol: int  # upgrade.py reads it by its position.


Entry = JournalHeader | Remember | Erase | ApplySettings
_LENGTH = struct.Struct("=I")
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(Entry)


class Journal:
    def __init__(self, path: Path, spooler_key: str) -> None:
        self._path = path
        self._fd = -1
        self._room = 0
        self.boot = boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        spooler = hashlib.sha256(spooler_key.encode()).hexdigest()
        self._origin = JournalHeader(secrets.token_hex(8), boot, spooler, wire.VERSION)
        self._entries, whole = _read(path)
        old = self._entries[0] if self._entries else None
        if not isinstance(old, JournalHeader) or old.spooler != spooler:
            self._entries = []  # Another spooler's attempts have ids that this one will use.
        elif old.boot == boot and whole:
            self._origin = old
        self.is_continuous = self._origin is old

    @property
    def epoch(self) -> str:
        return self._origin.epoch

    def restore(self, state: AgentState) -> None:
        for entry in self._entries:
            match entry:
                case Remember(attempt):
                    state.attempts[attempt.permit.id] = attempt
                case Erase(attempt_id, at):
                    state.attempts.pop(attempt_id, None)
                    if self.is_continuous:
                        state.forgotten[attempt_id] = at
                case ApplySettings(settings):
                    state.settings = settings
        self._entries = []

    def write(self, entries: Iterable[Entry], state: AgentState) -> None:
        """After an OSError, the next call writes the whole state afresh."""
        data = _encode(entries)
        self._room -= len(data)
        if self._room > 0:
            room, self._room = self._room, 0
            if os.write(self._fd, data) == len(data):
                self._room = room
                return
        self._rewrite(state)

    def _rewrite(self, state: AgentState) -> None:
        data = _encode(self._snapshot(state))
        fresh = self._path.with_suffix(".new")
        fd = os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            with open(fd, "ab", closefd=False) as file:
                file.write(data)
            fresh.replace(self._path)
        except OSError:
            os.close(fd)
            fresh.unlink()
            raise
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._room = fd, max(MIN_GROWTH, 4 * len(data))

    def _snapshot(self, state: AgentState) -> Iterator[Entry]:
        yield self._origin
        yield ApplySettings(state.settings)
        yield from (Erase(attempt, at) for attempt, at in state.forgotten.items())
        yield from map(Remember, state.attempts.values())


def _encode(entries: Iterable[Entry]) -> bytes:
    return b"".join([_LENGTH.pack(len(data)) + data for data in map(_encoder.encode, entries)])


def split_entries(path: Path) -> list[memoryview]:
    """Leaves out one that was cut short, since nothing was done on it."""
    data = memoryview(path.read_bytes() if path.exists() else b"")
    entries = []
    while len(data) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        if end > len(data):
            break
        entries.append(data[_LENGTH.size : end])
        data = data[end:]
    return entries


def _read(path: Path) -> tuple[list[Entry], bool]:
    """The entries, and whether none was damaged."""
    entries = []
    for data in split_entries(path):
        try:
            entries.append(_decoder.decode(data))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return entries, False
    return entries, True
