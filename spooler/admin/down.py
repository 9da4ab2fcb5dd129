"""`bpspool down`: stops the spooler and the master's agent."""

import os
import select
import signal
import sys
from contextlib import suppress

from spooler.admin.session import ask
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import Status, StatusQuery

PATIENCE_SECONDS = 20


def down() -> None:
    """Stop the spooler and the master's agent. Jobs stay, and `bpspool up` takes them up again."""
    home = Home.find()
    running = 0
    with suppress(Refusal):
        running = ask(StatusQuery(), Status, Connection(home, patience=0)).running
    for daemon in ("spooler", "agent"):
        if pid := home.pid(daemon):
            _stop(daemon, pid)
    if running:
        print(f"bpspool: {running} tasks run on; `bpspool up` collects them", file=sys.stderr)


def _stop(daemon: str, pid: int) -> None:
    try:
        process = os.pidfd_open(pid)
        for number in (signal.SIGTERM, signal.SIGKILL):
            signal.pidfd_send_signal(process, number)
            if select.select([process], [], [], PATIENCE_SECONDS)[0]:
                return
    except ProcessLookupError:
        pass
    except PermissionError:
        raise Refusal(f"the {daemon} (pid {pid}) is another user's; ask them, or root") from None
