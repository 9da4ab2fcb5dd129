"""The private folder, seen by the site's nodes too, that holds each pilot's key and its log."""

import os
import shlex
import stat
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from nodeagent.protocol.invitation import Invitation
from spooler.model.pilot import Pilot, PilotOptions
from spooler.provision.site_scheduler import LONGEST_MESSAGE, SiteError, one_line

LAST_LINES = 3
# What this Python may need in order to start. Not every site passes the environment on.
_PYTHON_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")


class PilotConfig(Struct, frozen=True, rename={"settings": "terms"}):
    """A file, and no part of the job's script, which Grid Engine lets every user read."""

    invitation: Invitation
    hosts: tuple[str, ...]  # The master's names and addresses, to be tried in turn.
    port: int
    settings: PilotOptions


class PilotFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def log(self, node: str) -> Path:
        return self.folder / f"{node}.log"

    def write_config(self, config: PilotConfig) -> bytes:
        """Gives the script of the site's job, which any shell can run. Raises SiteError."""
        file = self._config_file(config.invitation.node)
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            found = self.folder.lstat()
            if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
                raise SiteError(f"{self.folder} is another user's; have it removed")
            self.folder.chmod(0o700)
            for path in (self.log(config.invitation.node), file):
                path.unlink(missing_ok=True)
                path.touch(0o600)
            file.write_bytes(msgspec.json.encode(config))
        except OSError as error:
            raise SiteError(f"cannot write in {self.folder}: {error.strerror}") from None
        kept = [f"{name}={os.environ[name]}" for name in _PYTHON_VARIABLES if name in os.environ]
        argv = ["env", *kept, sys.executable, "-P", "-m", "spooler.provision.pilot_job", str(file)]
        return os.fsencode(f"#!/bin/sh\nexec {shlex.join(argv)}\n")

    def last_words(self, pilot: Pilot) -> str:
        with suppress(OSError), self.log(pilot.node).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2 * LONGEST_MESSAGE))
            return one_line(b"\n".join(log.read().splitlines()[-LAST_LINES:]))
        return ""

    def withdraw(self, node: str) -> None:
        """A pilot that starts after this ends at once."""
        with suppress(OSError):
            self._config_file(node).unlink()

    def clear(self, node: str, source: str) -> None:
        """Its log is kept as its source's last."""
        self.withdraw(node)
        with suppress(OSError):
            log = self.log(node)
            log.replace(self.log(source)) if log.stat().st_size else log.unlink()

    def _config_file(self, node: str) -> Path:
        return self.folder / f"{node}.join"
