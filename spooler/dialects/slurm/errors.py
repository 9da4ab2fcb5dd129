"""Refusals in Slurm's own words, which clients match. The cure follows as a hint."""

from functools import wraps

from nodeagent.protocol.text import printable
from spooler.dialects.call import Call, Command
from spooler.model.refusal import Refusal

BAD_USAGE = 255


class SlurmError(Refusal):
    """Each line of the text is printed after "COMMAND: error: ", unless it is `bare`."""

    def __init__(self, *lines: str, cure: str = "", status: int = 1, bare: bool = False) -> None:
        super().__init__(*lines)
        self.lines, self.cure, self.status, self.bare = lines, cure, status, bare


class Unsubmittable(SlurmError):
    """What slurmctld would have refused, and not the command itself."""


class Answered(Exception):
    """The command has printed its help or its version, and is done."""


def reporting(command: Command) -> Command:
    @wraps(command)
    async def run(call: Call) -> int:
        try:
            return await command(call)
        except Answered:
            return 0
        except SlurmError as error:
            return report(call, error)
        except Refusal as refusal:
            return report(call, SlurmError(str(refusal)))

    return run


def report(call: Call, error: SlurmError) -> int:
    lines = list(error.lines)
    if isinstance(error, Unsubmittable):
        leads = {"sbatch": "Batch job submission failed", "salloc": "Job submit/allocate failed"}
        if call.command != "scontrol":
            lines[-1] = f"{leads.get(call.command, 'Unable to allocate resources')}: {lines[-1]}"
    for line in lines:
        call.err(printable(line if error.bare else f"{call.command}: error: {line}") + "\n")
    if error.cure:
        call.hint(printable(error.cure))
    return error.status
