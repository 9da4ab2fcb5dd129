"""The command line that starts an agent."""

import os
import sys
from pathlib import Path

import msgspec

from nodeagent.protocol.invitation import Invitation
from spooler.home import CLIENT

END_OLD_TASKS = "--end-old-tasks"  # Both daemons take it, like the commands that start them.


def agent_command(invitation: Invitation, folder: Path, slots: int | None) -> tuple[list[str], int]:
    """Also gives the descriptor that carries the secret key, which argv would show to everyone."""
    reading, writing = os.pipe()
    os.set_inheritable(reading, True)
    with open(writing, "wb") as pipe:
        pipe.write(msgspec.json.encode(invitation))
    argv = [
        sys.executable,
        "-Xutf8",
        "-P",
        "-m",
        "nodeagent",
        str(reading),
        str(folder),
        str(CLIENT),
    ]
    return argv + ([] if slots is None else [f"--slots={slots}"]), reading
