"""`bpspool down`: stops the spooler and the master's agent."""

import os
import select
import signal
import sys
from contextlib import suppress

from spooler.admin.session import ask
from spooler.admin.up import start_spooler
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import EndPilots, Status, StatusQuery

PATIENCE_SECONDS = 20


def down() -> None:
    """Stop the spooler, the master's agent and any pilots. `bpspool up` takes the jobs up again."""
    home = Home.find()
    running = 0
    try:
        leftovers = _end_pilots(home)
        with suppress(Refusal):
            running = ask(StatusQuery(), Status, Connection(home, patience=0)).running
        for daemon in ("spooler", "agent"):
            if pid := home.pid(daemon):
                _stop(pid)
    except PermissionError:
        raise Refusal(f"what runs in {home.path} is another user's; ask them, or root") from None
    if running:
        print(f"bpspool: {running} tasks run on; `bpspool up` collects them", file=sys.stderr)
    if leftovers:
        raise Refusal("; ".join(leftovers))


def _end_pilots(home: Home) -> list[str]:
    """Only the spooler deals with a site, so one that has crashed is started for this."""
    try:
        if home.pid("spooler") is None:
            if not home.pilots.exists():
                return []
            start_spooler(home, None)
        return ask(EndPilots(), list[str], Connection(home, patience=0))
    except Refusal as error:
        return [f"the pilots were not ended: {error}"] if home.pilots.exists() else []


def _stop(pid: int) -> None:
    with suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        for number in (signal.SIGTERM, signal.SIGKILL):
            signal.pidfd_send_signal(process, number)
            if select.select([process], [], [], PATIENCE_SECONDS)[0]:
                return
