"""Starts a log writer, as the user, for each batch of entries that the spooler has for their logs.

A log writer stops at an entry that it cannot write. That entry, and all later ones for the same
log, go to the log's backlog, which is tried until it is empty. The user's other logs do not wait.
"""

import asyncio
import logging
import os
import shutil
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from hashlib import blake2b
from pathlib import Path

from msgspec import msgpack

from nodeagent.directory import Directory
from nodeagent.process import record
from nodeagent.process.launcher import Launcher, encode_order
from nodeagent.protocol.messages import Append, Appended, LogEntry
from nodeagent.protocol.system_calls import memfd_create, pidfd_open

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.2, 30

# native/log_writer/main.c has the same four.
BOOKMARK_DESCRIPTOR = 4
LOG_REFUSED = 3
_BOOKMARK = struct.Struct("=3Q")  # An entry's mark, and where in its log it would start.
_NOWHERE = 2**62


class LogBacklog:
    """The entries that one log would not take.

    They wait in a folder with a file for each batch, and a bookmark of their own.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.bookmark = folder / "bookmark"

    @classmethod
    def of(cls, users_folder: Path, log: bytes) -> "LogBacklog":
        return cls(users_folder / blake2b(log, digest_size=16).hexdigest())

    def add(self, batch: Append) -> None:
        """Batches may overlap, since the bookmark keeps an entry from being written twice."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        numbers = (*batch.entries[0].mark, *batch.entries[-1].mark)
        with open(self.folder / "new", "wb") as file:
            file.write(msgpack.encode(batch))
            file.flush()
            os.fsync(file)
        os.replace(file.name, self.folder / f"{'-'.join(f'{n:020}' for n in numbers)}.batch")

    def batches(self) -> Iterator[tuple[Path, Append]]:
        for file in sorted(self.folder.glob("*.batch")):
            yield file, msgpack.decode(file.read_bytes(), type=Append)


class LogWriters:
    """The spooler repeats a batch until it hears that it is written, or safe in a backlog."""

    def __init__(
        self, directory: Directory, launcher: Launcher, report: Callable[[Appended], None]
    ) -> None:
        self._bookmarks = directory.path / "bookmarks"
        self._backlogs = directory.path / "backlogs"
        self._launcher, self._report = launcher, report
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._appending: dict[int, asyncio.Task[None]] = {}
        self._retrying: dict[int, asyncio.Task[None]] = {}
        for folder in self._backlogs.glob("[0-9]*"):
            self._keep_trying(int(folder.name))

    def append(self, batch: Append) -> None:
        if batch.user.uid not in self._appending:
            self._appending[batch.user.uid] = asyncio.create_task(self._append(batch))

    async def _append(self, batch: Append) -> None:
        uid = batch.user.uid
        try:
            async with self._locks[uid]:
                trouble = await self._write_or_keep(batch)
            self._report(Appended(uid, batch.entries[-1].mark, trouble))
        except OSError as error:
            log.warning("cannot write a log of %s yet: %s", batch.user.name, error)
        finally:
            del self._appending[uid]

    async def _write_or_keep(self, batch: Append) -> str:
        user, trouble = batch.user, ""
        self._bookmarks.mkdir(0o700, exist_ok=True)
        self._backlogs.mkdir(0o700, exist_ok=True)
        bookmark, folder = self._bookmarks / str(user.uid), self._backlogs / str(user.uid)
        start = _mark_in(bookmark)
        entries = [entry for entry in batch.entries if entry.mark >= start]
        paths = {entry.path for entry in entries} if folder.exists() else set()
        behind = [path for path in paths if LogBacklog.of(folder, path).folder.exists()]
        for path in behind:
            entries = self._keep(batch, entries, path)
        while refusal := await self._run_writer(Append(user, tuple(entries)), bookmark):
            trouble, stop = f"{refusal}; its events wait", _mark_in(bookmark)
            entries = [entry for entry in entries if entry.mark >= stop]
            entries = self._keep(batch, entries, entries[0].path)
        serial, index = batch.entries[-1].mark
        if (behind or trouble) and _mark_in(bookmark) <= (serial, index):
            # The bookmark passes what was kept, or a repeat of the batch would write it too.
            with open(bookmark, "r+b") as file:
                file.write(_BOOKMARK.pack(serial, index + 1, _NOWHERE))
        for path in behind:
            await self._catch_up(user.uid, LogBacklog.of(folder, path))
        return trouble

    def _keep(self, batch: Append, entries: list[LogEntry], path: bytes) -> list[LogEntry]:
        """Moves one log's entries to its backlog, and gives the rest."""
        kept = Append(batch.user, tuple(entry for entry in entries if entry.path == path))
        LogBacklog.of(self._backlogs / str(batch.user.uid), path).add(kept)
        self._keep_trying(batch.user.uid)
        return [entry for entry in entries if entry.path != path]

    def _keep_trying(self, uid: int) -> None:
        if uid not in self._retrying:
            self._retrying[uid] = asyncio.create_task(self._retry(uid))

    async def _retry(self, uid: int) -> None:
        pause = FIRST_RETRY_SECONDS
        while folders := list((self._backlogs / str(uid)).glob("*")):
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, LAST_RETRY_SECONDS)
            for folder in folders:
                try:
                    async with self._locks[uid]:
                        await self._catch_up(uid, LogBacklog(folder))
                except OSError as error:
                    log.warning("cannot write the backlog %s yet: %s", folder, error)
        del self._retrying[uid]

    async def _catch_up(self, uid: int, backlog: LogBacklog) -> None:
        for file, batch in backlog.batches():
            if await self._run_writer(batch, backlog.bookmark):
                return
            file.unlink()
        # Until the user's bookmark has passed them, only the backlog's knows what is written.
        passed = _mark_in(backlog.bookmark) < _mark_in(self._bookmarks / str(uid))
        if passed and backlog.folder.exists():
            shutil.rmtree(backlog.folder)

    async def _run_writer(self, batch: Append, bookmark: Path) -> str:
        """Gives the cause if a log refused an entry, whose mark is then in the bookmark."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as opened:
            place = os.open(bookmark, os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, place)
            order = opened.enter_context(os.fdopen(memfd_create("order"), "wb"))
            order.write(bytes(record.SIZE) + encode_order(self._launcher.log_writer_order(batch)))
            order.flush()
            errors = memfd_create("errors")
            opened.callback(os.close, errors)
            descriptors = {2: errors, BOOKMARK_DESCRIPTOR: place}
            pid = self._launcher.spawn(("log_writer",), order.fileno(), descriptors)
            pidfd = pidfd_open(pid)
            opened.callback(os.close, pidfd)
            loop.add_reader(pidfd, ended.set)
            opened.callback(loop.remove_reader, pidfd)
            await ended.wait()
            ending = os.waitid(os.P_PID, pid, os.WEXITED)
            said = os.pread(errors, 1000, 0).decode(errors="replace").partition("\n")[0]
        if ending and ending.si_code == os.CLD_EXITED and ending.si_status in (0, LOG_REFUSED):
            return said if ending.si_status else ""
        raise OSError(f"its log writer has failed: {said}")


def _mark_in(bookmark: Path) -> tuple[int, int]:
    stored = bookmark.read_bytes() if bookmark.exists() else b""
    serial, index, _ = _BOOKMARK.unpack(stored.ljust(_BOOKMARK.size, b"\0"))
    return serial, index
