"""The agent's process, as `bpspool agent` and `bpspool up` start it."""

import argparse
import logging
import os
import sys
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path

import msgspec

from nodeagent.agent import AgentError, serve
from nodeagent.leaving import AgentThroughSsh, LinkedAgent
from nodeagent.pilot import PilotAgent
from nodeagent.protocol.allocation import Allocation
from nodeagent.protocol.invitation import THROUGH_SSH, Invitation
from nodeagent.upgrade import OldTasksOnHost, take_over

LOG_BYTES = 10 << 20
OLD_LOGS = 4


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m nodeagent", description=__doc__)
    parser.add_argument("invitation", type=int, help="a descriptor from which to read it")
    parser.add_argument("directory", type=Path)
    parser.add_argument("client", type=Path)
    parser.add_argument("--slots", type=int)
    parser.add_argument("--spooler-socket", type=Path)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--lock", type=int, help="a descriptor to hold, and to keep from jobs")
    parser.add_argument("--allocation", help="a pilot's, in JSON")
    parser.add_argument("--idle", type=float, help="seconds that a pilot waits for a lost spooler")
    parser.add_argument("--end-old-tasks", action="store_true")
    given = parser.parse_args()
    if given.lock is not None:
        os.set_inheritable(given.lock, False)
    with open(given.invitation, "rb") as file:
        invitation = msgspec.json.decode(file.read(), type=Invitation)
    handlers = given.log and [RotatingFileHandler(given.log, "a", LOG_BYTES, OLD_LOGS, "utf-8")]
    logging.basicConfig(handlers=handlers, level=logging.INFO, format="%(asctime)s %(message)s")
    logging.raiseExceptions = False
    where = given.directory, given.slots, given.client, given.spooler_socket
    try:
        take_over(given.directory.absolute(), given.end_old_tasks)
    except (OldTasksOnHost, OSError) as error:
        sys.exit(f"bpspool: {error}")
    try:
        if given.allocation:
            allocation = msgspec.json.decode(given.allocation, type=Allocation)
            serve(invitation, *where, allocation, partial(PilotAgent, idle=given.idle))
        elif invitation.endpoint.startswith(THROUGH_SSH) and not given.spooler_socket:
            serve(invitation, *where, kind=AgentThroughSsh)
        elif invitation.linked:
            serve(invitation, *where, kind=LinkedAgent)
        else:
            serve(invitation, *where)
    except AgentError as error:
        sys.exit(f"bpspool: {error}")


main()
