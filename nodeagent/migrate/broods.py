"""The folders in which moved programs' children keep their rules and trace (lib/brood.h)."""

import contextlib
import os
import shutil
from pathlib import Path

from nodeagent.protocol.attempt import AttemptId, Permit


class Broods:
    """An attempt has one only if it has several nodes. Without it a program gets no hook."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        folder.chmod(0o711)
        self._made = set(os.listdir(folder))

    def prepare(self, permit: Permit) -> None:
        name = str(permit.id)
        if name in self._made or sum(bool(share.slots) for share in permit.shares) < 2:
            return
        self._made.add(name)
        with contextlib.suppress(OSError):
            (self._folder / name).mkdir(mode=0o700)
            os.chown(self._folder / name, permit.owner.uid, -1)

    def forget(self, attempt: AttemptId) -> None:
        if (name := str(attempt)) in self._made:
            self._made.remove(name)
            shutil.rmtree(self._folder / name, ignore_errors=True)
