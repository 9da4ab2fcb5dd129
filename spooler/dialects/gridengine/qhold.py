"""qhold: keeps jobs from starting."""

from spooler.dialects.call import Call
from spooler.dialects.gridengine.errors import reporting
from spooler.dialects.gridengine.holds import hold_command


@reporting
async def qhold(call: Call) -> int:
    return await hold_command(call, lifts=False)
