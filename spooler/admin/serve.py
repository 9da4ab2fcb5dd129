"""`bpspool serve`: one of the master's two daemons in the foreground, for a service manager."""

import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from spooler.admin.up import (
    EndOldTasks,
    chosen_slots,
    current_status,
    master_agent_command,
    spooler_command,
)
from spooler.connection import Connection
from spooler.home import Home
from spooler.model.refusal import Refusal

PATIENCE_SECONDS = 60


class Daemon(StrEnum):
    SPOOLER = "spooler"
    AGENT = "agent"


def serve(
    daemon: Annotated[Daemon, typer.Argument(help="Which daemon to run.")],
    end_old_tasks: EndOldTasks = False,
) -> None:
    """Run one of the master's two daemons in the foreground.

    This is for systemd and its like; by hand, use `bpspool up`. The spooler keeps the queue, and
    may run as any user. The agent starts the jobs, and needs root to serve several users.
    """
    home = Home.find()
    os.umask(0o022)
    if daemon is Daemon.SPOOLER:
        home.make()
        os.execv(sys.executable, spooler_command(None, end_old_tasks))
    connection = Connection(home, patience=PATIENCE_SECONDS)
    status = current_status(connection)
    if pid := home.pid("agent"):
        raise Refusal(f"the master's agent runs already (pid {pid}); run `bpspool down` first")
    argv, _, lock = master_agent_command(home, connection, chosen_slots(home, None, status))
    home.sign(lock, os.getpid())
    os.set_inheritable(lock, True)
    os.execv(argv[0], argv)
