"""The dialects that exist, and which command a name means."""

from nodeagent.protocol.layout import OWN_COMMAND
from spooler.dialects import bproc, condor, gridengine, native, pbs, slurm, trial
from spooler.dialects.call import Command
from spooler.dialects.dialect import Dialect

DIALECTS: dict[str, Dialect] = {
    each.DIALECT.name: each.DIALECT
    for each in (native, trial, bproc, condor, gridengine, pbs, slurm)
}
CONVENTIONS = {name: each.conventions for name, each in DIALECTS.items()}
# What `bpspool link` can give, each with the dialects that it leaves out; the first is the default.
# Two of them have a qsub, and Slurm's commands would hide those of a real Slurm.
_LEFT_OUT = {"gridengine": ("pbs", "slurm"), "pbs": ("gridengine", "slurm"), "slurm": ("pbs",)}
QSUB_DIALECTS = tuple(_LEFT_OUT)


def commands_of(dialect: str) -> dict[str, Command]:
    kept = (each for name, each in DIALECTS.items() if name not in _LEFT_OUT[dialect])
    return {name: command for each in kept for name, command in each.commands.items()}


def linked_names(dialect: str) -> list[str]:
    return sorted(name for name in commands_of(dialect) if not name.startswith("bpspool-"))


_IN_JOBS = {name: run for each in DIALECTS.values() for name, run in each.job_commands.items()}
COMMANDS = {dialect: commands_of(dialect) | _IN_JOBS for dialect in QSUB_DIALECTS}
LINKS = (
    *(f"commands/{dialect}/{name}" for dialect in QSUB_DIALECTS for name in linked_names(dialect)),
    *(f"commands/{dialect}/{OWN_COMMAND}" for dialect in QSUB_DIALECTS),
    *(link for each in DIALECTS.values() for link in each.links),
)
