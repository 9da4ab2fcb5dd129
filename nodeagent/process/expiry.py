"""The scratch directories that were kept after their attempt, and when each is to be removed."""

import heapq
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from nodeagent.protocol.attempt import AttemptId, User

log = logging.getLogger(__name__)

REMOVALS_A_TICK = 4  # The tasks of a large array fall due together.
RETRY_SECONDS = 60
UNFINISHED = "new"


class Kept(msgspec.Struct, frozen=True):
    attempt: AttemptId
    path: bytes
    user: User


class Expiry:
    """Each has a file, named for the time of day at which it is due, so a reboot loses none."""

    def __init__(self, folder: Path, remove: Callable[[Kept], bool]) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._remove = remove
        names = set(os.listdir(folder)) - {UNFINISHED}
        self._due = sorted((int(name.partition(",")[0]), name) for name in names)

    def add(self, kept: Kept, seconds: float) -> None:
        due = int(time.time() + seconds) + 1
        name = f"{due},{kept.attempt},{os.urandom(4).hex()}"
        try:
            (self._folder / UNFINISHED).write_bytes(msgspec.msgpack.encode(kept))
            (self._folder / UNFINISHED).rename(self._folder / name)
        except OSError as error:
            log.warning("%r will not be removed: %s", os.fsdecode(kept.path), error)
        else:
            heapq.heappush(self._due, (due, name))

    def tick(self) -> None:
        for _ in range(REMOVALS_A_TICK):
            if not self._due or self._due[0][0] > time.time():
                return
            _, name = heapq.heappop(self._due)
            file = self._folder / name
            try:
                if not self._remove(msgspec.msgpack.decode(file.read_bytes(), type=Kept)):
                    heapq.heappush(self._due, (int(time.time()) + RETRY_SECONDS, name))
                    continue
            except (OSError, msgspec.DecodeError) as error:
                log.warning("cannot read %s, so a kept TMPDIR stays: %s", file, error)
            file.unlink(missing_ok=True)
