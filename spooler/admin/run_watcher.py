"""The process that shows the progress of `bpspool run`, once the run has turned out to be long.

`bpspool run` forks a watcher before it becomes the client. The client writes the job's id to the
socket that joins them. At its end it shuts the socket down, and waits for the watcher to go.
"""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn

QUIET_SECONDS = 3  # A shorter run shows nothing.
_IGNORED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTOU)


def start(most_slots: int) -> int:
    """Returns the client's end of the socket."""
    ours, clients = socket.socketpair()
    client = os.getpid()
    if os.fork() == 0:
        _become_watcher(ours, client, most_slots)
    return clients.detach()


def _become_watcher(link: socket.socket, client: int, most_slots: int) -> NoReturn:
    try:
        for number in _IGNORED:
            signal.signal(number, signal.SIG_IGN)
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {2, link.fileno()}:
            with suppress(OSError):  # The script's pipes must end with the script.
                os.close(fd)
        os.environ["BPSPOOL_TIMEOUT"] = "0"
        job, began = int(link.recv(32)), time.monotonic()
        if not select.select([link], [], [], QUIET_SECONDS)[0]:
            from spooler.admin.run_progress import Progress  # A short run does not pay for it.

            progress = Progress(job, most_slots, began)
            progress.show_until_readable(link)
            if os.getppid() == client:
                progress.close()
    finally:
        os._exit(0)
