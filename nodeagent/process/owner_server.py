"""Runs native/owner_server whenever a program in a user namespace asks who owns a file."""

import asyncio
import contextlib
import logging
import os
import socket

from nodeagent.directory import Directory
from nodeagent.process.launcher import Launcher
from nodeagent.protocol.system_calls import pidfd_open

log = logging.getLogger(__name__)

_SOCKET = "owners.sock"
_LISTENER_FD = 4
_RETRY_SECONDS = 1


class OwnerServer:
    def __init__(self, directory: Directory, launcher: Launcher) -> None:
        self._launcher, self._loop = launcher, asyncio.get_running_loop()
        self._listener = directory.listen(_SOCKET, socket.SOCK_SEQPACKET)
        self._await_caller()

    def _await_caller(self) -> None:
        self._loop.add_reader(self._listener, self._start)

    def _start(self) -> None:
        self._loop.remove_reader(self._listener)
        listener = self._listener.fileno()
        try:
            pid = self._launcher.spawn(("owner_server",), listener, {_LISTENER_FD: listener})
            process = pidfd_open(pid)
        except OSError as error:
            log.warning("cannot tell programs who owns their files: %s", error)
            self._loop.call_later(_RETRY_SECONDS, self._await_caller)
        else:
            self._loop.add_reader(process, self._on_end, pid, process)

    def _on_end(self, pid: int, process: int) -> None:
        self._loop.remove_reader(process)
        with contextlib.suppress(ChildProcessError):  # A hunt for a job's strays reaps it too.
            os.waitpid(pid, os.WNOHANG)
        os.close(process)
        self._await_caller()
