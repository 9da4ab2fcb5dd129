"""The nodes that have an ssh link to the master, and the process that keeps each one's link up.

The spooler's directory has ssh/NODE.json for each, with the process's lock and log beside it.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from nodeagent.protocol.system_calls import pidfd_open, pidfd_send_signal, stop_process
from spooler.home import Home

LEAVE = signal.SIGUSR1  # Ends the link together with the node's agent and its jobs.
LEAVE_SECONDS = 20


class SshLink(msgspec.Struct, frozen=True):
    destination: str  # [USER@]HOST, as ssh takes it.
    python: str  # The node's, like the next.
    directory: str
    is_direct: bool = (
        False  # The agent dials the master's port, and the link only keeps it running.
    )


class SshLinks:
    """Each user sees only the links that they made, since those run with their keys."""

    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.path / "ssh"

    def can_be_made(self) -> bool:
        folder = self._folder if self._folder.exists() else self._home.path
        return self._home.store.exists() and os.access(folder, os.W_OK)

    def names(self) -> list[str]:
        with suppress(OSError):
            records = self._folder.glob("*.json")
            return sorted(path.stem for path in records if path.stat().st_uid == os.geteuid())
        return []

    def get(self, node: str) -> SshLink | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._file(node, "json").read_bytes(), type=SshLink)
        return None

    def save(self, node: str, link: SshLink) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._file(node, "new").write_bytes(msgspec.json.encode(link))
        self._file(node, "new").replace(self._file(node, "json"))

    def forget(self, node: str) -> None:
        if self.get(node):
            self._file(node, "json").unlink(missing_ok=True)

    def log(self, node: str) -> Path:
        return self._file(node, "log")

    def trouble(self, node: str) -> str:
        """Why the link is down, if its log ends with that."""
        with suppress(OSError):
            last = self.log(node).read_text(errors="replace").strip().rpartition("\n")[2]
            return last.partition(" down: ")[2]
        return ""

    def is_running(self, node: str) -> bool:
        return self._pid(node) is not None

    def start(self, node: str) -> None:
        """One that runs is replaced, so that the new one has the caller's ssh agent."""
        self.stop(node)
        lock = self._home.lock(f"ssh/{node}")
        module = ("-Xutf8", "-P", "-m", "spooler.provision.link_master")
        with self.log(node).open("w") as log, ExitStack() as stack:
            former = signal.pthread_sigmask(signal.SIG_BLOCK, [LEAVE])  # Until it has a handler.
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, former)
            process = subprocess.Popen(
                [sys.executable, *module, str(self._home.path), node],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(lock,),
                cwd="/",
                start_new_session=True,
            )
        self._home.sign(lock, process.pid)
        os.close(lock)

    def stop(self, node: str) -> None:
        """The node's agent and its jobs run on, and wait for the next link."""
        if pid := self._pid(node):
            stop_process(pid, LEAVE_SECONDS)

    def leave(self, nodes: Iterable[str]) -> None:
        """Ends the nodes' agents and jobs, all at once, and then their links."""
        with ExitStack() as stack:
            waited = []
            for pid in filter(None, map(self._pid, nodes)):
                with suppress(ProcessLookupError):
                    process = stack.enter_context(open(pidfd_open(pid)))
                    pidfd_send_signal(process.fileno(), LEAVE)
                    waited.append(process)
            for process in waited:
                ended = select.poll()
                ended.register(process, select.POLLIN)
                ended.poll(2000 * LEAVE_SECONDS)

    def _pid(self, node: str) -> int | None:
        return self._home.pid(f"ssh/{node}") if self.get(node) else None

    def _file(self, node: str, kind: str) -> Path:
        return self._folder / f"{node}.{kind}"
