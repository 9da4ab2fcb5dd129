"""condor_version: clients choose their options by the numbers in its first line."""

from spooler.dialects.call import Call
from spooler.dialects.condor import options
from spooler.dialects.condor.errors import reporting


@reporting
async def condor_version(call: Call) -> int:
    options.parse(call.arguments, ())
    raise options.Shown
