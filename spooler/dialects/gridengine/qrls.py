"""qrls: lifts holds."""

from spooler.dialects.call import Call
from spooler.dialects.gridengine.errors import reporting
from spooler.dialects.gridengine.holds import hold_command


@reporting
async def qrls(call: Call) -> int:
    return await hold_command(call, lifts=True)
