"""`bpspool serve`: one of the master's two daemons in the foreground, for a service manager."""

import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from spooler.admin.session import ask
from spooler.admin.up import chosen_slots, master_agent_command
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal
from spooler.model.requests import Status, StatusQuery

PATIENCE_SECONDS = 60


class Daemon(StrEnum):
    SPOOLER = "spooler"
    AGENT = "agent"


def serve(daemon: Annotated[Daemon, typer.Argument()]) -> None:
    """Run the spooler (as any user) or the master's agent (as root) in the foreground."""
    home = Home.find()
    os.umask(0o022)
    if daemon is Daemon.SPOOLER:
        home.make()
        os.execv(sys.executable, [sys.executable, "-P", "-m", "spooler.daemon"])
    connection = Connection(home, patience=PATIENCE_SECONDS)
    status = ask(StatusQuery(), Status, connection)
    if pid := home.pid("agent"):
        raise Refusal(f"the master's agent runs already (pid {pid}); run `bpspool down` first")
    argv, _, lock = master_agent_command(home, connection, chosen_slots(home, None, status))
    home.sign(lock, os.getpid())
    os.set_inheritable(lock, True)
    os.execv(argv[0], argv)
