"""Keeps the programs' peaks of memory from one agent to the next. Losing them costs no more than
one run of each program without a figure, so the file is never synced."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

import msgspec

KEEP_SECONDS = 30 * 86_400  # A peak that no run has reached for so long is forgotten.
MOST_PEAKS = 50_000
_DELAY_SECONDS = 1

_Rows = list[tuple[int, bytes, int, float]]  # The owner, the program, the peak, and its time.


class PeakFile:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "memory-peaks"
        self._rows: dict[tuple[int, bytes], tuple[int, float]] = {}
        self._timer: asyncio.TimerHandle | None = None
        with contextlib.suppress(OSError, msgspec.DecodeError):
            rows = msgspec.msgpack.decode(self._path.read_bytes(), type=_Rows)
            self._rows = {(uid, key): (peak, at) for uid, key, peak, at in rows}
        self._expire()

    def peaks(self) -> dict[tuple[int, bytes], int]:
        return {program: peak for program, (peak, _) in self._rows.items()}

    def save(self, uid: int, key: bytes, peak: int) -> None:
        now = time.time()
        known, at = self._rows.get((uid, key), (0, 0))
        if peak == known and now - at < KEEP_SECONDS / 30:
            return
        self._rows[uid, key] = peak, now
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        if not self._timer:
            return
        self._timer.cancel()
        self._timer = None
        self._expire()
        fresh = self._path.with_suffix(".new")
        rows = [(*program, *row) for program, row in self._rows.items()]
        with contextlib.suppress(OSError):
            with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(msgspec.msgpack.encode(rows))
            fresh.replace(self._path)

    def _expire(self) -> None:
        oldest = time.time() - KEEP_SECONDS
        newest_last = sorted(self._rows.items(), key=lambda item: item[1][1])[-MOST_PEAKS:]
        self._rows = {program: row for program, row in newest_last if row[1] > oldest}
