"""The commands of PBS and Torque, and the conventions that their jobs run under.

A job's options are gathered into a `Request`, which is stored with it and from which its spec is
made. One set of commands serves both families, and `Site.pbs` says whose forms they print where
the two differ. A job's number is the same in every dialect; only its spelling is PBS's here.

Read it in this order:

1. Submitting: `qsub.py`, `words.py`, `request.py`, `resources.py`, `spec.py` and `launch.py`.
2. Listing: `ids.py`, `entries.py`, `qstat.py`, `attributes.py` and `queues.py`.
3. The other commands: `control.py`, and a file for each of the rest.
"""

from spooler.dialects.call import Call, Command
from spooler.dialects.dialect import Dialect
from spooler.dialects.pbs import (
    control,
    launch,
    pbsdsh,
    pbsnodes,
    qalter,
    qselect,
    qstat,
    qsub,
    request,
)
from spooler.model.attempt import Attempt
from spooler.model.conventions import Conventions
from spooler.model.job import Job

_COMMANDS = (
    control.qdel,
    control.qhold,
    control.qrls,
    pbsdsh.pbsdsh,
    pbsnodes.pbsnodes,
    qalter.qalter,
    qselect.qselect,
    qstat.qstat,
    qsub.qsub,
)


def _with_version(command: Command) -> Command:
    """Clients tell PBS Pro from Torque by this line."""

    async def run(call: Call) -> int:
        if call.arguments != ["--version"]:
            return await command(call)
        call.out("Version: 6.1.3\n" if call.state.site.pbs.torque else "pbs_version = 20.0.1\n")
        return 0

    return run


class PbsConventions(Conventions):
    def memory_request(self, job: Job, attempt: Attempt, megabytes_a_slot: int) -> str:
        return f"-l mem={megabytes_a_slot * attempt.grant.slots}mb"


DIALECT = Dialect(
    name="pbs",
    commands={command.__name__: _with_version(command) for command in _COMMANDS},
    adapt_launch=launch.adapt_launch,
    conventions=PbsConventions(),
    lasting_request=request.lasting,
)
