"""qlogin: a login shell on a node, as a job."""

from spooler.dialects.call import Call
from spooler.dialects.gridengine.interactive import interact, reporting_as_error
from spooler.dialects.gridengine.order import OptionReader


@reporting_as_error
async def qlogin(call: Call) -> int:
    reader = OptionReader(call)
    return await interact(reader, *await reader.command_line())
