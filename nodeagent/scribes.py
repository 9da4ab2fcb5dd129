"""Starts a scribe, as the user, for each batch of entries that the spooler has for their logs."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack

from nodeagent.directory import Directory
from nodeagent.launcher import Launcher
from nodeagent.process import record
from nodeagent.protocol.messages import Append, Appended

log = logging.getLogger(__name__)

BOOKMARK_DESCRIPTOR = 4  # native/scribe/main.c has the same number.


class Scribes:
    """The spooler repeats a batch until it hears that it is written."""

    def __init__(
        self, directory: Directory, launcher: Launcher, report: Callable[[Appended], None]
    ) -> None:
        self._bookmarks = directory.path / "bookmarks"
        self._launcher, self._report = launcher, report
        self._busy: set[int] = set()

    def append(self, batch: Append) -> None:
        if batch.user.uid in self._busy:
            return
        try:
            self._start(batch)
        except OSError as error:
            log.warning("cannot write a log of %s: %s", batch.user.name, error)

    def _start(self, batch: Append) -> None:
        self._bookmarks.mkdir(0o700, exist_ok=True)
        with ExitStack() as opened:
            bookmark = os.open(self._bookmarks / str(batch.user.uid), os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, bookmark)
            order = opened.enter_context(open(os.memfd_create("order"), "wb"))
            order.write(bytes(record.SIZE) + self._launcher.scribe_order(batch))
            order.flush()
            complaints = os.memfd_create("complaints")
            opened.callback(os.close, complaints)
            descriptors = {2: complaints, BOOKMARK_DESCRIPTOR: bookmark}
            pidfd = os.pidfd_open(self._launcher.spawn(("scribe",), order.fileno(), descriptors))
            opened.callback(os.close, pidfd)
            self._busy.add(batch.user.uid)
            ended = (batch, pidfd, complaints, opened.pop_all())
            asyncio.get_running_loop().add_reader(pidfd, self._reap, *ended)

    def _reap(self, batch: Append, pidfd: int, complaints: int, opened: ExitStack) -> None:
        with opened:
            asyncio.get_running_loop().remove_reader(pidfd)
            self._busy.remove(batch.user.uid)
            ending = os.waitid(os.P_PIDFD, pidfd, os.WEXITED)
            trouble = os.pread(complaints, 1000, 0).decode(errors="replace").partition("\n")[0]
        if ending and ending.si_status == 0:
            self._report(Appended(batch.user.uid, batch.entries[-1].mark, trouble))
        else:
            log.warning("a scribe of %s has failed; it will be tried again", batch.user.name)
