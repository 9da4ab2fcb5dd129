"""Refusals, printed as HTCondor's commands print them."""

import functools

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call, Command
from spooler.dialects.condor.options import Shown
from spooler.model.refusal import Refusal


def reporting(command: Command) -> Command:
    """Also holds the command's last output until the user logs tell as much as it does."""

    @functools.wraps(command)
    async def reported(call: Call) -> int:
        try:
            status = await command(call)
        except Shown as shown:
            call.out(shown.text(call.command))
            return 0
        except Refusal as refusal:
            call.err(f"ERROR: {printable(str(refusal))}\n")
            return 1
        await call.logs_written()
        return status

    return reported
